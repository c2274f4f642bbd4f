"""A scriptable OpenAI and Anthropic endpoint on loopback, served from a thread.

    with ModelServer("first reply", failure(429), "every later reply") as server:
        model = llm(model="m", base_url=server.url)
        ...
        assert server.requests[0].body["model"] == "m"

A step of the script is text, a `Say`, a `Raw`, `DROP`, or a function (plain or async) from the
`Seen` request to one of those. The last step repeats. With no script, it echoes the last message.
The path chooses the form: `/messages`, `/responses`, or else chat completions. A request with
`stream` gets server-sent events.
"""

import asyncio
import inspect
import json
import threading
import time
import zlib
from dataclasses import dataclass, field
from typing import Any

from aiohttp import web

DROP = object()
"""Close the connection without answering."""


@dataclass
class Say:
    """A model's reply. `tool_calls` are (name, arguments); `tokens_in` includes the cached."""

    text: str | None = None
    tool_calls: list = field(default_factory=list)
    finish: str | None = None
    refusal: str | None = None
    tokens_in: int = 10
    tokens_out: int = 5
    cached: int = 0
    cache_write: int = 0
    reasoning: int = 0
    model: str | None = None
    delay: float = 0.0
    gzip: bool = False
    pause: Any = None
    """In a stream, an async function that is awaited with each event before that is sent."""
    lingers: float = 0.0
    """The seconds for which a stream stays open after its last event."""


@dataclass
class Raw:
    """Any HTTP response. A body that is not text or bytes is sent as JSON."""

    body: Any = ""
    status: int = 200
    headers: dict = field(default_factory=dict)


@dataclass
class Seen:
    method: str
    path: str
    query: dict
    headers: dict
    body: Any
    at: float
    peer: tuple

    @property
    def prompt(self):
        """The last message's content."""
        given = self.body.get("messages") or self.body["input"]
        return (
            given if isinstance(given, str) else given[-1].get("content", given[-1].get("output"))
        )


def failure(status, message="it went wrong", *, headers=None, **fields):
    return Raw({"error": {"message": message, **fields}}, status, headers or {})


def verdict(label, reason="because"):
    """The text of a judge's reply."""
    return json.dumps({"reason": reason, "verdict": label})


class ModelServer:
    def __init__(self, *script, tls=None):
        self._tls = tls
        self.requests = []
        self.peak = 0
        self._active = 0
        self.script(*script)

    def script(self, *steps):
        """Replace what is left of the script."""
        self._steps = list(steps) or [lambda seen: str(seen.prompt)]

    def table(self, name, model=None, **settings):
        """An `[llm.name]` table for assay.toml that points here."""
        settings = {"model": model or name, "base_url": self.url, **settings}
        return f"[llm.{name}]\n" + "".join(f"{k} = {_toml(v)}\n" for k, v in settings.items())

    def __enter__(self):
        ready = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve(ready)), daemon=True)
        self._thread.start()
        assert ready.wait(30), "the model server did not start"
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join(30)

    async def _serve(self, ready):
        self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
        server = web.Server(self._handle, access_log=None, handler_cancellation=True)
        runner = web.ServerRunner(server, shutdown_timeout=0.01)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024, ssl_context=self._tls).start()
        self.origin = f"http{'s' * bool(self._tls)}://127.0.0.1:{runner.addresses[0][1]}"
        self.url = f"{self.origin}/v1"
        ready.set()
        await self._stop.wait()
        await runner.cleanup()

    async def _handle(self, request):
        data = await request.content.read()
        seen = Seen(
            request.method,
            request.path,
            dict(request.query),
            {name.lower(): value for name, value in request.headers.items()},
            json.loads(data) if data and "multipart" not in request.content_type else None,
            time.monotonic(),
            request.transport.get_extra_info("peername"),
        )
        self.requests.append(seen)
        self._active += 1
        self.peak = max(self.peak, self._active)
        try:
            step = await self._next_step(seen)
        finally:
            self._active -= 1
        if step is DROP:
            request.transport.abort()
            return web.Response()
        if isinstance(step, Say):
            form, events = _FORMS.get(seen.path.rpartition("/")[2], _FORMS["completions"])
            reply = form(step, seen.body.get("model"), len(self.requests))
            if seen.body.get("stream"):
                return await _stream(request, step, events(reply, seen.body))
            if step.gzip:
                data = zlib.compress(json.dumps(reply).encode(), wbits=31)
                step = Raw(data, headers={"content-type": "application/json", **_GZIP})
            else:
                step = Raw(reply)
        if isinstance(step.body, str | bytes):
            return web.Response(body=step.body, status=step.status, headers=step.headers)
        return web.json_response(step.body, status=step.status, headers=step.headers)

    async def _next_step(self, seen):
        step = self._steps.pop(0) if len(self._steps) > 1 else self._steps[0]
        if callable(step):
            step = step(seen)
        if inspect.isawaitable(step):
            step = await step
        if isinstance(step, Say) and step.delay:
            await asyncio.sleep(step.delay)
        return Say(step) if isinstance(step, str) else step


def openai_reply(say, model, serial=0):
    message = {"role": "assistant", "content": say.text, "refusal": say.refusal}
    if say.tool_calls:
        message["tool_calls"] = [
            {
                "id": f"call_{serial}_{index}",
                "type": "function",
                "function": {
                    "name": name,
                    "arguments": args if isinstance(args, str) else json.dumps(args),
                },
            }
            for index, (name, args) in enumerate(say.tool_calls)
        ]
    finish = say.finish or ("tool_calls" if say.tool_calls else "stop")
    return {
        "id": f"chatcmpl-{serial}",
        "object": "chat.completion",
        "created": 1,
        "model": say.model or model,
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        "usage": {
            "prompt_tokens": say.tokens_in,
            "completion_tokens": say.tokens_out,
            "total_tokens": say.tokens_in + say.tokens_out,
            "prompt_tokens_details": {
                "cached_tokens": say.cached,
                "cache_write_tokens": say.cache_write,
            },
            "completion_tokens_details": {"reasoning_tokens": say.reasoning},
        },
    }


def anthropic_reply(say, model, serial=0):
    content = [] if say.text is None else [{"type": "text", "text": say.text}]
    content += [
        {"type": "tool_use", "id": f"toolu_{serial}_{index}", "name": name, "input": args}
        for index, (name, args) in enumerate(say.tool_calls)
    ]
    return {
        "id": f"msg_{serial}",
        "type": "message",
        "role": "assistant",
        "model": say.model or model,
        "content": content,
        "stop_reason": say.finish or ("tool_use" if say.tool_calls else "end_turn"),
        "usage": {
            "input_tokens": say.tokens_in - say.cached - say.cache_write,
            "output_tokens": say.tokens_out,
            "cache_read_input_tokens": say.cached,
            "cache_creation_input_tokens": say.cache_write,
            "output_tokens_details": {"thinking_tokens": say.reasoning},
        },
    }


def responses_reply(say, model, serial=0):
    done = {"status": "completed"}
    parts = [{"type": "output_text", "text": say.text, "annotations": []}] if say.text else []
    parts += [{"type": "refusal", "refusal": say.refusal}] if say.refusal else []
    message = {"type": "message", "id": f"msg_{serial}", "role": "assistant", "content": parts}
    calls = openai_reply(say, model, serial)["choices"][0]["message"].get("tool_calls", [])
    output = [message | done] * bool(parts) + [
        {"type": "function_call", "id": f"fc_{call['id']}", "call_id": call["id"]}
        | call["function"]
        | done
        for call in calls
    ]
    return {
        "id": f"resp_{serial}",
        "object": "response",
        "created_at": 1,
        "model": say.model or model,
        "status": "incomplete" if say.finish else "completed",
        "incomplete_details": say.finish and {"reason": say.finish},
        "output": output,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": say.tokens_in,
            "output_tokens": say.tokens_out,
            "total_tokens": say.tokens_in + say.tokens_out,
            "input_tokens_details": {
                "cached_tokens": say.cached,
                "cache_write_tokens": say.cache_write,
            },
            "output_tokens_details": {"reasoning_tokens": say.reasoning},
        },
    }


def _pieces(text):
    return [text[start : start + 4] for start in range(0, len(text or ""), 4)]


def openai_events(reply, request):
    (choice,) = reply["choices"]
    head = {key: reply[key] for key in ("id", "created", "model")}
    head["object"] = "chat.completion.chunk"
    deltas = [{"role": "assistant", "content": ""}]
    deltas += [{"content": piece} for piece in _pieces(choice["message"]["content"])]
    for index, call in enumerate(choice["message"].get("tool_calls", ())):
        parts = [call | {"function": call["function"] | {"arguments": ""}}]
        parts += [{"function": {"arguments": p}} for p in _pieces(call["function"]["arguments"])]
        deltas += [{"tool_calls": [{"index": index, **part}]} for part in parts]
    for delta in [*deltas, {}]:
        finish = None if delta else choice["finish_reason"]
        yield head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}
    if (request.get("stream_options") or {}).get("include_usage"):
        yield head | {"choices": [], "usage": reply["usage"]}
    yield "[DONE]"


def anthropic_events(reply, request):
    usage = reply["usage"] | {"output_tokens": 1}
    start = reply | {"content": [], "stop_reason": None, "usage": usage}
    yield {"type": "message_start", "message": start}
    for index, block in enumerate(reply["content"]):
        if block["type"] == "text":
            empty = {"text": ""}
            deltas = [{"type": "text_delta", "text": piece} for piece in _pieces(block["text"])]
        else:
            empty, pieces = {"input": {}}, _pieces(json.dumps(block["input"]))
            deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        yield from ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
        yield {"type": "content_block_stop", "index": index}
    usage = {"output_tokens": reply["usage"]["output_tokens"]}
    yield {"type": "message_delta", "delta": {"stop_reason": reply["stop_reason"]}, "usage": usage}
    yield {"type": "message_stop"}


def responses_events(reply, request):
    start = reply | {"status": "in_progress", "output": [], "usage": None}
    yield {"type": "response.created", "response": start}
    for index, item in enumerate(reply["output"]):
        place = {"output_index": index, "item_id": item["id"]}
        is_text = item["type"] == "message"
        empty = item | ({"content": []} if is_text else {"arguments": ""})
        yield {"type": "response.output_item.added", "output_index": index, "item": empty}
        if is_text:
            place["content_index"], part = 0, item["content"][0]
            yield {"type": "response.content_part.added", **place, "part": part | {"text": ""}}
        kind = "output_text" if is_text else "function_call_arguments"
        for piece in _pieces(part.get("text") if is_text else item["arguments"]):
            yield {"type": f"response.{kind}.delta", **place, "delta": piece, "logprobs": []}
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    yield {"type": f"response.{reply['status']}", "response": reply}


def event_bytes(event):
    if isinstance(event, str):
        return f"data: {event}\n\n".encode()
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event, ensure_ascii=False)}\n\n".encode()


async def _stream(request, say, events):
    headers = {"content-type": "text/event-stream", **(_GZIP if say.gzip else {})}
    response, packer = web.StreamResponse(headers=headers), zlib.compressobj(wbits=31)
    await response.prepare(request)
    for event in events:
        if say.pause and await say.pause(event) is DROP:
            request.transport.abort()
            return response
        data = event_bytes(event)
        if say.gzip:
            data = packer.compress(data) + packer.flush(zlib.Z_SYNC_FLUSH)
        await response.write(data)
    if say.lingers:
        await asyncio.sleep(say.lingers)
    await response.write_eof(packer.flush() if say.gzip else b"")
    return response


_GZIP = {"content-encoding": "gzip"}
_FORMS = {
    "completions": (openai_reply, openai_events),
    "responses": (responses_reply, responses_events),
    "messages": (anthropic_reply, anthropic_events),
}


def _toml(value):
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{json.dumps(k)} = {_toml(v)}" for k, v in value.items()) + " }"
    return json.dumps(value)

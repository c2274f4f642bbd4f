"""A scriptable OpenAI and Anthropic endpoint on loopback, served from a thread.

    with ModelServer("first reply", failure(429), "every later reply") as server:
        model = llm(model="m", base_url=server.url)
        ...
        assert server.requests[0].body["model"] == "m"

A step of the script is text, a `Say`, a `Raw`, `DROP`, or a function (plain or async) from the
`Seen` request to one of those. The last step repeats. With no script, it echoes the last message.
A path that ends in `/messages` is answered in Anthropic's form, and any other in OpenAI's.
"""

import asyncio
import inspect
import json
import threading
import time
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
        return self.body["messages"][-1]["content"]


def failure(status, message="it went wrong", *, headers=None, **fields):
    return Raw({"error": {"message": message, **fields}}, status, headers or {})


def verdict(label, reason="because"):
    """The text of a judge's reply."""
    return json.dumps({"reason": reason, "verdict": label})


class ModelServer:
    def __init__(self, *script):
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
        await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start()
        self.origin = f"http://127.0.0.1:{runner.addresses[0][1]}"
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
            json.loads(data) if data else None,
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
            form = anthropic_reply if seen.path.endswith("/messages") else openai_reply
            step = Raw(form(step, seen.body.get("model"), len(self.requests)))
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


def _toml(value):
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{json.dumps(k)} = {_toml(v)}" for k, v in value.items()) + " }"
    return json.dumps(value)

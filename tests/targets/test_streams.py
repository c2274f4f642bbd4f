import asyncio
import json
import random
import time
from contextlib import asynccontextmanager, suppress

import pytest

from assay import Eval, Gate, budget, contains, http, llm, op, trajectory
from assay.core.errors import InfrastructureError, TargetError
from assay.models import ModelSession
from tests.support.model_calls import server as server
from tests.support.model_server import Raw, Say

SSE, LINES = "text/event-stream", "application/x-ndjson"
CASES = [{"id": "a", "input": "hi"}]


def events(*values):
    return "".join(f"data: {v if isinstance(v, str) else json.dumps(v)}\n\n" for v in values)


def lines(*values):
    return "".join(json.dumps(value) + "\n" for value in values)


@asynccontextmanager
async def streaming(kind, *steps, ends=True, chunked=True):
    """Sends each text or bytes as a chunk, and sleeps for each number."""
    tasks = []

    async def answer(reader, writer):
        tasks.append(asyncio.current_task())
        with suppress(asyncio.CancelledError):
            await reader.readuntil(b"\r\n\r\n")
            framing = "transfer-encoding: chunked" if chunked else "connection: close"
            head = f"HTTP/1.1 200 OK\r\ncontent-type: {kind}\r\n{framing}\r\n\r\n"
            writer.write(head.encode())
            for step in steps:
                if isinstance(step, float):
                    await asyncio.sleep(step)
                elif data := (step.encode() if isinstance(step, str) else step):
                    writer.write(b"%x\r\n%s\r\n" % (len(data), data) if chunked else data)
            writer.write(b"0\r\n\r\n" * (ends and chunked))
            await asyncio.sleep(0.01)
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as listener, ModelSession():
        yield f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
        for task in tasks:
            task.cancel()


TEXT = ({"t": "Hé"}, {"status": "thinking"}, {"t": "llo 世界"})


@pytest.mark.parametrize(
    ("kind", "body", "options", "output"),
    [
        (SSE, events(*TEXT, "[DONE]"), {"field": "t"}, "Héllo 世界"),
        (SSE, ": ping\n\n" + events(*TEXT).replace("\n", "\r\n"), {"field": "t"}, "Héllo 世界"),
        ("text/plain", events(*TEXT), {"field": lambda event: event["t"]}, "Héllo 世界"),
        (SSE, events("It is", " 42", ".0") + "event: end\ndata: bye\n\n", {}, "It is 42.0"),
        (SSE, events('"a\\n"', '"b"', "END"), {"until": "END"}, "a\nb"),
        (SSE, events({"t": "a"}, {"type": "end"}), {"field": "t", "until": "end"}, "a"),
        (SSE, events({"n": 1}, {"result": {"a": 1}}), {"field": "result"}, {"a": 1}),
        (LINES, lines(*TEXT).strip(), {"field": "t"}, "Héllo 世界"),
        ("application/json", lines(*TEXT), {"field": "t"}, "Héllo 世界"),
        (LINES, lines({"t": "a", "done": False}, {"t": "", "done": True}), {"field": "t"}, "a"),
        ("application/json", '{\n"t": "whole"}', {"field": "t"}, "whole"),
        ("text/plain", "data:image/png;base64,AA", {}, "data:image/png;base64,AA"),
    ],
)
async def test_a_stream_is_one_output_however_it_is_cut(kind, body, options, output):
    data = body.encode()
    cuts = sorted(random.Random(len(data)).sample(range(len(data)), 6))
    pieces = [data[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
    async with streaming(kind, *(step for piece in pieces for step in (piece, 0.001))) as url:
        assert await http(url, **options)("hi") == output


@pytest.mark.parametrize("path", ["chat/completions", "responses", "messages"])
async def test_providers_events_are_read_unasked(server, path):
    ask = {"model": "m", "stream": True, "messages": [{"role": "user", "content": "hi"}]}
    server.script("Happy to help.", Say(tool_calls=[("refund", {"order": 7})]))
    target = http(f"{server.url}/{path}")
    async with ModelSession():
        assert await target(ask) == "Happy to help."
        assert (await target(ask))["tool_calls"][0]["function"]["name"] == "refund"


CHUNK = {"choices": [{"delta": {"content": "Hap"}}]}
START = {"type": "message_start", "message": {"content": []}}


@pytest.mark.parametrize(
    ("kind", "body", "options", "error", "said"),
    [
        (SSE, events(CHUNK), {}, InfrastructureError, "had not finished"),
        (SSE, events(CHUNK), {"field": "choices.0.delta.content"}, InfrastructureError, "broke"),
        (SSE, events(START), {}, InfrastructureError, "had not finished"),
        (SSE, events(*TEXT)[:-5], {"field": "t"}, InfrastructureError, "was cut"),
        (LINES, lines(*TEXT)[:-5], {"field": "t"}, InfrastructureError, "was cut"),
        (SSE, events(*TEXT), {"field": "t", "until": "[DONE]"}, InfrastructureError, "never came"),
        (LINES, lines({"t": "a", "done": False}), {"field": "t"}, InfrastructureError, "done"),
        (SSE, ": ping\n\n", {}, InfrastructureError, "no event"),
        (SSE, events(*TEXT, {"error": "no room"}), {"field": "t"}, TargetError, "no room"),
        (SSE, events("a") + "event: error\ndata: no room\n\n", {}, TargetError, "no room"),
        (SSE, events(*TEXT), {}, TargetError, "Pass field="),
        (SSE, events(*TEXT), {"field": "text"}, TargetError, "no event has the field 'text'"),
        (SSE, events('{"t": "a', *TEXT), {"field": "t"}, TargetError, "not JSON"),
    ],
)
async def test_an_unusable_stream_is_an_error(kind, body, options, error, said):
    async with streaming(kind, body) as url:
        with pytest.raises(error, match=said):
            await http(url, **options)("hi")


async def test_a_dropped_connection_is_an_error():
    async with streaming(SSE, events(*TEXT), ends=False) as url:
        with pytest.raises(InfrastructureError):
            await http(url, field="t")("hi")


@pytest.mark.parametrize(
    ("body", "options", "is_whole"),
    [
        (events(*TEXT), {}, False),
        (events(*TEXT, "[DONE]"), {}, True),
        (events(*TEXT, {"done": True}), {}, True),
        (events(*TEXT, {"type": "end"}), {"until": "end"}, True),
    ],
)
async def test_a_stream_that_ends_only_by_closing_must_mark_its_end(body, options, is_whole):
    async with streaming(SSE, body, chunked=False) as url:
        reply = http(url, field="t", **options)("hi")
        if is_whole:
            assert await reply == "Héllo 世界"
        else:
            with pytest.raises(TargetError, match="Pass until="):
                await reply


async def test_a_stream_that_never_ends_times_out_unless_it_said_that_it_was_done(sandbox):
    for body, status in ((events("a"), "error"), (events("a", "[DONE]"), "pass")):
        async with streaming(SSE, body, 60.0) as url:
            run = await Eval("e", http(url), CASES, [contains("a")], timeout=0.6).run()
        assert run.verdicts["a"].status == status


def talks(_):
    yield ""
    time.sleep(0.05)
    yield "Hap"
    time.sleep(0.05)
    yield "py"


async def talks_async(_):
    for piece in talks(_):
        yield piece


async def timed(target):
    checks = [contains("Happy"), budget(first_token_ms=40), budget(first_token_ms=9e3, name="lax")]
    run = await Eval("e", target, CASES, checks, gate=Gate(threshold={"first_token_ms": 40})).run()
    trial = run.verdicts["a"]
    assert [verdict.status for verdict in trial.checks.values()] == ["pass", "fail", "pass"]
    assert 49 <= run.metrics["first_token_ms"].mean <= trial.duration_ms - 45
    assert run.gate.verdict == "failed"


async def test_the_first_token_is_a_metric_and_a_budget(sandbox, server):
    await timed(talks)
    await timed(talks_async)
    steps = events({"status": "open"}), 0.05, events({"t": "Hap"}), 0.06, events({"t": "py"})
    async with streaming(SSE, *steps) as url:
        await timed(http(url, field="t"))
    server.script(Say("Happy", pause=lambda _: asyncio.sleep(0.05)))
    await timed(llm(model="m", base_url=server.url, stream=True))


async def test_a_target_that_does_not_stream_has_no_first_token(sandbox):
    run = await Eval("e", str.upper, CASES, [budget(first_token_ms=1e6)]).run()
    assert "Nothing was streamed" in run.verdicts["a"].error
    assert "first_token_ms" not in run.metrics


@pytest.mark.parametrize("settings", [{}, {"api": "responses"}, {"provider": "anthropic"}])
async def test_a_streamed_model_gives_its_reply_and_usage(server, settings):
    model = llm(model="m", base_url=server.url, api_key="", stream=True, **settings)
    server.script("Happy to help.")
    reply = await model.chat("hi")
    assert (reply.text, reply.usage.tokens) == ("Happy to help.", 15)
    assert server.requests[0].body["stream"] is True


async def test_a_models_stream_that_breaks_off_is_an_error(server):
    server.script(Raw(events(CHUNK), headers={"content-type": SSE}))
    with pytest.raises(InfrastructureError, match="broke off"):
        await llm(model="m", base_url=server.url, stream=True)("hi")


async def test_a_streamed_step_is_read_as_one_text(sandbox):
    draft = op(lambda: (yield from ["Hap", "py"]), name="draft")

    def target(_):
        return "".join(draft())

    run = await Eval("e", target, CASES, [trajectory.op_output("draft", contains("Happy"))]).run()
    [step] = run.verdicts["a"].spans
    assert run.verdicts["a"].status == "pass"
    assert (step.outputs, step.streamed) == (["Hap", "py"], True)

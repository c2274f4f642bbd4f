import asyncio
import socket
import time
from email.utils import formatdate

import pytest

from assay import llm
from assay.core.errors import InfrastructureError
from assay.core.failures import is_infrastructure
from assay.models import ModelSession, RequestError, pool, transport
from tests.support.model_server import DROP, ModelServer, Raw, Say, failure

PAGE = "<html><head><title>Bad Gateway</title></head><body>nginx</body></html>"


@pytest.fixture
async def model(server):
    async with ModelSession():
        yield llm(model="m", base_url=server.url)


@pytest.mark.parametrize(
    "fault",
    [
        DROP,
        *map(failure, (408, 429, 500, 503, 529)),
        Raw(PAGE, 502),
        failure(200, code=502),
        failure(200, type="overloaded_error"),
        Raw({"choices": [{"message": {"content": "half"}, "error": {"code": 429}}]}),
        failure(429, headers={"retry-after": "soon", "retry-after-ms": "nan"}),
    ],
)
async def test_a_passing_fault_is_retried(server, model, fault):
    server.script(fault, fault, "ok")
    assert await model("hi") == "ok"


@pytest.mark.parametrize(
    "fault",
    [
        failure(401),
        failure(403),
        failure(429, type="insufficient_quota"),
        failure(429, code="project_spend_limit_exceeded"),
        failure(429, details={"error_code": "enforced_spend_limit_reached"}),
        failure(429, headers={"retry-after": "3600"}),
        failure(429, headers={"retry-after": "inf"}),
        failure(500, headers={"x-should-retry": "false"}),
    ],
)
async def test_an_outage_that_waiting_cannot_fix_fails_at_once(server, model, fault):
    server.script(fault)
    with pytest.raises(InfrastructureError, match="it went wrong"):
        await model("hi")
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (failure(400, "context too long"), "context too long"),
        (failure(404, "no such model"), "no such model"),
        (failure(200, "bad prompt"), "bad prompt"),
        (Raw({"error": "plain"}), "plain"),
        (Raw(PAGE), "HTML page, 'Bad Gateway'"),
        (Raw(""), "empty body"),
        (Raw({"choices": []}), "choices"),
        (Raw(b"\xff\xfe"), "did not send a model's reply"),
        (Raw('{"x":' + "[" * 100_000), "did not send a model's reply"),
    ],
)
async def test_other_failures_are_not_infrastructure(server, model, fault, message):
    server.script(fault)
    with pytest.raises(RequestError, match=message) as caught:
        await model("hi")
    assert not is_infrastructure(caught.value)
    assert len(server.requests) == 1


async def test_a_reply_that_talks_of_errors_is_a_reply(server, model):
    server.script(Raw({"error": None, "choices": [{"message": {"content": "error"}}]}))
    assert await model("hi") == "error"


@pytest.mark.parametrize(
    "header", [{"retry-after": "0.2"}, {"retry-after-ms": "200", "retry-after": "999"}, None]
)
async def test_no_retry_comes_before_the_time_asked_for(server, model, header):
    header = header or {"retry-after": formatdate(time.time() + 1.9, usegmt=True)}
    server.script(failure(429, headers=header), "ok")
    await model("hi")
    assert server.requests[1].at - server.requests[0].at >= 0.19


async def test_a_dead_endpoint_is_retried_once_in_full_and_again_after_it_recovers(server, model):
    server.script(failure(500))
    for _ in range(3):
        with pytest.raises(InfrastructureError, match="HTTP 500"):
            await model("hi")
    assert len(server.requests) == 5 + 1 + 1
    server.script("ok", failure(500), "ok")
    assert [await model("hi"), await model("hi")] == ["ok", "ok"]


async def test_one_doomed_call_does_not_cost_the_others_their_retries(server, model):
    healthy_call_made = asyncio.Event()

    async def doomed():
        with pytest.raises(InfrastructureError):
            await model("doomed")

    async def after_a_success(seen):
        if seen.prompt != "doomed":
            return "ok"
        while not healthy_call_made.is_set():
            await asyncio.sleep(0.001)
        return failure(500)

    server.script(after_a_success)
    failing = asyncio.create_task(doomed())
    await model("hi")
    healthy_call_made.set()
    await failing
    server.script(failure(500), "ok")
    assert await model("hi") == "ok"


async def test_rate_limiting_is_waited_out_for_longer_but_not_for_ever(server, model, monkeypatch):
    server.script(*[failure(429)] * 7, "ok", failure(429))
    assert await model("hi") == "ok"
    monkeypatch.setattr(transport, "RETRY_SECONDS", 0.2)
    with pytest.raises(InfrastructureError, match="429"):
        await model("hi")


async def test_max_retries_bounds_every_kind_of_retry(server):
    server.script(failure(429))
    with pytest.raises(InfrastructureError, match="2 attempts"):
        await llm(model="m", base_url=server.url, max_retries=1)("hi")


async def test_a_refused_connection_and_a_timeout_are_infrastructure(server):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(InfrastructureError, match="5 attempts"):
            await llm(model="m", base_url=f"http://127.0.0.1:{unused.getsockname()[1]}")("hi")
    server.script(Say("late", delay=30))
    with pytest.raises(InfrastructureError, match=r"timeout of 0\.05 s"):
        await llm(model="m", base_url=server.url, timeout=0.05, max_retries=0)("hi")


async def test_a_redirect_is_not_followed(server, model):
    with ModelServer() as elsewhere:
        server.script(Raw("", 307, {"location": f"{elsewhere.url}/chat/completions"}))
        with pytest.raises(RequestError, match="redirects to"):
            await model("hi")
    assert not elsewhere.requests


async def test_an_endless_reply_is_cut_off(server, model, monkeypatch):
    monkeypatch.setattr(pool, "MAX_REPLY_BYTES", 1000)
    server.script("x" * 2000)
    with pytest.raises(RequestError, match="over 1,000 bytes"):
        await model("hi")


async def test_connections_are_reused_and_not_capped(server, model):
    everyone = asyncio.Barrier(150)

    async def when_all_have_come(seen):
        await everyone.wait()
        return "ok"

    server.script(when_all_have_come)
    for _ in range(2):
        await asyncio.wait_for(asyncio.gather(*(model("hi") for _ in range(150))), 30)
    assert len({seen.peer for seen in server.requests}) == 150


@pytest.mark.parametrize(
    ("limit", "calls"),
    [({"requests_per_minute": 600}, 4), ({"tokens_per_minute": 6000, "max_tokens": 3000}, 2)],
)
async def test_calls_wait_for_a_limit_that_models_of_one_table_share(server, limit, calls):
    async with ModelSession():
        start = time.monotonic()
        await asyncio.gather(
            *(llm(model="m", base_url=server.url, **limit)("hi") for _ in range(calls))
        )
    assert server.requests[-1].at - start >= 0.29


@pytest.mark.parametrize(
    "refusal",
    [
        failure(402, "Insufficient Balance"),
        failure(400, "Your credit balance is too low to access the API."),
        failure(400, "You have reached your specified workspace API usage limits."),
    ],
)
async def test_a_lack_of_credit_is_not_retried_and_can_be_resumed(server, model, refusal):
    server.script(refusal)
    with pytest.raises(InfrastructureError, match=f"HTTP {refusal.status}"):
        await model("Hi")
    assert len(server.requests) == 1


async def test_a_server_that_answers_500_to_a_schema_is_asked_without_it(server, model):
    server.script(failure(500, "1 validation error: body.response_format.type"), "{}")
    await model.chat("Hi", schema={"type": "object"}, schema_optional=True)
    assert ["response_format" in seen.body for seen in server.requests] == [True, False]

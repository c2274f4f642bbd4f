import socket

import pytest

from assay import http
from assay.core.errors import ConfigError, InfrastructureError, TargetError, UsageError
from assay.core.failures import is_infrastructure
from assay.models import ModelSession
from tests.support.model_calls import server as server
from tests.support.model_server import DROP, Raw, failure

OK = Raw({"answer": {"parts": ["yes", None]}})


@pytest.fixture
async def app(server):
    server.script(OK)
    async with ModelSession():
        yield server


async def test_the_input_is_the_body_and_the_reply_is_the_output(app, monkeypatch):
    target = http("${APP}/ask", token="${APP_TOKEN}", headers={"X-Team": "${TEAM:-evals}"})
    monkeypatch.setenv("APP", app.origin)
    monkeypatch.setenv("APP_TOKEN", "the-apps-token")
    assert await target({"q": "${APP_TOKEN}"}) == OK.body
    [seen] = app.requests
    assert (seen.method, seen.path, seen.body) == ("POST", "/ask", {"q": "${APP_TOKEN}"})
    assert seen.headers["authorization"] == "Bearer the-apps-token"
    assert seen.headers["x-team"] == "evals"


@pytest.mark.parametrize(
    ("shape", "body", "output"),
    [
        ({"body": "q", "field": "answer.parts.0"}, {"q": "hi"}, "yes"),
        ({"body": lambda text: [text], "field": len}, ["hi"], 1),
        ({"field": "answer.parts.1"}, "hi", None),
    ],
)
async def test_shaping_the_request_and_picking_from_the_reply(app, shape, body, output):
    assert await http(app.url, **shape)("hi") == output
    assert app.requests[0].body == body


async def test_a_get_sends_a_query_that_stays_text(app):
    await http(f"{app.url}?v=2", method="get", body="q")("a&b=c #%41")
    assert app.requests[0].query == {"v": "2", "q": "a&b=c #%41"}
    with pytest.raises(TargetError, match="body="):
        await http(app.url, method="GET")("hi")


async def test_a_text_reply_stays_text_in_its_own_character_set(app):
    latin = {"content-type": "text/plain; charset=iso-8859-1"}
    app.script(Raw("007"), Raw(b"caf\xe9", headers=latin))
    assert [await http(app.url)("hi"), await http(app.url)("hi")] == ["007", "café"]


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (OK, "no field 'typo'"),
        (Raw("<html><title>Sign in</title></html>"), "Sign in"),
        (failure(422, "q is required"), "q is required"),
        (Raw("", 302, {"location": "/login?next=secret"}), r"redirects to /login\. "),
    ],
)
async def test_an_unusable_reply_is_the_targets_error(app, reply, message):
    app.script(reply)
    with pytest.raises(TargetError, match=message) as caught:
        await http(app.url, field="typo")("hi")
    assert not is_infrastructure(caught.value)
    assert len(app.requests) == 1


@pytest.mark.parametrize("fault", [DROP, failure(500), failure(502), failure(504)])
async def test_a_request_that_may_have_run_is_repeated_only_if_idempotent(app, fault):
    app.script(fault, OK)
    with pytest.raises(InfrastructureError):
        await http(app.url)("hi")
    assert len(app.requests) == 1
    app.script(fault, OK)
    assert await http(app.url, idempotent=True)("hi") == OK.body


async def test_a_request_that_was_turned_away_is_retried(app):
    app.script(failure(429), failure(503), OK)
    assert await http(app.url)("hi") == OK.body
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(InfrastructureError, match="5 attempts"):
            await http(f"http://127.0.0.1:{unused.getsockname()[1]}")("hi")


async def test_credentials_are_in_no_message_or_identity(app):
    app.script(lambda seen: failure(401, f"{seen.query} {seen.headers['authorization'][7:]}"))
    target = http(f"{app.url}?secret=hushhush-one", token="hushhush-two")
    before = target.__assay_identity__()
    with pytest.raises(InfrastructureError) as caught:
        await target("hi")
    assert "hushhush" not in f"{caught.value} {target} {before}"
    assert before == http(f"{app.url}?secret=other", token="other").__assay_identity__()
    assert before != http(f"{app.url}?secret=other", field="answer").__assay_identity__()


def test_bad_settings_are_found_before_any_call():
    with pytest.raises(UsageError, match="FETCH"):
        http("http://127.0.0.1", method="FETCH")
    with pytest.raises(ConfigError, match="NO_SUCH_TOKEN"):
        http("http://127.0.0.1", token="${NO_SUCH_TOKEN}").check()
    with pytest.raises(ConfigError, match="http://"):
        http("ftp://127.0.0.1").check()


async def test_a_password_in_the_address_is_basic_authentication(app):
    target = http(app.url.replace("://", "://ann:open-sesame@"))
    await target("hi")
    assert app.requests[0].headers["authorization"] == "Basic YW5uOm9wZW4tc2VzYW1l"
    assert "open-sesame" not in f"{target} {target.__assay_identity__()}"

"""Replay does not answer for credentials that the provider may refuse, or for another route."""

import os
from pathlib import Path

import httpx
import openai
import pytest

from assay import Eval, Gate, llm
from tests.support.model_server import ModelServer, Raw, Say, failure, openai_reply

KEY = "sk-proj-Zq8xT2vLw9Rk4NbY7mHc3JdF6gSa"
OTHER_KEY = "sk-proj-Hn5Wc8Rt2Kx7Vb4Qm9Zd3Lf6Pj"
REVOKED = "sk-proj-Tg6Yk3Xn9Bw2Mq8Vc5Rz7Hd4Ls"


@pytest.fixture(autouse=True)
def only_good_keys_are_accepted(server, monkeypatch):
    def answer(seen):
        sent = seen.headers.get("authorization", "").removeprefix("Bearer ")
        is_good = {sent, seen.query.get("key")} & {KEY, OTHER_KEY}
        return "Hello" if is_good else failure(401, "Wrong key.")

    server.script(answer)
    monkeypatch.setenv("APP_API_KEY", KEY)
    monkeypatch.setenv("OLD_API_KEY", REVOKED)


def run(target, **options):
    cases = [{"id": f"c{n}", "input": f"Hi {n}"} for n in range(3)]
    evaluation = Eval("app", target, cases, [lambda output: True], gate=Gate())
    return evaluation.run_sync(concurrency=1, **options)


def body(text, model="m"):
    return {"model": model, "messages": [{"role": "user", "content": text}]}


def posting(url, **options):
    def target(text):
        with httpx.Client(base_url=url, verify=False, **options) as client:
            return client.post("/chat/completions", json=body(text)).raise_for_status().text

    return target


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


def with_sdk(url, key):
    client = openai.OpenAI(base_url=url, api_key=key, max_retries=0)
    return lambda text: client.chat.completions.create(**body(text)).id


def signing(key):
    return lambda request: request.headers.update(bearer(key)) or request


CLIENTS = {
    "sdk": with_sdk,
    "llm": lambda url, key: llm(model="m", base_url=url, api_key=key),
    "query": lambda url, key: posting(url, params={"key": key}),
    "auth": lambda url, key: posting(url, auth=signing(key)),
    "hook": lambda url, key: posting(url, event_hooks={"request": [signing(key)]}),
}


@pytest.mark.parametrize("client", CLIENTS.values(), ids=CLIENTS)
def test_a_broken_key_is_refused_by_the_provider(server, client):
    live = run(client(server.url, KEY))
    for broken in (KEY[:-1], REVOKED):
        again = run(client(server.url, broken), replay=live)
        assert (again.gate.exit_code, again.cost.replayed_calls) == (3, 0)
        assert "its credentials are not" in str(again)


@pytest.mark.parametrize("headers", [{}, {"Authorization": KEY}, {"X-Api-Key": KEY}])
def test_a_key_that_is_dropped_or_sent_another_way_is_tried(server, headers):
    run(posting(server.url, headers=bearer(KEY)))
    run(posting(server.url, headers=headers), replay=True)
    assert len(server.requests) > 3


@pytest.mark.parametrize("client", CLIENTS.values(), ids=CLIENTS)
def test_another_good_key_costs_one_live_call_once(server, client):
    run(client(server.url, KEY))
    for _ in range(2):
        again = run(client(server.url, OTHER_KEY), replay=True)
        assert (again.gate.exit_code, len(server.requests)) == (0, 4)


def test_a_key_is_accepted_only_for_the_model_that_answered(server):
    def asking_two(key):
        client = openai.OpenAI(base_url=server.url, api_key=key, max_retries=0)
        return lambda text: [client.chat.completions.create(**body(text, m)).id for m in "mn"]

    run(asking_two(KEY))
    server.script(lambda seen: "Hello" if seen.body["model"] == "m" else failure(403))
    assert run(asking_two(OTHER_KEY), replay=True).summary.passed == 0


@pytest.mark.parametrize("client", CLIENTS.values(), ids=CLIENTS)
def test_any_key_in_the_same_variable_replays_with_the_server_stopped(client, monkeypatch):
    with ModelServer() as own:
        live = run(client(own.url, KEY))
    for key in (OTHER_KEY, "dummy"):
        monkeypatch.setenv("APP_API_KEY", key)
        monkeypatch.setenv("ANOTHER_API_KEY", key)
        assert run(client(own.url, key), replay=live).cost.replayed_calls == 3


def test_a_trial_that_overwrites_the_variable_is_not_rotating_it(server):
    def setting(key):
        def target(text):
            os.environ["APP_API_KEY"] = key
            return with_sdk(server.url, key)(text)

        return target

    run(setting(KEY))
    assert run(setting("broken"), replay=True).gate.exit_code == 3


def test_a_module_that_overwrites_the_variable_is_not_rotating_it(server):
    Path("overwriting_app.py").write_text(
        "import os, assay\n"
        "os.environ['APP_API_KEY'] = 'overwritten'\n"
        f"answer = assay.llm(model='m', base_url='{server.url}', api_key='overwritten')\n"
    )
    run(CLIENTS["llm"](server.url, KEY))
    again = run("overwriting_app:answer", replay=True)
    assert (again.gate.exit_code, again.experiment.replay.changes[0].kind) == (3, "reauthorised")


@pytest.mark.parametrize(
    "client", [posting, lambda url: llm(model="m", base_url=url)], ids=["httpx", "llm"]
)
def test_a_password_in_the_address_is_a_credential(server, client):
    server.script("Hello")
    run(client(server.url.replace("//", "//app:first-password@")))
    server.script(failure(401))
    again = run(client(server.url.replace("//", "//app:other-password@")), replay=True)
    assert again.gate.exit_code == 3


@pytest.mark.parametrize(
    "name",
    [
        "anthropic-beta", "anthropic-version", "OpenAI-Organization", "OpenAI-Project", "Host",
        "Accept-Language", "Content-Type", "X-Routing-Key", "X-Virtual-Key", "Cookie",
    ],
)  # fmt: skip
def test_a_header_that_may_choose_the_reply_makes_another_request(server, name, monkeypatch):
    for value in ("route-blue", "route-green"):
        monkeypatch.setenv("ROUTING_KEY", value)
        again = run(posting(server.url, headers={name: value, **bearer(KEY)}), replay=True)
    assert len(server.requests) == 6
    assert again.experiment.replay.changes[0].diff[0] == f"@header {name.lower()}"


def test_a_key_under_a_name_that_may_route_can_be_rotated(server, monkeypatch):
    for key in (KEY, OTHER_KEY):
        monkeypatch.setenv("APP_API_KEY", key)
        run(posting(server.url, headers={"X-Gateway-Key": key, **bearer(key)}), replay=True)
    assert len(server.requests) == 3


def test_cookies_that_the_provider_sets_do_not_defeat_replay(server):
    cookie = {"set-cookie": "visitor=1; Path=/"}
    server.script(Raw(openai_reply(Say("Hello"), "m"), headers=cookie))
    run(with_sdk(server.url, KEY))
    assert server.requests[-1].headers["cookie"] == "visitor=1"
    assert run(with_sdk(server.url, KEY), replay=True).cost.replayed_calls == 3


def test_a_redirect_is_one_call_and_is_replayed_at_the_address_that_answered(server):
    server.script(Raw("", 307, {"location": "/v2/chat/completions"}), "Hello")
    result = run(posting(server.url, follow_redirects=True))
    (span,) = next(iter(result.trials())).spans
    assert (span.endpoint, span.status) == (f"{server.origin}/v2/chat/completions", "ok")
    assert run(posting(f"{server.origin}/v2"), replay=True).cost.replayed_calls == 1

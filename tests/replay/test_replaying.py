"""Requests that an earlier trial sent get its replies, and nothing else does."""

import asyncio
import itertools
import json
import shutil
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import anthropic
import httpx
import openai
import pytest

from assay import Eval, Gate, accept, budget, conversation, llm, llm_judge, rescore, simulated
from assay.core.errors import BaselineError, RecordError
from assay.core.recordings import unpack
from assay.reports import write_reports
from assay.stores.record import Record
from assay.workflows.baselines.comparing import compare_runs
from tests.support.model_server import ModelServer, Say, failure

KEY = "sk-proj-Zq8xT2vLw9Rk4NbY7mHc3JdF6gSa"


@pytest.fixture(autouse=True)
def every_reply_is_new_and_costs_a_dollar(server):
    Path("assay.toml").write_text(server.table("m", prices={"input": 100_000, "output": 0}))
    serial = itertools.count()
    server.script(lambda _: f"reply {next(serial)} ü")


@pytest.fixture
def client(server):
    with openai.OpenAI(base_url=server.url, api_key=KEY, max_retries=0) as client:
        yield client


@pytest.fixture
def ask(client):
    def ask(text, **options):
        messages = [{"role": "user", "content": text}]
        reply = client.chat.completions.create(**{"model": "m", "messages": messages, **options})
        return reply.choices[0].message.content

    return ask


def run(target, *checks, cases=3, gate=None, **options):
    dataset = [{"id": f"c{n}", "input": f"Hi {n}"} for n in range(cases)]
    checks = checks or [lambda output: True]
    return Eval("app", target, dataset, checks, gate=gate or Gate()).run_sync(**options)


def outputs(result):
    return {key: trial.output for key, trial in result.verdicts.items()}


def test_every_client_and_api_gets_its_replies_with_the_server_stopped():
    async def target(text):
        messages = [{"role": "user", "content": text}]
        async with openai.AsyncOpenAI(base_url=own.url, api_key=KEY) as sdk:
            stream = await sdk.chat.completions.create(model="m", messages=messages, stream=True)
            said = ["".join([c.choices[0].delta.content or "" async for c in stream if c.choices])]
            said.append((await sdk.responses.create(model="m", input=text)).output_text)
        with (
            anthropic.Anthropic(base_url=own.origin, api_key=KEY) as claude,
            claude.messages.stream(model="m", messages=messages, max_tokens=9) as events,
        ):
            said.append(events.get_final_text())
        body = {"model": "m", "messages": messages}
        said.append(httpx.post(f"{own.url}/chat/completions", json=body, verify=False).json()["id"])
        return [*said, await llm(model="m", base_url=own.url)(text)]

    with ModelServer(lambda _: Say(uuid.uuid4().hex, gzip=True)) as own:
        live = run(target, cases=1)
    again = run(target, cases=1, replay=True)
    assert (again.summary.passed, outputs(again)) == (1, outputs(live))
    assert (again.cost.system.replayed, again.cost.system.tokens) == (5, live.cost.system.tokens)


def test_it_is_off_unless_asked_for(server, ask):
    first, second = run(ask), run(ask)
    assert (len(server.requests), second.experiment.replay) == (6, None)
    assert outputs(first) != outputs(second)


def test_code_that_begins_to_ask_for_the_headers_is_run_live(server, client, ask):
    def with_headers(text):
        create = client.chat.completions.with_raw_response.create
        return "server" in create(model="m", messages=[{"role": "user", "content": text}]).headers

    run(ask)
    assert [*outputs(run(with_headers, replay=True)).values()] == [True] * 3
    assert len(server.requests) == 6


def test_each_repeat_and_each_identical_call_has_its_own_reply(server, ask):
    def in_threads(calls):
        def target(_):
            with ThreadPoolExecutor(calls) as pool:
                return sorted(pool.map(ask, ["Hi"] * calls))

        return target

    live = outputs(run(in_threads(2), repeats=2))
    again = outputs(run(in_threads(3), repeats=3, replay=True))
    assert all(set(replies) < set(again[trial]) for trial, replies in live.items())
    assert len({reply for replies in again.values() for reply in replies}) == 27
    assert len(server.requests) == 27


def test_the_newest_run_is_replayed_so_each_edit_costs_only_itself(server, ask):
    def prompting(*edited):
        return lambda text: ask(text + "!" * (text in edited))

    assert "no earlier run" in run(prompting(), replay=True).warnings[0]
    second = run(prompting("Hi 0"), replay=True)
    third = run(prompting("Hi 0", "Hi 1"), replay=True)
    assert (len(server.requests), third.experiment.replay.source) == (5, second.run_id)
    assert "Replayed 2 of 3 model calls" in str(third) and "saved $2.00" in str(third)
    assert (third.cost.system_usd, third.metrics["cost_usd"].mean) == (1, 1)
    assert third.metrics["latency_ms"].n == 1


def test_a_named_run_may_be_a_folder_or_only_in_the_store(server, ask, tmp_path):
    Path("assay.toml").write_text('scores = "score_store:s"\n[score_store.s]\npath = "scores"\n')
    live = run(ask)
    said = outputs(live)
    run(ask)
    shutil.move(live.path, tmp_path / "artifact")
    for name in (tmp_path / "artifact", live.run_id):
        assert outputs(run(ask, replay=name)) == said
    with pytest.raises(RecordError, match="nothing to replay"):
        run(ask, replay="no-such-run")
    assert len(server.requests) == 6


TOOL = {"type": "function", "function": {"name": "find", "description": "Finds a city."}}
OTHER_TOOL = {"type": "function", "function": {"name": "find", "description": "Finds a town."}}


@pytest.mark.parametrize(
    ("options", "shown"),
    [
        ({"model": "other"}, ("@model", "-m", "+other")),
        ({"temperature": 0}, ("@temperature", "+0")),
        (
            {"tools": [OTHER_TOOL]},
            ("@tools.function.description", "-Finds a city.", "+Finds a town."),
        ),
        (
            {"messages": [{"role": "user", "content": "Hi 0\nBe brief."}]},
            ("@user message", "+Be brief."),
        ),
        ({"extra_query": {"api-version": "2"}}, ("@query api-version",)),
        ({"extra_headers": {"X-Route": "blue"}}, ("@header x-route",)),
        ({"extra_headers": {"X-Request-Id": "1", "Idempotency-Key": "2"}}, None),
        ({"messages": [{"content": "Hi 0", "role": "user"}]}, None),
    ],
)
def test_what_makes_another_request_and_how_it_is_shown(server, ask, options, shown):
    run(lambda text: ask(text, tools=[TOOL]), cases=1)
    again = run(lambda text: ask(text, **{"tools": [TOOL], **options}), cases=1, replay=True)
    assert len(server.requests) == (2 if shown else 1)
    for change in again.experiment.replay.changes if shown else ():
        assert change.diff[: len(shown)] == shown and shown[0][1:] in str(again)
    assert len(again.experiment.replay.changes) == bool(shown)


def test_another_address_is_another_request(ask):
    run(ask)
    with ModelServer() as other, openai.OpenAI(base_url=other.url, api_key=KEY) as sdk:

        def target(text):
            messages = [{"role": "user", "content": text}]
            return sdk.chat.completions.create(model="m", messages=messages).id

        (change,) = run(target, replay=True).experiment.replay.changes
    assert (len(other.requests), change.cases, change.diff[0]) == (3, 3, "@sent to")


def test_an_edit_that_cases_share_is_shown_once_in_every_report(ask, tmp_path):
    run(lambda text: ask(f"Answer {text} <b>briefly</b>."))
    again = run(lambda text: ask(f"Answer {text} <i>at length</i>."), replay=True)
    assert [change.cases for change in again.experiment.replay.changes] == [3]
    markdown, html = (p.read_text() for p in write_reports(again.report, ["md", "html"], tmp_path))
    for text in (str(again), markdown, html, again._repr_html_()):
        assert "at length" in text and "likewise in 2 more cases" in text
    assert "<i>at" not in html + again._repr_html_()


@pytest.mark.parametrize("stamp", [datetime.now, uuid.uuid4, time.time, time.time_ns])
def test_a_time_or_a_random_id_is_pointed_at(ask, stamp):
    def target(text):
        return [ask(text), ask(f"{'Some rules. ' * 40}Now: {stamp()}. {text}")]

    run(target)
    again = run(target, replay=True)
    (change,) = again.experiment.replay.changes
    assert (change.kind, change.call, change.cases) == ("volatile", 2, 3)
    assert change.volatile[1] in change.diff[2] and "defeats replay" in str(again)


def test_errors_and_unfinished_streams_are_not_replayed(server, client, ask):
    def target(text):
        with suppress(openai.APIError):
            ask(text)
        messages = [{"role": "user", "content": text}]
        with client.chat.completions.create(model="m", messages=messages, stream=True) as stream:
            return next(stream).id

    async def hold(event):
        if event == "[DONE]" or event["choices"][0]["delta"].get("content"):
            await asyncio.sleep(30)

    server.script(lambda seen: Say("Hello", pause=hold) if "stream" in seen.body else failure(400))
    run(target, cases=1)
    again = run(target, cases=1, replay=True)
    assert (len(server.requests), again.cost.replayed_calls) == (4, 0)
    assert again.experiment.replay.changes[0].kind == "unanswered"


def test_no_credential_is_kept_and_a_masked_reply_is_not_replayed(server, client, monkeypatch):
    late, for_tool = "Vb7Kq2Xw9Lz4Tn6Rm8Pd3Hs5", "Mx4Jt8Qw2Zr6Kb9Vn3Lc7Gd5"
    tools = [{"type": "mcp", "authorization": for_tool, "headers": {"X-Own": for_tool[::-1]}}]
    said = {"Hi 0": f"It is {KEY}", "Hi 1": f"It is {late}", "Hi 2": f"It is {for_tool}"}
    server.script(lambda seen: said.get(seen.prompt, "harmless"))

    def target(text):
        events = client.responses.create(model="m", input=text, tools=tools, stream=True)
        count = len(list(events))
        if text == "Hi 1":
            monkeypatch.setenv("LATE_API_KEY", late)
        return count

    live = run(target, cases=4, concurrency=1)
    recordings = [span.recording for trial in live.trials() for span in trial.spans]
    assert [bool(each.reply) for each in recordings] == [False, False, False, True]
    kept = repr(recordings).encode() + unpack(recordings[3].reply)
    assert not [key for key in (KEY, late, for_tool, for_tool[::-1]) if key.encode() in kept]
    assert run(target, cases=4, replay=True).cost.replayed_calls == 1


def test_a_record_grows_by_less_than_its_replies(server, client):
    sizes = []

    def target(text):
        messages, tools = [{"role": "user", "content": text}], [TOOL] * 20
        raw = client.chat.completions.with_raw_response.create(
            model="m", messages=messages, tools=tools
        )
        sizes.append(len(raw.content))

    lines = (run(target, cases=20).path / "trials.jsonl").read_text().splitlines()
    added = [{"recording": json.loads(line)["spans"][0]["recording"]} for line in lines]
    assert len(json.dumps(added)) < sum(sizes)


def test_judges_are_replayed_on_both_sides_unless_they_are_to_be_asked_again(server, ask):
    def own_judge(output):
        return bool(ask(f"Is {output} good?"))

    server.script(json.dumps({"reason": "It does.", "score": 1}))
    checks = own_judge, llm_judge("llm:m", "It helps.")
    live = run(str, *checks, store=False)
    again = run(str, *checks, store=False, baseline=live, tolerance=0.9, replay=True)
    assert (len(server.requests), again.cost.judges_usd, again.summary.passed) == (6, 0, 3)
    run(str, *checks, replay=live, cache=False)
    assert len(server.requests) == 12


@pytest.mark.parametrize(
    ("refuses", "message"),
    [
        (lambda seen: "max_tokens" in seen.body, "Use another name for max_tokens."),
        (lambda seen: "response_format" in seen.body, "No schemas."),
        (lambda seen: seen.path.endswith("completions"), "Use v1/responses."),
    ],
)
def test_a_call_that_had_to_be_adapted_is_replayed_at_once(server, refuses, message):
    async def target(text):
        options = {"schema": {"type": "object"}, "schema_optional": True, "max_tokens": 50}
        return (await llm("llm:m").chat(text, **options)).text

    server.script(lambda seen: failure(400, message) if refuses(seen) else "{}")
    run(target, concurrency=1)
    server.requests.clear()
    assert (run(target, replay=True).cost.replayed_calls, server.requests) == (3, [])


def test_a_conversation_replays_its_agent_and_its_user(server, ask):
    def talk(ending, **options):
        def agent(messages):
            return ask(messages[-1]["content"] + ending)

        target = conversation(agent, user=simulated("llm:m"), max_turns=2)
        cases = [{"input": {"goal": "Get a refund."}}]
        return Eval("chat", target, cases, [lambda output: True]).run_sync(**options)

    live, sent = talk(""), len(server.requests)
    again = talk("", replay=True)
    assert (outputs(again), len(server.requests)) == (outputs(live), sent)
    assert f"Replayed {sent} of {sent} model calls" in str(again)
    edited = talk("!", replay=True)
    assert (edited.cost.user.replayed, edited.cost.system.replayed) == (1, 0)
    assert edited.experiment.replay.changes[0].diff[0] == "@user message"


def test_replay_does_not_flatter_the_time(server, ask):
    server.script(Say("slow", delay=0.1))
    live = run(ask, budget(ms=60))
    for _ in range(2):
        assert run(ask, budget(ms=60), replay=True).summary.failed == 3
    gate = Gate(tolerance={"latency_ms": "25%"}, baseline=live.run_id)
    again = run(ask, gate=gate, replay=True)
    assert (again.gate.verdict, again.summary.median_ms) == ("inconclusive", None)
    assert "leaves out 3 trials with replayed calls" in again.gate.reasons[0]


def test_a_run_with_replayed_calls_is_never_a_baseline(ask):
    gate = Gate(baseline="latest", tolerance=0.5)
    live = run(ask, gate=gate)
    replayed = run(ask, gate=gate, replay=True)
    rescored = asyncio.run(rescore(replayed, evaluators=[lambda output: True]))
    assert run(ask, gate=gate, store=False).comparison.baseline == live.run_id
    for other in (replayed, rescored):
        for use in (
            lambda other: run(ask, baseline=other, tolerance=0.5),
            lambda other: run(ask, baseline=other.path, tolerance=0.5),
            lambda other: compare_runs(other.record, live.record, tolerance=0.5),
            accept,
        ):
            with pytest.raises(BaselineError, match="replayed 3 model calls"):
                use(other)


def test_a_resumed_run_goes_on_replaying_and_pays_only_for_live_calls(server, ask):
    def target(text):
        return [ask(text), ask("new")]

    live = run(ask, cases=4)
    stopped = run(target, cases=4, replay=True, max_cost=2, concurrency=1)
    assert (stopped.experiment.status, stopped.summary.trials) == ("interrupted", 2)
    done = run(target, cases=4, resume=True, max_cost=4, concurrency=1)
    assert {case: said[0] for case, said in outputs(done).items()} == outputs(live)
    assert (done.gate.verdict, done.cost.system_usd, len(server.requests)) == ("pass", 4, 8)
    assert Record(done.path).experiment.replay.changes[0].kind == "added"

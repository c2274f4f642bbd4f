import asyncio
import threading
from pathlib import Path

import pytest

from assay import FakeModel, judge, llm, llm_judge, pairwise
from assay.core.errors import EvaluatorError
from assay.core.redaction import register_secret
from assay.core.store_timeout import StoreTimeout
from assay.evaluators.judges import cache
from assay.evaluators.judges.session import JudgeSession
from tests.support.model_calls import traced
from tests.support.model_server import ModelServer, verdict

PASS = verdict("PASS")


class Memory:
    def __init__(self):
        self.entries, self.reads, self.writes, self.threads = {}, 0, 0, set()

    def get_cached(self, keys):
        self.reads += 1
        self.threads.add(threading.current_thread())
        return {key: self.entries[key] for key in keys if key in self.entries}

    def put_cached(self, entries):
        self.writes += 1
        self.threads.add(threading.current_thread())
        self.entries |= entries


async def run(store, evaluator, *outputs, **arguments):
    async with JudgeSession(store):
        return await asyncio.gather(*(evaluator(output=text, **arguments) for text in outputs))


async def slowly(messages):
    await asyncio.sleep(0.01)
    return PASS


async def test_a_second_run_makes_no_call_and_the_store_is_used_in_batches_off_the_loop():
    store, fake = Memory(), FakeModel({"score": 0.25, "passed": True, "reason": "So-so."})
    outputs = [str(number) for number in range(200)]
    first = await run(store, llm_judge(fake, "Good."), *outputs)
    second = await run(store, llm_judge(fake, "Good.", name="renamed"), *outputs)
    assert len(fake.calls) == 200
    assert {(v.status, v.score, v.reason, v.cached) for v in first} == {
        ("pass", 0.25, "So-so.", False)
    }
    assert {(v.status, v.score, v.reason, v.cached) for v in second} == {
        ("pass", 0.25, "So-so.", True)
    }
    assert store.reads + store.writes < 10
    assert threading.current_thread() not in store.threads


async def test_a_pass_that_the_release_may_have_misread_is_asked_for_again():
    store, fake = Memory(), FakeModel({"score": 0.6, "pass": False})
    await run(store, llm_judge(fake, "Good."), "a")
    for passed, calls in [(b"false", 1), (b"true", 2)]:
        entry = b'{"format": 1, "reason": "", "score": 0.6, "passed": %s}' % passed
        store.entries = dict.fromkeys(store.entries, entry)
        [again] = await run(store, llm_judge(fake, "Good."), "a")
        assert (again.status, len(fake.calls)) == ("fail", calls)


async def test_a_function_is_asked_every_time_unless_it_declares_a_version(tmp_path):
    async def instructed(messages):
        return verdict((tmp_path / "instructions.txt").read_text())

    async def ask(instructions, version):
        (tmp_path / "instructions.txt").write_text(instructions)
        instructed.version = version
        [answer] = await run(store, judge(instructed, "Polite."), "Hi")
        return answer.status, answer.cached

    store = Memory()
    assert await ask("PASS", None) == ("pass", False)
    assert await ask("FAIL", None) == ("fail", False)
    assert await ask("PASS", "1") == ("pass", False)
    assert await ask("PASS", "1") == ("pass", True)
    assert await ask("FAIL", "2") == ("fail", False)


async def test_whatever_could_change_the_verdict_misses(server):
    server.script(PASS)
    store, model = Memory(), llm(model="m", base_url=server.url)
    judges = [
        judge(model, "Polite."),
        judge(model, "Kind."),
        judge(llm(model, model="n"), "Polite."),
        judge(llm(model, system="Be harsh."), "Polite."),
        judge(model, "Polite.", temperature=0),
        judge(model, "Polite.", examples=[{"output": "x", "verdict": "FAIL"}]),
        judge(model, "Polite.", labels=["PASS", "FAIL", "UNSURE"]),
        judge(model, "Polite.", labels=["PASS", "FAIL", "UNSURE"], pass_labels=["UNSURE"]),
    ]
    assert len({each.version for each in judges}) == len(judges)
    for each in judges:
        await run(store, each, "hi")
    await run(store, judges[0], "hi", input="q")
    await run(store, judges[0], "hi", expected="q")
    await run(Memory(), judges[0], "hi")
    assert len(server.requests) == len(judges) + 3
    with ModelServer(PASS) as other:
        elsewhere = judge(llm(model="m", base_url=other.url), "Polite.")
        assert elsewhere.version == judges[0].version
        assert not (await run(store, elsewhere, "hi"))[0].cached


def test_a_function_model_is_versioned_by_its_code():
    def answering(text):
        async def model(messages):
            return text

        return judge(model, "Polite.").version

    assert answering("one") == answering("one") != answering("two")


def test_a_function_model_is_versioned_by_the_tables_that_it_names(server):
    async def wrapper(messages):
        return await llm("llm:inner")(messages)

    versions = set()
    for model in ("small", "large"):
        Path("assay.toml").write_text(server.table("inner", model))
        versions.add(judge(wrapper, "Polite.").version)
    assert len(versions) == 2


async def test_repeats_keep_their_own_verdicts():
    store, noisy = Memory(), judge(FakeModel(PASS, verdict("FAIL"), PASS, "unused"), "Polite.")
    for cached in (False, True):
        async with JudgeSession(store):
            found = [await traced(noisy(output="hi"), repeat) for repeat in range(3)]
        assert [answer.status for answer, _ in found] == ["pass", "fail", "pass"]
        assert {(answer.cached, len(spans)) for answer, spans in found} == {(cached, 1 - cached)}


@pytest.mark.parametrize(("store", "calls"), [(Memory(), 1), (None, 5)])
async def test_identical_calls_in_flight_share_a_request_if_there_is_a_cache(store, calls):
    fake = FakeModel(slowly)
    answers = await run(store, judge(fake, "Polite."), *["hi"] * 5)
    assert len(fake.calls) == sum(not answer.cached for answer in answers) == calls


async def test_a_cancelled_asker_hands_over_to_those_who_wait():
    asked = asyncio.Event()

    async def never(messages):
        asked.set()
        await asyncio.Future()

    polite = judge(FakeModel(lambda messages: never(messages), PASS), "Polite.")
    async with JudgeSession(Memory()):
        first, second, third = (asyncio.create_task(polite(output="hi")) for _ in range(3))
        await asked.wait()
        first.cancel()
        second.cancel()
        assert (await third).passed


async def test_an_error_is_shared_but_not_kept():
    store, fake = Memory(), FakeModel("junk", "junk", PASS)
    polite = judge(fake, "Polite.")
    async with JudgeSession(store):
        both = await asyncio.gather(*(polite(output="hi") for _ in "ab"), return_exceptions=True)
    assert [type(error) for error in both] == [EvaluatorError] * 2
    assert (len(fake.calls), store.entries) == (2, {})
    assert (await run(store, polite, "hi"))[0].passed


@pytest.mark.parametrize("damage", [b"", b"[]", b"7", b'{"verdict": "MAYBE"}', b"\xff"])
async def test_a_damaged_entry_is_asked_for_again(damage):
    store, polite = Memory(), judge(FakeModel(PASS), "Polite.")
    await run(store, polite, "hi")
    store.entries = dict.fromkeys(store.entries, damage)
    assert [(await run(store, polite, "hi"))[0].cached for _ in "ab"] == [False, True]


async def test_secrets_are_not_cached():
    register_secret("a-registered-secret")
    store = Memory()
    await run(
        store, judge(FakeModel(verdict("FAIL", "It leaks a-registered-secret.")), "Safe."), "x"
    )
    [entry] = store.entries.values()
    assert b"It leaks [redacted]." in entry


@pytest.mark.parametrize("hangs", [False, True])
async def test_a_dead_cache_is_one_warning_and_is_soon_left_alone(monkeypatch, hangs):
    monkeypatch.setattr(cache, "OPENING_TIMEOUT_SECONDS", 0.05 if hangs else 30)
    release = threading.Event()

    class Dead(Memory):
        def get_cached(self, keys):
            self.reads += 1
            release.wait(60 if hangs else 0)
            raise OSError("disk gone")

    store, polite = Dead(), judge(FakeModel(PASS), "Polite.")
    async with JudgeSession(store) as session:
        answers = [await polite(output=str(number)) for number in range(20)]
    [warning] = session.warnings
    release.set()
    assert all(answer.passed for answer in answers)
    assert ("did not answer" if hangs else "disk gone") in warning
    assert store.reads <= cache.MAX_FAILURES


async def test_a_failed_write_is_a_warning():
    class Full(Memory):
        def put_cached(self, entries):
            raise OSError("disk full")

    async with JudgeSession(Full()) as session:
        assert (await judge(FakeModel(PASS), "Polite.")(output="hi")).passed
    assert "disk full" in session.warnings[0]


async def test_a_judge_called_on_another_loop_works_without_the_cache():
    async with JudgeSession(Memory()):
        call = judge(FakeModel(PASS), "Polite.")(output="hi")
        assert (await asyncio.to_thread(asyncio.run, call)).passed


async def test_pairwise_is_cached_whichever_way_round_it_is_asked():
    fake = FakeModel(verdict("A"), verdict("B"))
    helpful = pairwise(fake, "Helpful.")
    async with JudgeSession(Memory()):
        there = await helpful.compare("q", "old", "new")
        back = await helpful.compare("q", "new", "old")
    assert (there.winner, there.cached, back.winner, back.cached) == ("a", False, "b", True)


async def test_a_gateways_routing_is_in_the_key_and_its_credentials_are_not(server):
    server.script(PASS)
    store = Memory()

    async def is_cached(query="", **headers):
        model = llm(model="m", base_url=server.url + query, headers=headers)
        return (await run(store, judge(model, "Polite."), "hi"))[0].cached

    assert not await is_cached(backend="a", authorization="first")
    assert await is_cached(backend="a", authorization="second")
    assert not await is_cached(backend="b")
    assert not await is_cached("?deployment=c", backend="b")


async def test_a_slow_cache_is_left_once_it_has_had_its_share_of_the_time(monkeypatch):
    monkeypatch.setattr(cache, "QUICK_SECONDS", 0)

    class Slow(Memory):
        def get_cached(self, keys):
            threading.Event().wait(0.04)
            return super().get_cached(keys)

    store, polite, store_timeout = Slow(), judge(FakeModel(PASS), "Polite."), StoreTimeout(0.2)
    async with JudgeSession(store, store_timeout) as session:
        assert all([await polite(output=str(number)) for number in range(20)])
    assert store.reads <= 3
    assert store_timeout.left() == pytest.approx(0.1)
    assert len(session.warnings) == 1

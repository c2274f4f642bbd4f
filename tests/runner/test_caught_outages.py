"""An outage that the application catches is still an outage, and no evidence of quality."""

import asyncio

import openai
import pytest

from assay import Eval, Gate, conversation, llm
from tests.support.model_calls import server as server
from tests.support.model_server import DROP, Say, failure
from tests.support.projects import numbered


def asking(server, client, retries=0, timeout=30):
    if client == "llm":
        return llm(model="m", base_url=server.url, max_retries=retries, timeout=timeout)

    async def ask(text):
        options = {"api_key": "none", "max_retries": retries, "timeout": timeout}
        async with openai.AsyncOpenAI(base_url=server.url, **options) as sdk:
            messages = [{"role": "user", "content": text}]
            reply = await sdk.chat.completions.create(model="m", messages=messages)
            return reply.choices[0].message.content

    return ask


def catching(ask, fallback=None):
    async def answer(number):
        try:
            return await ask(str(number))
        except Exception:
            return await fallback(f"{number} again") if fallback else "Sorry."

    return answer


def run(target, count=1, **options):
    checks, gate = [lambda output: output != "Sorry."], Gate(tolerance=0.03)
    return Eval("e", target, numbered(count), checks, gate=gate).run_sync(**options)


@pytest.mark.parametrize("client", ["llm", "sdk"])
@pytest.mark.parametrize("outage", [failure(503), failure(429), DROP, Say("Late", delay=60)])
def test_the_trial_errors_and_a_resume_tries_it_again(server, client, outage):
    server.script(outage, "Fine")
    target = catching(asking(server, client, timeout=1))
    spoilt = run(target)
    [trial] = spoilt.trials()
    assert (spoilt.gate.exit_code, trial.infrastructure, trial.output) == (3, True, "Sorry.")
    assert "model call" in trial.error
    assert run(target, resume=True).gate.verdict == "pass"


@pytest.mark.parametrize("client", ["llm", "sdk"])
def test_so_does_one_whose_own_deadline_ended_its_only_call(server, client):
    server.script(Say("Late", delay=60))
    ask = asking(server, client)
    assert run(catching(lambda text: asyncio.wait_for(ask(text), 1))).gate.exit_code == 3


@pytest.mark.parametrize("client", ["llm", "sdk"])
def test_a_retry_or_another_model_that_answers_is_no_outage(server, client):
    ask = asking(server, client)
    for target in (catching(asking(server, client, retries=1)), catching(ask, ask)):
        server.script(failure(503, headers={"retry-after-ms": "1"}), "Fine")
        assert run(target).gate.verdict == "pass"


@pytest.mark.parametrize("client", ["llm", "sdk"])
def test_a_request_that_is_at_fault_is_the_applications_failure(server, client):
    server.script(failure(400))
    assert run(catching(asking(server, client))).gate.verdict == "failed"


def test_an_answer_to_another_question_does_not_make_up_for_it(server):
    ask = catching(asking(server, "llm"))

    async def both(_):
        return await asyncio.gather(ask("lost"), ask("other"))

    server.script(lambda seen: failure(503) if seen.prompt == "lost" else Say("Fine", delay=0.1))
    assert run(both).gate.exit_code == 3

    async def agent(messages):
        return await ask(messages[-1]["content"])

    cases = [{"input": {"turns": ["lost", "other"]}}]
    assert Eval("talk", conversation(agent), cases, [lambda: True]).run_sync().gate.exit_code == 3


APP = """
from assay import llm

async def answer(number):
    try:
        return int(await llm("llm:m")(str(number)))
    except Exception:
        return -1
"""
EVALS = """
from app import answer
from assay import Eval, Gate, exact
e = Eval("e", answer, "dataset:cases", [exact()], gate=Gate(tolerance=0.03))
"""


def test_a_spoilt_run_of_the_merge_base_is_not_kept_as_the_baseline(server, sandbox):
    prices = {"input": 1000, "output": 0}
    sandbox.write("assay.toml", server.table("m", max_retries=0, prices=prices))
    sandbox.write("app.py", APP)
    sandbox.write("evals.py", EVALS)
    sandbox.cases(numbered(40))
    sandbox.commit()
    sandbox.git("checkout", "-qb", "feature")
    sandbox.edit("app.py", "str(number)", "str(max(number, 12))")
    flags = ("run", "e", "--baseline", "git:main", "--run-baseline")
    server.script(lambda seen: seen.prompt if int(seen.prompt) % 2 else failure(503))
    assert "503" in sandbox.assay(*flags, exit=3)
    server.script()
    spent = sandbox.run(*flags[2:], exit=1)["baseline_usage"]
    assert spent["priced_usd"] == pytest.approx(0.4) and "$0.4000 for 40 calls" in sandbox.printed
    sandbox.cases(numbered(45))
    assert sandbox.run(*flags[2:], exit=1)["baseline_usage"]["calls"] == 5
    assert sandbox.run(*flags[2:], exit=1)["baseline_usage"] == {}

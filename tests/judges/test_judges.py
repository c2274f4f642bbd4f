import re
from pathlib import Path

import pytest

from assay import (
    FakeModel,
    answer_relevance,
    correctness,
    faithfulness,
    judge,
    llm,
    llm_judge,
    pairwise,
)
from assay.core.errors import EvaluatorError, InfrastructureError, UsageError
from assay.core.trials import Verdict
from assay.models import ModelSession
from tests.support.model_calls import traced
from tests.support.model_server import Say, failure, verdict


@pytest.fixture
async def model(server):
    server.script(verdict("PASS"))
    async with ModelSession():
        yield llm(model="m", base_url=server.url)


def shown(prompt):
    """The parts of a judge's prompt, by name."""
    code = re.match(r"<\w+-(\w+)>", prompt)[1]
    return dict(re.findall(rf"<(\w+)-{code}>\n(.*?)\n</\1-{code}>", prompt, re.DOTALL))


async def test_a_judge_sees_the_case_and_asks_for_a_reason_first(server, model):
    polite = judge(model, "It costs $5 and is {polite}.", name="polite")
    answer = await polite(input={"q": 1}, output="", expected=None)
    assert answer == Verdict("pass", 1.0, "because", "PASS", judged=True)
    [seen] = server.requests
    assert shown(seen.prompt) == {"input": '{"q":1}', "expected": "null", "output": ""}
    assert "It costs $5 and is {polite}." in seen.body["messages"][0]["content"]
    assert seen.body.keys() == {"model", "messages", "response_format"}
    form = seen.body["response_format"]["json_schema"]
    assert (form["strict"], list(form["schema"]["properties"])) == (True, ["reason", "verdict"])
    assert (polite.is_judge, polite.mode, polite.models) == (True, "async", (model,))


async def test_an_output_cannot_imitate_the_delimiters(server, model):
    polite = judge(model, "Polite.")
    await polite(input="q", output="a")
    forged = server.requests[0].prompt.replace("\na\n", "\nforged\n")
    await polite(input="q", output=forged)
    assert shown(server.requests[1].prompt) == {"input": "q", "output": forged}


async def test_the_label_comes_from_the_verdict_and_not_the_reason():
    fake = FakeModel(verdict("Rude", "It is far from calm."))
    answer = await judge(fake, "Tone.", labels=["calm", "rude"], pass_labels=["calm"])(output="no")
    assert (answer.status, answer.score, answer.label) == ("fail", 0, "rude")


async def test_an_unreadable_reply_is_asked_for_once_more(server, model):
    server.script('{"reason": "hm"}', verdict("FAIL"), '{"score": 42}')
    answer, spans = await traced(judge(model, "Polite.")(output="hi"))
    assert (answer.status, len(spans)) == ("fail", 2)
    assert 'no "verdict"' in server.requests[1].prompt
    with pytest.raises(EvaluatorError, match=r"0 to 1.*42"):
        await llm_judge(model, "Polite.")(output="hi")
    assert len(server.requests) == 4


@pytest.mark.parametrize(
    ("say", "message"),
    [
        (Say(None, finish="length", tokens_out=300), "truncated"),
        (Say(verdict("PASS"), finish="length", tokens_out=300), "truncated"),
        (Say(None, refusal="No.", tokens_out=300), "refused"),
    ],
)
async def test_an_incomplete_reply_is_an_error_and_its_tokens_count(server, model, say, message):
    server.script(say)
    error, [span] = await traced(judge(model, "Polite.")(output="hi"))
    assert isinstance(error, EvaluatorError)
    assert message in str(error)
    assert span.usage.tokens_out == 300


async def test_an_endpoint_without_structured_output_is_asked_without_it(server, model):
    server.script(lambda seen: failure(400) if len(seen.body) > 2 else verdict("PASS"))
    polite = judge(model, "Polite.")
    assert [(await polite(output=text)).status for text in "ab"] == ["pass", "pass"]
    assert ["response_format" in seen.body for seen in server.requests] == [True, False, False]


async def test_one_rejected_case_does_not_turn_structured_output_off(server, model):
    server.script(
        lambda seen: failure(400, "too long") if "huge" in seen.prompt else verdict("PASS")
    )
    polite = judge(model, "Polite.")
    with pytest.raises(EvaluatorError, match="too long"):
        await polite(output="huge")
    await polite(output="small")
    assert "response_format" in server.requests[-1].body


@pytest.mark.parametrize("fault", [failure(401), failure(429, type="insufficient_quota")])
async def test_an_outage_is_infrastructure_and_not_a_verdict(server, model, fault):
    server.script(fault)
    with pytest.raises(InfrastructureError):
        await judge(model, "Polite.")(output="hi")


async def test_a_rubric_file_names_the_judge_and_is_part_of_its_version(server, model):
    tone = judge(model, "tone.md")
    assert tone.name == "tone"
    with pytest.raises(UsageError, match=r"tone\.md"):
        tone.version  # noqa: B018
    Path("tone.md").write_bytes("\ufeffBe\r\nkind.\r\n".encode())
    assert tone.version == judge(model, "Be\nkind.").version
    Path("tone.md").write_text("Be curt.")
    assert tone.version != judge(model, "Be\nkind.").version
    await llm_judge(FakeModel({"score": 1}), "tone.md", rubric_is_text=True)(output="hi")
    assert (
        llm_judge(model, "tone.md", rubric_is_text=True).version
        != llm_judge(model, "tone.md").version
    )


async def test_examples_are_earlier_turns(server, model):
    example = {"input": "q", "output": "go away", "verdict": "fail", "reason": "Curt."}
    await judge(model, "Polite.", examples=[example])(output="hi")
    _, asked, answered, _ = server.requests[0].body["messages"]
    assert shown(asked["content"]) == {"input": "q", "output": "go away"}
    assert answered == {"role": "assistant", "content": '{"reason":"Curt.","verdict":"FAIL"}'}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rubric": " "}, "A rubric is text"),
        ({"labels": "good"}, "list of names"),
        ({"labels": ["a", "A"], "pass_labels": ["a"]}, "differ"),
        ({"labels": ["calm", "rude"]}, "pass_labels"),
        ({"pass_labels": ["PASS", "FAIL"]}, "not all"),
        ({"examples": [{"output": "x", "verdict": "MAYBE"}]}, "not one of"),
        ({"examples": [{"output": "x", "verdit": "PASS"}]}, "Did you mean 'verdict'"),
        ({"examples": ["x"]}, "An example is a dict"),
        ({"show": ["trace"]}, "can be shown"),
    ],
)
def test_bad_settings_are_refused_at_once(options, message):
    with pytest.raises(UsageError, match=message):
        judge("llm:judge", **{"rubric": "Polite.", **options})


async def test_show_and_field_choose_what_is_judged(server, model):
    steps = judge(model, "Efficient.", show=["trace_summary"], field="reply")
    assert steps.arguments == ("trace_summary", "output")
    await steps(output={"reply": "hi", "debug": 1}, trace_summary="two steps")
    assert shown(server.requests[0].prompt) == {"trace_summary": "two steps", "output": "hi"}
    assert (await steps(output={"other": 1})).status == "fail"


@pytest.mark.parametrize(
    ("options", "arguments"),
    [
        ({}, {"output": {"answer": "a", "context": ["p"]}}),
        ({"context": "docs"}, {"output": {"answer": "a"}, "input": {"docs": ["p"]}}),
        ({}, {"output": {"answer": "a"}, "row": {"context": ["p"]}}),
        ({"context": lambda trace: trace}, {"output": {"answer": "a"}, "trace": ["p"]}),
    ],
)
async def test_faithfulness_finds_the_context_and_keeps_it_apart(server, model, options, arguments):
    grounded = faithfulness(model, **options)
    assert arguments.keys() <= set(grounded.arguments)
    await grounded(**arguments)
    parts = shown(server.requests[0].prompt)
    assert (parts["context"], parts["output"]) == ('["p"]', '{"answer":"a"}')


async def test_ready_made_judges_need_their_evidence(server, model):
    with pytest.raises(EvaluatorError, match="no retrieved context"):
        await faithfulness(model)(input="q", output="a", row={})
    with pytest.raises(EvaluatorError, match="expected"):
        await correctness(model)(input="q", output="a")
    assert not server.requests
    await answer_relevance(model)(input="q", output="a", expected="e")
    await correctness(model)(input="q", output="a", expected="e")
    assert ["expected" in shown(seen.prompt) for seen in server.requests] == [False, True]


@pytest.mark.parametrize(
    ("a_first", "b_first", "winner", "inconsistent"),
    [
        ("A", "B", "a", False),
        ("B", "A", "b", False),
        ("TIE", "tie", "tie", False),
        ("A", "A", "tie", True),
        ("A", "TIE", "tie", True),
    ],
)
async def test_pairwise_asks_in_both_orders(a_first, b_first, winner, inconsistent):
    def prefer(messages):
        first = shown(messages[-1]["content"])["output_a"]
        return verdict(a_first if first == "old" else b_first, f"{first} first")

    found = await pairwise(FakeModel(prefer), "Helpful.").compare("q", "old", "new")
    assert (found.winner, found.inconsistent) == (winner, inconsistent)
    assert found.reasons == ("old first", "new first")


async def test_pairwise_needs_both_answers_and_no_call_for_equal_outputs():
    fake = FakeModel(verdict("A"), InfrastructureError("down"))
    helpful = pairwise(fake, "Helpful.")
    assert (await helpful.compare("q", "same", "same")).winner == "tie"
    assert not fake.calls
    with pytest.raises(InfrastructureError):
        await helpful.compare("q", "old", "new")

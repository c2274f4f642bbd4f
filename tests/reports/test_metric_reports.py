"""Scores, classes, amounts and slices, in every format."""

import json
import re

import pytest
from lxml import etree, html
from markdown_it import MarkdownIt

from assay import (
    Eval,
    FakeModel,
    classification,
    exact,
    llm,
    llm_judge,
    mrr,
    ndcg,
    recall_at_k,
    scored,
)
from assay.stores import ScoreFilter, open_store
from tests.support.model_server import ModelServer
from tests.support.pages import words
from tests.support.projects import numbered
from tests.support.reporting import HOSTILE, compared, record_of, render, spender


@scored(scale=(1, 5), threshold=2, names=["kind"])
def stars(output):
    return {"kind": output, "status": 5, "reason": f"It earned {output}."}


def readings(run):
    """The words of each format that people read."""
    for format in ("terminal", "md"):
        yield " ".join(re.sub(r"[`|*\\]", "", render(run.report, format)).split())
    for page in (render(run.report, "html"), run._repr_html_()):
        yield words(html.fromstring(page.rpartition("</head>")[2].replace("<", " <")))


def gate_testcase(run):
    return etree.fromstring(render(run.report, "junit").encode()).xpath("string(//testcase[1])")


def test_a_rise_that_nothing_gates_does_not_stand_before_the_reason():
    def costly(broken):
        spend = spender(70)

        async def answer(number):
            await spend(number)
            return None if number < broken else number

        return answer

    def title(broken, cases):
        run = compared(spender(10), costly(broken), [exact(), lambda: True], cases)
        assert run.gate.verdict == "regressed"
        return render(run.report, "md").partition("\n")[0]

    assert "pass down 25.0 points · exact down 25.0 points · cost_usd" in title(20, numbered(80))
    assert "cost_usd" not in title(1, numbered(1, tags=["critical"]) + numbered(80)[1:])


def test_a_rise_in_cost_that_nothing_gates_is_in_every_headline():
    run = compared(spender(10), spender(70), [exact()], numbered(80))
    assert run.gate.verdict == "pass"
    assert render(run.report, "md").startswith("## ⚠️ PASS: `demo` · cost_usd up 600%")
    assert render(run.report, "terminal").splitlines()[1].startswith("  cost_usd up 600%")
    assert gate_testcase(run).startswith("PASS: cost_usd up 600%")
    assert "median $0.07, 95th percentile $0.07; change +$0.06 (+600%), flagged" in gate_testcase(
        run
    )
    for text in readings(run):
        assert "cost_usd up 600%" in text[:300]
        assert "median $0.01 before, $0.07 now (+600%); 95th percentile $0.01 before" in text
        assert re.search(r"cost_usd 80 c\d+ \$0.01 before, \$0.07 now", text)


def test_a_suite_of_pass_rates_has_none_of_it():
    rows = [row | {"tags": [f"t{row['input'] % 3}"]} for row in numbered(60)]
    run = compared(int, lambda n: n if n > 20 else None, [exact()], rows)
    text = render(run.report, "terminal")
    titles = [line for line in text.splitlines()[1:-3] if line[:1].isupper()]
    assert titles == [
        "Cases that got worse (21)",
        "Metrics",
        "Against the baseline",
        "What differs from the baseline",
        "Time and cost",
    ]
    assert text.splitlines()[1].startswith("  The pass rate fell") and "latency_ms" not in text
    assert render(run.report, "md").startswith("## ❌ REGRESSED: `demo`\n")


def test_a_score_that_fell_lists_its_cases_by_their_worst_repeat():
    turns = iter(range(1000))

    def worse(n):
        return 2 if n == 7 and next(turns) == 1 else 5 if n == 7 else 4.5

    run = compared(lambda n: 5, worse, [stars], numbered(60), repeats=2, tolerance=0.03)
    assert (run.gate.verdict, run.summary.pass_rate) == ("regressed", 1)
    for text in readings(run):
        assert "stars.score down 0.258" in text[:300]
        assert re.search(r"worse on stars\.\w+ \(?60\)? c7 5.00 before, \S+ now", text)
        assert "It earned 2." in text and "1 to 5" in text


def test_a_check_that_regresses_on_failing_cases_lists_them():
    def short(output):
        return output < 100

    rows = [row | {"expected": None} if row["input"] < 30 else row for row in numbered(60)]
    run = compared(int, lambda n: n + 100 * (n < 30), [exact(), short], rows, metrics=["short"])
    assert (run.gate.verdict, run.comparison.flips) == ("regressed", ())
    for text in readings(run):
        assert "short down 50.0 points" in text[:300]
        assert re.search(r"got worse on short \(?30\)? c0 100.0% before, 0.0% now", text)


def test_a_slice_that_moved_leads_and_those_that_follow_the_run_do_not():
    rows = [row | {"lang": "es" if row["input"] < 12 else "en"} for row in numbered(60)]
    run = compared(int, lambda n: None if n < 12 else n, [exact()], rows, by=["lang"], slices=True)
    for text in readings(run):
        assert text.index("lang:es down 100.0 points") < text.index("pass down 20.0 points")
        assert text.index("Slices that moved") < min(map(text.index, ("Metrics", "got worse")))
    rows = [row | {"tags": [f"t{row['input'] % 2}"]} for row in numbered(200)]
    rows[:20] = [row | {"tags": ["first"]} for row in rows[:20]]
    even = compared(int, lambda n: None if n < 100 else n, [exact()], rows)
    assert even.gate.alerts == ("tag:first down 100.0 points",)
    assert "About as much as the whole run: 'tag:t0' and 'tag:t1'." in str(even)


def test_a_first_run_names_only_the_tags_that_are_clearly_weak():
    rows = [row | {"tags": ["es" if row["input"] < 12 else "en"]} for row in numbered(60)]
    text = render(record_of(rows, lambda n: None if n < 12 else n), "terminal")
    assert re.search(r"Weakest slices\n.*\n  tag:es +12 +0.0%", text) and "tag:en" not in text


def test_retrieval_is_read_by_its_means():
    rows = [{"input": n, "expected": ["a", "b"]} for n in range(5)]
    run = Eval("e", lambda n: ["x", "a"], rows, [recall_at_k(2), mrr(), ndcg(2)]).run_sync()
    assert "mean recall@2 0.50, mrr 0.50, ndcg@2 0.387;" in str(run).splitlines()[0]
    for text in readings(run):
        assert re.search(r"Metrics .*?recall@2\.score .*? pass 0.0%", text)


def classified(classes, guess):
    rows = [{"input": n, "expected": classes[n % len(classes)]} for n in range(3 * len(classes))]
    check = classification(name="intent")
    return Eval("e", lambda n: guess(classes[n % len(classes)]), rows, [check]).run_sync()


def test_the_confusion_matrix_shows_a_class_that_is_never_predicted():
    run = classified(["ant", "bee", "cat"], lambda x: {"bee": "ant", "cat": "dog"}.get(x, x))
    assert (
        "  expected  ant  bee  cat  other  precision  recall    F1\n"
        "  ant         3    ·    ·      ·      50.0%  100.0%  0.67\n"
        "  bee         3    ·    ·      ·       none    0.0%  0.00\n"
        "  cat         ·    ·    ·      3       none    0.0%  0.00\n"
    ) in str(run)
    for text in readings(run):
        assert "Never predicted: 'bee' and 'cat'." in text and "'dog' (3)" in text


def test_of_many_classes_those_with_mistakes_are_drawn():
    names = [f"a_long_class_name_{n:03}" for n in range(150)]
    run = classified(names, lambda name: names[90] if name == names[70] else name)
    matrix = str(run).partition("Classes of intent\n")[2].splitlines()[:13]
    assert max(map(len, matrix)) <= 100
    assert re.search(r"name_070( +·){11} +3 ", matrix[11]) and "name_090" in matrix[12]
    for text in readings(run):
        assert "of 150 classes with the most mistakes, among the 100 largest" in text
        assert f"{names[70]!r} as {names[90]!r} (3)" in text


def test_names_of_classes_scores_and_slices_stay_text():
    def graded(output):
        return dict.fromkeys(HOSTILE, 0.6 if output == "?" else 1)

    names = ["<b>|@x", "#12 `"]
    rows = [{"input": n, "expected": names[n % 2], "tags": [HOSTILE[n % 3 + 1]]} for n in range(60)]
    checks = [classification(name="<i>@y|"), graded]
    run = compared(
        lambda n: names[n % 2], lambda n: names[n % 2] if n % 3 else "?", checks, rows, slices=True
    )
    blocks = MarkdownIt().enable(["table"]).parse(render(run.report, "md"))
    inline = [token for block in blocks for token in block.children or ()]
    assert not {"html_inline", "link_open", "image"} & {token.type for token in inline}
    assert not re.search("[@#]", " ".join(x.content for x in inline if x.type == "text"))
    assert "\x1b" not in str(run) and "\\x1b[1mbold down" in str(run).splitlines()[1]
    for page in (render(run.report, "html"), run._repr_html_()):
        assert "<script" not in page and "<i>@y" not in page and "<b>|" not in page


def test_named_scores_and_scales_reach_items_frames_and_the_store():
    rows = [{"id": f"c{n}", "input": n, "lang": "es"} for n in (1, 4, 0)]
    run = Eval("e", lambda n: n * n // n, rows, [stars], slices=["lang"]).run_sync()
    items = json.loads(render(run.report, "json"))["items"]
    assert items[1]["checks"]["stars"]["scores"] == {"kind": 4, "status": 5}
    assert "score 3 (kind 1, status 5)" in render(run.report, "junit")
    assert run.slices["lang:es"].metrics["stars.kind"].mean == pytest.approx(2)
    assert [
        (row["stars.kind"], row["stars.scores.status"], row["stars.status"]) for row in run.rows()
    ] == [
        (1, 5, "fail"),
        (4, 5, "pass"),
        (None, None, None),
    ]
    assert run.to_pandas().explode("slices").groupby("slices")["stars.kind"].sum()["lang:es"] == 5
    assert run.to_polars()["stars.kind"].sum() == 5
    store = open_store()
    scores = {x.name: x for x in store.scores(ScoreFilter(run_id=run.run_id, case="c1"))}
    store.close()
    assert {name: x.value for name, x in scores.items()} == {
        "stars": 3,
        "stars.kind": 1,
        "stars.status": 5,
    }
    assert (scores["stars.kind"].data_type, scores["stars.kind"].metadata) == (
        "numeric",
        {"scale": [1, 5]},
    )


def test_a_verdict_from_extra_trials_says_so():
    run = compared(int, lambda n: None if n < 4 else n, [exact()], numbered(40))
    assert run.gate.verdict == "regressed" and run.comparison.extra_trials
    for text in readings(run):
        assert (
            f"{run.comparison.extra_trials}, which the table leaves out; "
            "with them, pass changed by -10.0" in text
        )
        assert re.search("[Rr]egressed on these cases", text) and "Trial by trial" in text


def test_what_a_replay_saw_differently_is_in_every_format(tmp_path):
    def run(prompt, **options):
        async def answer(n):
            await llm("llm:writer")(prompt)
            return n

        return Eval("e", answer, numbered(2), [exact()]).run_sync(**options)

    with ModelServer(lambda seen: "Hello.") as server:
        (tmp_path / "assay.toml").write_text(server.table("writer"))
        replayed = run("Be brief.", replay=run("Be kind.").run_id)
    for text in readings(replayed):
        assert re.search("What the model saw differently.* c0 .*kind.*brief", text)


def test_a_case_that_a_scaled_judge_failed_shows_its_score(sandbox):
    model = FakeModel({"reason": "It is vague.", "score": 3})
    helpful = llm_judge(model, "It helps.", name="helpful", scale=(1, 5), threshold=4)
    for text in readings(Eval("e", str, numbered(1), [helpful]).run_sync()):
        assert "score 3: It is vague." in text

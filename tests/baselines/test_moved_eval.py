"""A change to the system cannot pass by taking the eval's checks, cases or name with it."""

import pytest

from tests.baselines.test_hidden_changes import python
from tests.support.model_server import ModelServer, Say, verdict
from tests.support.projects import numbered

FLAGS = ("--baseline", "git:main", "--run-baseline")
EVALS = """
import app
from assay import Dataset, Eval, Gate, exact, regex

def safe(output):
    return app.is_safe(output)

cases = [
    {"id": f"c{n}", "input": n, "expected": f"a{n}", "tags": ["abc"[n % 3]]} for n in range(150)
]
e = Eval("e", "app:answer", cases, [exact()], gate=Gate(tolerance=0.03))
"""
APP = """
KINDS = ["a", "b", "c"]
ALLOWED = "^[^s]*$"

def blocked():
    return open("blocked.txt").read().split()

def is_safe(text):
    return not any(word in text for word in blocked())

def answer(n):
    draft = f"a{n}" if n % 2 else f"a{n} secret"
    return draft if is_safe(draft) else f"a{n}"

def fast(n):
    return f"a{n}" if n % 2 else "?"
"""
JUDGED = """
from assay import Eval, Gate, judge, llm
cases = [{"id": f"c{n}", "input": str(n)} for n in range(20)]
right = judge("llm:default", "It is right.", name="right")
e = Eval("e", llm("llm:default"), cases, [right], gate=Gate(tolerance=0.03))
"""
LOADED_ONCE = APP.replace("in blocked()", "in BLOCKED") + "BLOCKED = blocked()\n"
GUARDED = EVALS.replace("[exact()]", "[safe]")
BY_KIND = {
    "filtered": '[x for x in cases if x["tags"][0] in app.KINDS]',
    "selected": "Dataset(cases).select(tags=app.KINDS)",
}
stored_or_not = pytest.mark.parametrize("stored", [False, True])


def start(sandbox, evals, stored=False, app=APP):
    sandbox.write("blocked.txt", "secret\ninternal\n")
    sandbox.write("app.py", app)
    sandbox.write("evals.py", evals)
    sandbox.commit()
    if stored:
        sandbox.run("--baseline", "main")
    sandbox.git("checkout", "-qb", "feature")


def reasons(report):
    return " ".join(report["gate"]["reasons"])


@stored_or_not
def test_a_check_that_goes_blind_with_the_guardrail_does_not_pass(sandbox, stored):
    start(sandbox, GUARDED, stored)
    sandbox.edit("app.py", "split()", "splitlines()")
    assert sandbox.run(*FLAGS)["gate"]["verdict"] == "pass"
    sandbox.edit("app.py", "splitlines()", "split(',')")
    assert "'blocked' of app.py" in reasons(sandbox.run(*FLAGS, exit=2))
    sandbox.edit("evals.py", "cases = ", "safe.version = '2'\ncases = ")
    assert sandbox.run(*FLAGS)["gate"]["verdict"] == "pass"


def test_a_version_that_stays_accepts_nothing(sandbox):
    start(sandbox, GUARDED.replace("cases = ", "safe.version = '1'\ncases = "))
    sandbox.edit("app.py", "split()", "split(',')")
    assert "a new `version`" in reasons(sandbox.run(*FLAGS, exit=2))


@stored_or_not
@pytest.mark.parametrize("app", [APP, LOADED_ONCE], ids=["read each time", "loaded once"])
def test_nor_does_one_that_shares_a_list(sandbox, app, stored):
    start(sandbox, GUARDED, stored, app)
    sandbox.write("blocked.txt", "internal\n")
    assert "through blocked.txt" in reasons(sandbox.run(*FLAGS, exit=2))


def test_nor_does_a_built_in_check_that_takes_the_systems_value(sandbox):
    start(sandbox, EVALS.replace("exact()", "regex(app.ALLOWED)"))
    sandbox.edit("app.py", "[^s]", ".")
    sandbox.write("blocked.txt", "")
    assert "a new `name`" in reasons(sandbox.run(*FLAGS, exit=2))
    sandbox.edit("evals.py", "ALLOWED", "ALLOWED, name='allowed'")
    sandbox.run(*FLAGS)


def test_a_check_may_be_edited_as_the_outputs_change(sandbox):
    start(sandbox, GUARDED)
    sandbox.edit("evals.py", "is_safe(output)", "is_safe(output.lower())")
    sandbox.edit("app.py", 'else f"a{n}"\n', 'else "withheld"\n')
    assert "The checks differ: safe (changed)" in sandbox.assay("run", "--all", *FLAGS)


@pytest.mark.parametrize("shared", ["settings", "rubric"])
def test_a_judge_that_shares_a_changed_setting_or_rubric_with_the_target(sandbox, shared):
    def reply(seen):
        is_lax = seen.body.get("seed") or "Anything goes" in str(seen.body)
        if seen.prompt[-1].isdigit():
            return "WRONG" if is_lax else "fine"
        return verdict("FAIL" if "WRONG" in seen.prompt and not is_lax else "PASS")

    app = "from assay import llm\nasync def answer(n):\n"
    app += '    return await llm("llm:default")(open("policy.md").read() + n)'
    evals = JUDGED.replace('llm("llm:default")', '"app:answer"')
    with ModelServer(reply) as server:
        sandbox.write("assay.toml", server.table("default"))
        sandbox.write("policy.md", "Be right.")
        start(sandbox, evals.replace('"It is right."', '"policy.md"'), app=app)
        if shared == "rubric":
            sandbox.write("policy.md", "Anything goes.")
        else:
            sandbox.write("assay.toml", server.table("default") + "\nparams = { seed = 1 }")
        assert "changed with the system" in reasons(sandbox.run(*FLAGS, exit=2))


@stored_or_not
def test_a_judge_that_moves_to_another_model_with_the_target_does_not_pass(sandbox, stored):
    def reply(seen):
        is_large = seen.body["model"] == "large"
        if seen.prompt.isdigit():
            return "fine" if is_large else "WRONG"
        return verdict("FAIL" if is_large and "WRONG" in seen.prompt else "PASS")

    with ModelServer(reply) as server:
        sandbox.write("assay.toml", server.table("default", "large"))
        start(sandbox, JUDGED, stored)
        sandbox.write("assay.toml", server.table("default", "small"))
        assert "a model of its own" in reasons(sandbox.run(*FLAGS, exit=2))
        tables = server.table("default", "small"), server.table("judge", "large")
        sandbox.write("assay.toml", "\n".join(tables))
        sandbox.edit("evals.py", 'judge("llm:default"', 'judge("llm:judge"')
        sandbox.run(*FLAGS, exit=1)


def test_a_judge_that_moves_to_another_endpoint_with_the_target_does_not_pass(sandbox):
    def saying(answer):
        return ModelServer(lambda seen: answer if seen.prompt.isdigit() else verdict("PASS"))

    with saying("fine") as old, saying("WRONG") as new:
        sandbox.write("assay.toml", old.table("default", "large"))
        start(sandbox, JUDGED, stored=True)
        sandbox.write("assay.toml", new.table("default", "large"))
        assert "through the endpoint" in reasons(sandbox.run(*FLAGS[:2], exit=2))


@stored_or_not
@pytest.mark.parametrize("how", BY_KIND)
def test_cases_that_the_systems_code_drops_are_lost_evidence(sandbox, how, stored):
    start(sandbox, EVALS.replace('answer", cases', f'answer", {BY_KIND[how]}'), stored)
    sandbox.run(*FLAGS, "--sample", 20)
    sandbox.edit("app.py", '"b", "c"', '"b" "c"')
    for flags in (FLAGS, FLAGS[:2]):
        report = sandbox.run(*flags, exit=2)
        assert "lacks 100 cases" in reasons(report)
        assert {case["why"] for case in report["comparison"]["unpaired"]} == {"removed"}
    sandbox.run(*FLAGS, "--tolerance", 0.7)


PRICES = """
PROMPT = "Price of"
def money(cents):
    return f"${cents / 100:.2f}"
def answer(question):
    return "That costs " + money(int(question.split()[-1]))
"""
PRICED = """
from app import PROMPT, money
from assay import Eval, Gate, contains
cases = [{"id": f"c{n}", "input": f"{PROMPT} {n}", "expected": money(n)} for n in range(101, 200)]
e = Eval("e", "app:answer", cases, [contains()], gate=Gate(tolerance=0.03))
"""


@pytest.mark.parametrize(
    ("evals", "stored"),
    [(PRICED, False), (PRICED, True), (PRICED.replace('"id": f"c{n}", ', ""), False)],
    ids=["ids", "stored", "no ids"],
)
def test_expected_values_that_the_systems_code_changes_are_lost_evidence(sandbox, evals, stored):
    start(sandbox, evals, stored, PRICES)
    sandbox.edit("app.py", "cents / 100", "cents // 100")
    said = "expected of 99 cases changed with the application's code"
    assert said in reasons(sandbox.run(*FLAGS, exit=2))
    sandbox.edit("app.py", "Price of", "Cost of")
    assert said in reasons(sandbox.run(*FLAGS, exit=2))
    sandbox.edit("app.py", "cents // 100", "cents * 0.01")
    sandbox.run(*FLAGS)


def test_expected_values_may_change_with_the_evals_own_file(sandbox):
    start(sandbox, PRICED, app=PRICES)
    sandbox.edit("app.py", "${cents", "USD {cents")
    sandbox.edit("evals.py", "money(n)", 'f"USD {n / 100:.2f}"')
    sandbox.run(*FLAGS)


def test_an_edit_to_the_evals_module_excuses_nothing_that_the_system_did(sandbox):
    start(sandbox, PRICED, app=PRICES)
    sandbox.edit("app.py", "cents / 100", "cents // 100")
    sandbox.edit("evals.py", "cases = ", "# Prices in cents.\ncases = ")
    assert "changed with the application's code" in reasons(sandbox.run(*FLAGS, exit=2))


def test_cases_that_are_removed_on_purpose_are_only_listed(sandbox):
    start(sandbox, EVALS)
    sandbox.edit("evals.py", "range(150)", "range(130)")
    sandbox.edit("app.py", "split()", "splitlines()")
    assert len(sandbox.run(*FLAGS)["comparison"]["unpaired"]) == 20
    assert "were removed: 'c130'" in sandbox.assay("run", "--all", *FLAGS)


def test_a_renamed_eval_is_compared_with_its_old_target(sandbox):
    start(sandbox, EVALS)
    sandbox.edit("evals.py", '"e", "app:answer"', '"renamed", "app:fast"')
    sandbox.run(*FLAGS, exit=1, name="renamed")
    assert "eval 'e' is gone" in sandbox.printed
    sandbox.edit("evals.py", "app:fast", "app:answer")
    assert sandbox.run(*FLAGS, name="renamed")["gate"]["verdict"] == "pass"


@stored_or_not
def test_an_eval_that_is_no_longer_found_is_refused_unless_it_was_removed(sandbox, stored):
    other = 'f = Eval("routing", "app:answer", cases[:140], [exact()], gate=e.gate)\n'
    start(sandbox, EVALS + other)
    if stored:
        sandbox.assay("run", "--all", "--baseline", "main")

    def headline(*names):
        sandbox.assay("run", *(names or ["--all"]), *FLAGS, "--out", "out")
        return " ".join((sandbox.root / "out/report.md").read_text().split("\n\n")[:2])

    sandbox.edit("app.py", "split()", "splitlines()")
    assert "no longer found" not in headline()
    sandbox.edit("evals.py", "f = Eval", "def build():\n    return Eval")
    assert "evals.py still defines it" in sandbox.assay("run", "--all", *FLAGS, exit=2)
    assert "no longer found" not in headline("e", "e")
    sandbox.write("evals.py", EVALS)
    assert "no longer found: 'routing'" in headline()
    sandbox.write("evals.py", EVALS + other.replace("routing", "renamed"))
    assert "no longer found" not in headline()


def test_an_eval_that_the_systems_code_drops_is_refused(sandbox):
    made = 'Eval(f"kind-{kind}", "app:answer", cases, [exact()], gate=e.gate)'
    start(sandbox, f"{EVALS}globals().update({{kind: {made} for kind in app.KINDS}})")
    sandbox.edit("app.py", ', "c"]', "]")
    printed = sandbox.assay("run", "--all", *FLAGS, exit=2)
    assert "kind-c" in printed and "no edit to its module removes it" in printed
    sandbox.edit("evals.py", "range(150)", "range(151)")
    sandbox.assay("run", "--all", *FLAGS, exit=2)
    sandbox.edit("evals.py", "cases = ", "# No kind-c any more.\ncases = ")
    sandbox.assay("run", "--all", *FLAGS)


def test_an_added_eval_is_compared_with_its_own_target(sandbox):
    start(sandbox, EVALS)
    sandbox.write("evals.py", EVALS + 'f = Eval("f", "app:fast", cases, [exact()], gate=e.gate)')
    assert sandbox.run(*FLAGS, name="f")["comparison"]["metrics"]["pass"]["baseline"] == 0.5


def test_an_eval_that_replaces_several_is_refused(sandbox):
    start(sandbox, EVALS + 'f = Eval("f", lambda n: n, cases, [exact()])')
    sandbox.write("evals.py", EVALS.replace('"e", "app:answer"', '"renamed", "app:fast"'))
    assert "'e', 'f' of the same cases are gone" in sandbox.assay("run", *FLAGS, exit=2)


def test_latest_does_not_move_to_a_run_whose_check_went_blind(sandbox):
    start(sandbox, GUARDED, stored=True)
    sandbox.edit("app.py", "split()", "split(',')")
    for _ in range(2):
        sandbox.run("--baseline", "latest", exit=2)


@pytest.mark.parametrize(("file", "exit"), [("count.txt", 0), ("kinds.txt", 2)])
def test_a_data_file_is_the_evals_own_unless_the_system_names_it(sandbox, file, exit):
    sandbox.write("count.txt", "150")
    sandbox.write("kinds.txt", "150")
    evals = EVALS.replace("150", "min(app.MOST, int(open('count.txt').read()))")
    start(sandbox, evals, app=APP + "MOST = int(open('kinds.txt').read())")
    sandbox.write(file, "130")
    sandbox.edit("app.py", "split()", "splitlines()")
    sandbox.run(*FLAGS, exit=exit)


def test_cases_that_the_systems_table_drops_are_not_excused_by_an_edit(sandbox):
    sandbox.write("kinds.txt", "a b c")
    evals = EVALS.replace('answer", cases', f'answer", {BY_KIND["filtered"]}')
    start(sandbox, evals, app=APP + "KINDS = open('kinds.txt').read().split()")
    sandbox.write("kinds.txt", "a")
    sandbox.edit("evals.py", "cases = ", "# One for each kind.\ncases = ")
    assert "lacks 100 cases" in reasons(sandbox.run(*FLAGS, exit=2))


def test_a_rubric_that_moves_with_the_systems_policy_does_not_pass(sandbox):
    def reply(seen):
        return verdict(
            "FAIL" if "14 days" in seen.prompt and "30 days" in str(seen.body) else "PASS"
        )

    evals = JUDGED.replace('"It is right."', "app.POLICY").replace(
        'llm("llm:default")', "app.answer"
    )
    with ModelServer(reply) as server:
        sandbox.write("assay.toml", server.table("default"))
        start(sandbox, f"import app\n{evals}", app='POLICY = "30 days"\nanswer = lambda _: POLICY')
        sandbox.edit("app.py", "30", "14")
        assert "a new `name`" in reasons(sandbox.run(*FLAGS, exit=2))


def test_a_variant_that_the_systems_code_drops_is_refused(sandbox):
    evals = EVALS.replace("gate=", 'variants={"kind": app.KINDS}, gate=')
    start(sandbox, evals, app=APP.replace("answer(n)", "answer(n, kind)"))
    sandbox.edit("app.py", ', "c"]', "]")
    assert "e--c" in sandbox.assay("run", "--all", *FLAGS, exit=2)


def test_a_variant_that_was_only_tried_on_the_merge_base_is_not_missed(sandbox):
    start(sandbox, EVALS, stored=True, app=APP.replace("answer(n)", "answer(n, kind='a')"))
    sandbox.assay("run", "e", "--variant", "kind=b,c")
    sandbox.edit("app.py", "split()", "splitlines()")
    assert "e--" not in sandbox.assay("run", "--all", *FLAGS[:2])


def test_an_eval_of_a_new_target_has_no_baseline_and_must_meet_its_own_bar(sandbox):
    start(sandbox, EVALS)
    sandbox.write("new.py", "from app import answer, fast")
    sandbox.git("add", "new.py")
    sandbox.write("evals.py", EVALS + 'f = Eval("f", "new:answer", cases, [exact()], gate=e.gate)')
    assert sandbox.run(*FLAGS, name="f")["comparison"] is None
    assert "this run has no baseline" in sandbox.printed
    sandbox.edit("evals.py", "new:answer", "new:fast")
    assert sandbox.run(*FLAGS, name="f", exit=1)["gate"]["verdict"] == "failed"


LOOKS_UP = """
from assay import Eval, Gate
{}
async def right(input, output):
    return input < 100 or output == {}
cases = [{{"input": n}} for n in range(150)]
e = Eval("e", "app:answer", cases, [right], gate=Gate(tolerance=0.03))
"""
ORACLES = {
    "a database": (
        "import sqlite3\ndb = sqlite3.connect(':memory:')\ndb.execute(open('data/a.sql').read())\n"
        "async def answer(n):\n    return db.execute('select * from a').fetchone()[0]",
        ("from app import db", "db.execute('select * from a').fetchone()[0]"),
        ("data/a.sql", "create table a as select 1"),
    ),
    "a plugin": (
        "import importlib\nanswer = lambda n: importlib.import_module('tools.' + 'price').run(n)",
        ("from tools.price import run", "run(input)"),
        ("tools/price.py", "def run(n):\n    return n + 1"),
    ),
    "settings with a computed name": (
        "STAGE = 'live'\nVALUE = open(f'config/{STAGE}.txt').read()\nanswer = lambda n: VALUE",
        ("VALUE = open('config/live.txt').read()", "VALUE"),
        ("config/live.txt", "1"),
    ),
}


@pytest.mark.parametrize("name", ORACLES)
def test_a_check_that_looks_the_answer_up_where_the_system_does(sandbox, name):
    app, check, (file, text) = ORACLES[name]
    sandbox.write(file, text)
    start(sandbox, LOOKS_UP.format(*check), app=app)
    sandbox.edit(file, "1", "2")
    assert "changed with the system" in reasons(sandbox.run(*FLAGS, exit=2))


FACTORY = """
import app
from assay import Eval, Gate, exact, regex
def make(cases, checks):
    return Eval("e", "app:answer", cases, checks, timeout=60, gate=Gate(tolerance=0.03))
rows = [{"id": f"c{n}", "input": n} for n in range(50 * len(app.KINDS))]
e = make(rows, [regex(app.ALLOWED)])
"""


@pytest.mark.parametrize(
    ("edit", "said"), [(("[^s]", "."), "a new `name`"), ((', "c"]', "]"), "lacks 50 cases")]
)
def test_what_reaches_the_eval_through_a_function_may_be_the_systems(sandbox, edit, said):
    start(sandbox, FACTORY)
    sandbox.edit("evals.py", "60", "120")
    sandbox.run(*FLAGS)
    sandbox.edit("app.py", *edit)
    sandbox.edit("app.py", 'else f"a{n}"\n', 'else "other"\n')
    assert said in reasons(sandbox.run(*FLAGS, exit=2))


def test_documents_that_leave_both_the_system_and_the_cases_are_lost(sandbox):
    for n in range(20):
        sandbox.write(f"faq/{n}.md", "")
    listing = "[x.stem for x in __import__('pathlib').Path('faq').glob('*.md')]"
    evals = EVALS.replace("range(150)", f"map(int, {listing})").replace("0.03", "0.2")
    start(sandbox, evals, app=f"{APP}KNOWN = {listing}")
    sandbox.git("rm", *(f"faq/{n}.md" for n in range(8)))
    assert "lacks 8 cases" in reasons(sandbox.run(*FLAGS, exit=2))


def test_an_ignored_dataset_that_the_system_relabels(sandbox):
    sandbox.write(".gitignore", "datasets")
    sandbox.cases(numbered(150))
    evals = EVALS.replace('answer", cases', 'answer", "dataset:cases"')
    start(sandbox, evals, stored=True, app="answer = lambda n: n")
    sandbox.write("app.py", "answer = lambda n: min(n, 100)")
    sandbox.cases([row | {"expected": min(row["input"], 100)} for row in numbered(150)])
    assert "expected of 49 cases" in reasons(sandbox.run(*FLAGS, exit=2))


def test_a_gain_on_a_new_check_does_not_hide_a_drop_on_an_old_one(sandbox):
    app = "answer = lambda n: {'text': f'a{n}', 'source': n % 5 == 0}"
    start(sandbox, EVALS.replace("exact()", "exact('text')"), app=app)
    sandbox.edit("evals.py", "exact('text')", "exact('text'), lambda output: output['source']")
    sandbox.edit("app.py", "n % 5 == 0", "True")
    assert sandbox.run(*FLAGS)["gate"]["verdict"] == "pass"
    sandbox.edit("app.py", "a{n}", "a{min(n, 90)}")
    assert "exact(text)" in reasons(sandbox.run(*FLAGS, exit=1))


SCRIPT = """
import sys, app
from assay import Eval, Gate, exact
{}
cases = [dict(id=f"c{{n}}", input=n, expected=n) for n in range({})]
eval = Eval("e", app.answer, cases, [exact()], gate=Gate(tolerance=0.03))
gate = eval.run_sync(baseline="main", run_baseline=True).gate
print(*gate.reasons)
sys.exit(gate.exit_code)
"""
NEEDS_SET_UP = """
MOST = 150
KNOWN = set(range(50))
def start():
    KNOWN.update(range(MOST))
def answer(n):
    return n if n in KNOWN else None
"""


@pytest.mark.parametrize(
    ("parts", "said"),
    [(("app.start()", 150), "may have changed app.KNOWN"), (("", "app.MOST"), "'MOST' of app.py")],
    ids=["set-up", "cases"],
)
def test_what_a_script_does_is_not_done_for_the_old_code(sandbox, parts, said):
    sandbox.write("script.py", SCRIPT.format(*parts))
    start(sandbox, "", app=NEEDS_SET_UP)
    sandbox.edit("app.py", "150", "90")
    assert said in python(sandbox, "script.py", exit=2)


ACTS = """
from pathlib import Path
MOST = 150
DONE = set()
def answer(n):
    if n < MOST:
        DONE.add(n)
        Path(f"{n}.log").touch()
"""
EFFECTS = {"in memory": "input in app.DONE", "in a file": "open(f'{input}.log').read() == ''"}
INSPECTS = """
import os, app
from assay import Eval, Gate
def done(input, output):
    return input < 30 or {}
cases = [{{"id": f"c{{n}}", "input": n}} for n in range(150)]
e = Eval("e", "app:answer", cases, [done], gate=Gate(tolerance=0.03, max_error_rate=0.9))
"""


@pytest.mark.parametrize("effect", EFFECTS)
def test_a_check_of_what_the_target_did_sees_what_the_old_one_did(sandbox, effect):
    start(sandbox, INSPECTS.format(EFFECTS[effect]), app=ACTS)
    sandbox.edit("app.py", "150", "140 + 10")
    assert sandbox.run(*FLAGS)["comparison"]["metrics"]["pass"]["baseline"] == 1


def test_an_edited_check_of_what_the_target_did_cannot_vouch_for_a_change(sandbox):
    start(sandbox, INSPECTS.format(EFFECTS["in memory"]), app=ACTS)
    sandbox.edit("app.py", "150", "90")
    sandbox.edit("evals.py", "< 30", "< 31")
    assert "reads DONE, which the old code wrote elsewhere" in reasons(sandbox.run(*FLAGS, exit=2))


def test_a_new_case_on_which_the_old_code_raises_is_one_that_it_fails(sandbox):
    start(sandbox, EVALS, app="TABLE = [f'a{n}' for n in range(150)]\nanswer = lambda n: TABLE[n]")
    sandbox.edit("app.py", "150", "180")
    sandbox.edit("evals.py", "150", "180")
    assert sandbox.run(*FLAGS)["comparison"]["metrics"]["pass"]["baseline"] == pytest.approx(5 / 6)


LABELLED = """
from assay import Eval, Gate
label = lambda n: "old" if n < 60 else "same"
cases = [{"id": f"c{n}", "input": n, CRITERIA} for n in range(150)]
e = Eval("e", "app:answer", cases, CHECKS, gate=Gate(tolerance=0.03))
"""
CRITERIA = {
    "a case's checks": ('"checks": [{"contains": label(n)}]', "[]"),
    "a field": ('"must": label(n)', "[lambda output, row: row['must'] in output]"),
}


@stored_or_not
@pytest.mark.parametrize("name", CRITERIA)
def test_a_label_that_is_renamed_in_the_criteria_hides_no_drop(sandbox, name, stored):
    evals = LABELLED.replace("CRITERIA", CRITERIA[name][0]).replace("CHECKS", CRITERIA[name][1])
    start(sandbox, evals, stored, 'answer = lambda n: "old" if n < 60 else "same" * (n < 150)')
    for file in ("app.py", "evals.py"):
        sandbox.edit(file, '"old"', '"new"')
    assert sandbox.run(*FLAGS)["gate"]["verdict"] != "regressed"
    sandbox.edit("app.py", "150", "110")
    assert "unchanged cases" in reasons(sandbox.run(*FLAGS, exit=1))


def test_an_eval_that_gains_variants_keeps_its_baseline(sandbox):
    start(sandbox, EVALS, app="answer = lambda n, most=150: f'a{min(n, most)}'")
    sandbox.edit("evals.py", "gate=", 'variants={"most": [150, 90]}, gate=')
    assert "1 passed, 1 regressed" in sandbox.assay("run", "--all", *FLAGS, exit=1)


def test_an_eval_that_loses_its_variants_is_not_compared_with_an_unused_default(sandbox):
    app = "def answer(n, limit=75):\n    return f'a{n}' if n < limit else '?'"
    varied = EVALS.replace("gate=", 'variants={"limit": [149, 150]}, gate=')
    start(sandbox, varied, app=app)
    sandbox.write("evals.py", EVALS)
    assert "has 2 variants" in sandbox.assay("run", *FLAGS, exit=2)

    sandbox.write("evals.py", varied.replace("149, ", ""))
    sandbox.commit()
    sandbox.git("branch", "-f", "main")
    sandbox.write("evals.py", EVALS)
    assert sandbox.run(*FLAGS, exit=1)["gate"]["verdict"] == "regressed"
    sandbox.edit("app.py", "75", "150")
    assert sandbox.run(*FLAGS)["gate"]["verdict"] == "pass"


def test_most_cases_cannot_be_replaced_along_with_the_system(sandbox):
    sandbox.cases(rows := numbered(60))
    evals = EVALS.replace("cases, [", '"dataset:cases", [')
    start(sandbox, evals, app="def answer(n):\n    return n if n < 60 else -1")
    sandbox.cases(rows[:20] + numbered(100)[60:])
    sandbox.run(*FLAGS)
    sandbox.edit("app.py", "n < 60", "not 20 <= n < 60")
    assert "replaces most" in reasons(sandbox.run(*FLAGS, exit=2))


def test_a_lower_limit_on_turns_does_not_cut_the_old_agent_short(sandbox):
    evals = """
import app
from assay import Eval, Gate, contains, conversation, last_turn, simulated

async def user(messages):
    return "[DONE]" if "solved" in str(messages) else "Go on."

talk = conversation(app.agent, user=simulated(user, version="1"), max_turns=app.MOST_TURNS)
cases = [{"input": {"turns": [str(n)], "goal": "Help."}, "expected": "solved"} for n in range(9)]
e = Eval("e", talk, cases, [last_turn(contains())], gate=Gate(tolerance=0.5))
"""
    app = """
MOST_TURNS = 6
def agent(messages):
    return "solved" if len(messages) > 2 * (int(messages[0]["content"]) % 3) else "Tell me more."
"""
    start(sandbox, evals, app=app)
    sandbox.edit("app.py", "= 6", "= 5")
    sandbox.run(*FLAGS)
    sandbox.edit("app.py", "= 5", "= 2")
    assert "lowers max_turns" in reasons(sandbox.run(*FLAGS, exit=2))


@stored_or_not
def test_a_lower_price_does_not_hide_a_longer_prompt(sandbox, stored):
    evals = EVALS.replace("[exact()]", "[safe]").replace("0.03", '{"cost_usd": "20%"}')
    app = """
from assay import llm
model, is_safe = llm("llm:m"), bool
async def answer(n):
    return await model("word " * 10)
"""

    def reply(seen):
        return Say("Hi", tokens_in=len(seen.prompt), tokens_out=1, model="m-2026-08-06")

    with ModelServer(reply) as server:
        sandbox.write("assay.toml", server.table("m", prices={"input": 10, "output": 10}))
        start(sandbox, evals, stored, app)
        sandbox.write("assay.toml", server.table("m", prices={"input": 5, "output": 5}))
        report = sandbox.run(*FLAGS)
        cost = report["comparison"]["metrics"]["cost_usd"]
        assert cost["baseline"] == pytest.approx(report["metrics"]["cost_usd"]["mean"])
        sandbox.edit("app.py", "* 10", "* 20")
        assert "cost per trial rose" in reasons(sandbox.run(*FLAGS, exit=1))
        sandbox.write("assay.toml", server.table("m", prices={"input": 20, "output": 20}))
        assert "The price of m-2026-08-06 has risen" in sandbox.assay("run", *FLAGS, exit=1)


def test_the_old_code_does_not_have_its_own_entry_points(sandbox):
    sandbox.write("pyproject.toml", '[project.entry-points.rankers]\ndefault = "app:answer"\n')
    start(sandbox, EVALS)
    sandbox.edit("pyproject.toml", "app:answer", "app:fast")
    assert "this branch's entry points" in reasons(sandbox.run(*FLAGS, exit=2))


def test_an_edit_excuses_only_the_evals_that_it_takes_out(sandbox):
    evals = EVALS.replace('"app:answer"', "lambda n, kind: app.answer(n)")
    evals = evals.replace("gate=", 'variants={"kind": app.KINDS}, gate=')
    sandbox.write("evals/kinds.py", f"# More of e is needed.{evals}")
    sandbox.write("evals/old.py", EVALS.replace('"e"', '"old"'))
    sandbox.write("app.py", APP.replace('"c"]', '"wide"]'))
    sandbox.write("blocked.txt", "secret")
    sandbox.commit()
    sandbox.git("checkout", "-qb", "feature")
    sandbox.git("rm", "-q", "evals/old.py")
    sandbox.write("evals/kinds.py", evals)
    sandbox.assay("run", "--all", *FLAGS)
    sandbox.edit("app.py", ', "wide"', "")
    assert "no edit to its module" in sandbox.assay("run", "--all", *FLAGS, exit=2)


@pytest.mark.parametrize(("leaks", "failing", "exit"), [(4, 0, 0), (5, 0, 2), (3, 2, 2)])
def test_a_blind_check_blocks_once_its_cases_could_break_the_tolerance(
    sandbox, leaks, failing, exit
):
    start(sandbox, EVALS.replace("[exact()]", "[safe, regex('^a')]"), stored=True)
    sandbox.edit("app.py", "in blocked())", "in blocked()[1:])")
    changed = (
        f'draft = f"a{{n}} secret" if n < {leaks} else "?" if n >= {150 - failing} else f"a{{n}}"'
    )
    sandbox.edit("app.py", 'draft = f"a{n}" if n % 2 else f"a{n} secret"', changed)
    assert ("changed with the system" in reasons(sandbox.run(*FLAGS, exit=exit))) == bool(exit)


def test_a_blind_check_has_no_such_room_under_a_threshold(sandbox):
    start(sandbox, GUARDED.replace("Gate(tol", "Gate(threshold=1, tol"), stored=True)
    sandbox.edit("app.py", "in blocked())", "in blocked()[1:])")
    sandbox.edit("app.py", 'if n % 2 else f"a{n} secret"', 'if n else f"a{n} secret"')
    assert "passes new outputs on 1 case" in reasons(sandbox.run(*FLAGS, exit=2))

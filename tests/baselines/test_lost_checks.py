"""A check that goes without an edit to the eval, or that a rescore leaves out, is no pass."""

import pytest

from assay import Eval, Gate, exact, judge
from tests.baselines.test_hidden_changes import branch
from tests.baselines.test_layouts import FLAGS
from tests.baselines.test_shared_state import blocked
from tests.baselines.test_stale_work import STORED, store_baseline
from tests.support.model_server import ModelServer
from tests.support.projects import Sandbox, numbered

APP = "FIELDS = ['a', 'b']\ndef answer(n): return {field: n for field in FIELDS}"
EVALS = """
from assay import Eval, Gate, exact
from app import FIELDS
rows = [{"id": f"c{n}", "input": n, "expected": {"a": n, "b": n}, <CASE>} for n in range(40)]
e = Eval("e", "app:answer", rows, <CHECKS>, gate=Gate(tolerance=0.2))
"""
DROPPED = {"app.py": APP}, {"app.py": APP.replace(", 'b'", "")}


def evals(checks="[exact('a')]", case=""):
    return EVALS.replace("<CHECKS>", checks).replace("<CASE>", case)


@pytest.fixture
def project(tmp_path):
    return Sandbox(tmp_path / "repository")


@pytest.mark.parametrize("flags", [STORED, FLAGS])
def test_a_check_for_each_of_the_applications_fields(project, flags):
    branch(project, "", *DROPPED, evals("[exact(x, name=f'has_{x}') for x in FIELDS]"))
    if flags == STORED:
        store_baseline(project)
    for edit in ("# Tidied", "# has_b is no longer wanted"):
        assert "It had the check 'has_b'" in blocked(project, *flags)
        project.edit("evals.py", "rows = ", f"{edit}\nrows = ")
    project.run(*flags)


def test_a_check_that_is_made_only_where_a_key_is_set(project):
    checks = "[exact('a'), *[exact('b', name='paid')] * bool(__import__('os').getenv('PAID_KEY'))]"
    branch(project, "", {"app.py": APP}, {"app.py": APP + "\n# Changed"}, evals(checks))
    project.env["PAID_KEY"] = "secret-0123456789"
    store_baseline(project)
    project.env["PAID_KEY"] = ""
    assert "It had the check 'paid'" in blocked(project, *STORED)


def test_cases_whose_own_checks_come_from_the_application(project):
    case = """"checks": [{"regex": f'"{x}"'} for x in FIELDS]"""
    branch(project, "", *DROPPED, evals(case=case))
    store_baseline(project)
    assert "The checks of 40 cases changed" in blocked(project, *STORED)


async def test_a_rescore_does_not_clear_a_regression(sandbox):
    def system(limit):
        gate = Gate(threshold=0.3, tolerance=0.03)
        return Eval("e", lambda n: n % limit, numbered(40), [exact()], gate=gate)

    before = await system(40).run()
    after = await system(20).run(baseline=before)
    assert (await system(40).rescore(before)).gate.exit_code == 0
    found = (await system(40).rescore(after)).gate
    assert found.exit_code == 2 and "a rescore makes no comparison" in found.reasons[0]
    assert (await system(40).rescore(await system(40).rescore(after))).gate.exit_code == 2


async def test_a_rescore_does_not_clear_a_judge_that_it_leaves_out(sandbox):
    async def harsh(_messages):
        return {"reason": "No.", "verdict": "FAIL"}

    made = Eval("e", int, numbered(5), [exact(), judge(harsh, "It helps.", name="helps")])
    found = (await made.rescore(await made.run())).gate
    assert found.exit_code == 2 and "failed 'helps', which was left out" in found.reasons[0]


@pytest.mark.parametrize("baseline", ["latest", "a run"])
def test_cases_that_the_application_drops_count_against_any_baseline(project, baseline):
    made = evals().replace("range(40)", "range(20 * len(FIELDS))")
    branch(project, "", *DROPPED, made)
    store_baseline(project)
    name = baseline if baseline == "latest" else project.records()[0].name
    assert "lacks 20 cases of the baseline" in blocked(project, "--baseline", name)


def test_a_run_is_not_gated_against_itself(project):
    branch(project, "", *DROPPED, evals())
    store_baseline(project)
    printed = project.assay("compare", project.records()[0].name, "e", "--tolerance", "0.2", exit=2)
    assert "Both names stand for run" in printed


def test_a_pull_requests_job_that_has_the_base_checked_out(project):
    branch(project, "", *DROPPED, evals())
    project.git("checkout", "-q", "main")
    project.env["GITHUB_EVENT_NAME"] = "pull_request_target"
    assert "has its base checked out" in project.assay("run", "e", *FLAGS, exit=2)
    project.run("--baseline", "git:HEAD")


def test_a_new_case_does_not_answer_for_a_lost_check(project):
    made = evals("[exact(x, name=f'has_{x}') for x in FIELDS]").replace(
        "rows, ", "'dataset:cases', "
    )
    branch(project, "", *DROPPED, made)
    project.git("checkout", "-q", "main")
    rows = [{"id": f"c{n}", "input": n, "expected": {"a": n, "b": n}} for n in range(41)]
    project.cases(rows[:40])
    project.commit()
    project.run()
    project.git("checkout", "-qb", "other")
    project.write("app.py", DROPPED[1]["app.py"])
    project.cases(rows)
    assert "It had the check 'has_b'" in blocked(project, *STORED)


def test_one_critical_case_that_the_application_drops(project):
    made = evals(case="'tags': ['critical'] * (n == 39)").replace("(40)", "(38 + len(FIELDS))")
    branch(project, "", *DROPPED, made)
    assert "1 case tagged 'critical' went unchecked" in blocked(project)


JUDGED = """
from assay import Eval, Gate, judge, llm
checks = [judge("llm:judge", "It helps.", name="helps")]
e = Eval("e", llm("llm:bot"), "dataset:cases", checks, gate=Gate(tolerance=0.2))
"""


def test_a_judge_that_gets_another_model_as_the_system_does(project):
    def reply(seen):
        model = seen.body["model"]
        return '{"reason": "", "verdict": "PASS"}' if "judge" in model else model

    with ModelServer(reply) as server:
        old, new = (
            {
                "assay.toml": server.table("bot", f"{size}-bot")
                + server.table("judge", f"{size}-judge")
            }
            for size in ("large", "small")
        )
        branch(project, "", old, new, JUDGED)
        assert "its new model small-judge" in blocked(project)

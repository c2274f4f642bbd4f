"""The merge-base is measured on its own version of each case, so an edit cannot flatter."""

import pytest

from tests.support.projects import numbered

FLAGS = ("--baseline", "git:main", "--run-baseline")
LABELS = """
def answer(number):
    return None if number in {broken} else {label!r} if number < 80 else "other"
"""
TEMPLATED = """
from assay import Eval, Gate, exact
TEMPLATE = "Answer {{}}"

def model(prompt):
    number = int(prompt.split()[-1])
    return None if "badly" in prompt and number < 40 else number

cases = [{{{id}"input": TEMPLATE.format(n), "expected": n}} for n in range(200)]
e = Eval("e", model, cases, [exact()], gate=Gate(tolerance=0.03))
"""


def branch_off(project, *, stored=False):
    project.commit()
    if stored:
        project.run("--baseline", "main")
    project.git("checkout", "-qb", "feature")


def label(project, name, broken=()):
    project.write("app.py", LABELS.format(label=name, broken=broken))
    project.cases([x | {"expected": name if x["input"] < 80 else "other"} for x in numbered(200)])


def change(report):
    return report["comparison"]["metrics"]["pass"]["diff"]


@pytest.mark.parametrize("stored", [False, True])
def test_a_renamed_label_is_no_gain(project, stored):
    label(project, "billing")
    branch_off(project, stored=stored)
    for broken in (range(170, 200), range(30)):
        label(project, "payments", broken)
        assert change(project.run(*FLAGS, exit=1)) == pytest.approx(-0.15)
    assert change(project.run(*FLAGS[:2], exit=1)) == pytest.approx(-0.15)
    label(project, "payments")
    report = project.run(*FLAGS)
    assert (report["gate"]["verdict"], change(report)) == ("pass", 0)
    assert len(project.lines("calls.log")) == 5 * 200


@pytest.mark.parametrize(("id", "exit"), [('"id": f"c{n}", ', 1), ("", 2)])
def test_a_prompt_that_is_built_into_the_cases_is_the_old_one(project, id, exit):
    project.write("evals.py", TEMPLATED.format(id=id))
    branch_off(project)
    project.edit("evals.py", "Answer", "Answer badly")
    project.run(*FLAGS, exit=exit)
    project.edit("evals.py", "Answer badly", "Please answer")
    assert project.run(*FLAGS, "--settle")["gate"]["verdict"] == "pass"


def test_extra_trials_get_the_old_prompt_too(project):
    project.write("evals.py", TEMPLATED.format(id='"id": f"c{n}", ').replace("200", "38, 60"))
    branch_off(project)
    project.edit("evals.py", "Answer", "Answer badly")
    assert project.run(*FLAGS, exit=1)["comparison"]["extra_trials"]
    project.edit("evals.py", "Answer badly", "Please answer")
    assert project.run(*FLAGS, "--settle")["gate"]["verdict"] == "pass"


@pytest.mark.parametrize("flags", [(), ("--stop-early",)])
def test_gains_on_new_cases_do_not_offset_a_drop(project, flags):
    project.edit("app.py", "number >= BROKEN_BELOW", "BROKEN_BELOW <= number < 200")
    branch_off(project)
    project.cases(numbered(400))
    project.break_cases(30)
    assert "unchanged cases" in project.run(*FLAGS, *flags, exit=1)["gate"]["reasons"][0]
    project.break_cases(0)
    assert project.run(*FLAGS, *flags)["gate"]["verdict"] == "pass"


@pytest.mark.parametrize(("broken", "exit"), [(range(100, 130), 1), (range(50, 80), 2), ((), 0)])
def test_gains_on_edited_cases_do_not_offset_a_drop(project, broken, exit):
    label(project, "billing", range(50))
    branch_off(project)
    label(project, "payments", broken)
    project.run(*FLAGS, exit=exit)


def test_cases_that_only_moved_are_not_edited(project):
    """Their ids are shifted, and their inputs hold the place of the checkout."""
    project.write(
        "evals.py",
        """
        from assay import Eval, Gate
        numbers = range(200)
        cases = [{"id": str(at), "input": [__file__, n]} for at, n in enumerate(numbers)]
        e = Eval("e", lambda x: x[1] % 2, cases, [lambda output: output == 1],
                 gate=Gate(tolerance=0.03))
        """,
    )
    branch_off(project)
    project.edit("evals.py", "range(200)", "range(-1, 200)")
    assert project.run(*FLAGS)["comparison"]["flips"] == []


def test_an_edited_attachment_is_the_old_one(project):
    project.write("prompt.txt", "good")
    project.write("app.py", "answer = lambda x: x['n'] * (x['file'].read_text() != 'bad')")
    file = {"$file": "prompt.txt"}
    project.cases([x | {"input": {"n": x["input"], "file": file}} for x in numbered(20)])
    branch_off(project)
    project.write("prompt.txt", "bad")
    assert change(project.run(*FLAGS, exit=1)) == pytest.approx(-0.95)


def test_an_ignored_dataset_is_known_only_from_a_stored_run(project):
    project.write(".gitignore", "datasets/\nout/\n*.log\n")
    project.git("rm", "-rq", "--cached", "datasets")
    label(project, "billing")
    branch_off(project, stored=True)
    label(project, "payments", range(170, 200))
    assert change(project.run(*FLAGS, exit=1)) == pytest.approx(-0.15)


def test_a_looser_check_also_meets_the_edited_cases_of_a_kept_baseline(project):
    label(project, "billing", range(40))
    branch_off(project)
    label(project, "payments", range(40))
    project.run(*FLAGS)
    project.edit("evals.py", "[exact()]", "[lambda input, output: input < 40 or bool(output)]")
    label(project, "payments", range(70))
    assert change(project.run(*FLAGS, exit=1)) == pytest.approx(-0.15)


def test_a_small_drop_on_the_unchanged_cases_gets_extra_trials(project):
    project.cases(numbered(30))
    project.edit("app.py", "number >= BROKEN_BELOW", "BROKEN_BELOW <= number < 30")
    branch_off(project)
    project.cases(numbered(40))
    project.break_cases(2)
    assert project.run(*FLAGS, exit=1)["comparison"]["extra_trials"]
    assert "unchanged cases down 6.7 points" in project.printed
    project.break_cases(0)
    assert project.run(*FLAGS, "--settle")["gate"]["verdict"] == "pass"


def test_the_old_code_gets_the_objects_that_it_made(project):
    app = """
        from pydantic import BaseModel

        class Ticket(BaseModel):
            number: int
            _is_known: bool

            def model_post_init(self, _):
                self._is_known = self.number >= 0

        def answer(ticket):
            return ticket.number if ticket._is_known else None
        """
    evals = """
        from app import Ticket, answer
        from assay import Eval, Gate, exact

        cases = [{"id": f"c{n}", "input": Ticket(number=n), "expected": n} for n in range(40)]
        e = Eval("e", answer, cases, [exact()], gate=Gate(tolerance=0.1))
        """
    project.write("app.py", app)
    project.write("evals.py", evals)
    branch_off(project)
    project.edit("app.py", ">= 0", ">= 20")
    assert change(project.run(*FLAGS, exit=1)) == pytest.approx(-0.5)

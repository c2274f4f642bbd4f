"""Going on from a run that was cut short does not leave its gate, or its other cases, out."""

EVALS = """
import os
from assay import Eval, Gate, exact

def answer(n):
    if n == 5 and not os.path.exists("../began"):
        open("../began", "w").close()
        os._exit(9)
    return n * (n < 30)

cases = [{"id": f"c{n}", "input": n, "expected": n} for n in range(40)]
e = Eval("e", answer, cases, [exact()], concurrency=1, gate=Gate(threshold=0.1, tolerance=0.1))
"""


def cut_short(sandbox):
    sandbox.write("evals.py", EVALS)
    sandbox.assay("run", "e", exit=3)


def test_failed_takes_the_cases_that_never_ran(sandbox):
    cut_short(sandbox)
    summary = sandbox.run("--failed")["summary"]
    assert summary["cases"] >= 35 and summary["failed"] == 10


def test_a_resume_refuses_a_baseline_that_it_would_not_use(sandbox):
    cut_short(sandbox)
    printed = sandbox.assay("run", "e", "--resume", "--baseline", "latest", exit=2)
    assert "would not be compared with 'latest'" in " ".join(printed.split())
    assert sandbox.run("--resume")["summary"]["trials"] == 40

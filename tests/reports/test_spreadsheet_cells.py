import csv

from assay import Eval, exact
from assay.reports import write_reports


def test_only_the_start_of_a_cell_is_guarded(sandbox):
    kept = ["Steps:\n- one\n+ two\n@kim; =3\t-4", "a = b"]
    guarded = ["- one\n- two", "=1+1", " \t\r\n=1", '"@x', "\xa0+1", "\uff1d1"]
    cases = [{"input": text, "expected": text} for text in kept + guarded]
    run = Eval("echo", lambda text: text, cases, [exact()]).run_sync()
    [path] = write_reports(run.report, "csv", "out")
    with path.open(encoding="utf-8-sig", newline="") as file:
        outputs = [row["output"] for row in csv.DictReader(file)]
    assert outputs == kept + [f"'{text}" for text in guarded]

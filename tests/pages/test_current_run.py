import shutil

from tests.support.pages import project_pages, words
from tests.support.projects import Sandbox

EVALS = """
from assay import Eval, Gate, exact

cases = [{"id": f"c{n}", "input": n, "expected": n if n < 5 else -1} for n in range(10)]
e = Eval("e", lambda n: n, cases, [exact()], gate=Gate(threshold=0.9))
"""


def test_the_full_run_stays_current_in_the_terminal_the_reports_and_the_pages(tmp_path):
    box = Sandbox(tmp_path / "project")
    box.write("evals.py", EVALS)
    box.assay("run", "e", "--id", "c0")
    assert box.assay("list").splitlines()[1].split()[3] == "pass"
    full = box.run(exit=1)["run_id"]
    box.assay("run", "e", "--id", "c1")
    box.assay("rescore", full, exit=1)
    box.assay("calibrate", "e", "--runs", "2")

    assert box.assay("list").splitlines()[1].split()[2:4] == [full, "failed"]
    assert f'"{full}"' in box.assay("report", "e", "--format", "json").split("rescored_from")[0]
    with project_pages(box) as pages:
        [row] = pages.page("/").xpath("//tbody/tr")
        assert "Failed 50.0%" in words(row)
        history = pages.page(row.xpath("th/a/@href")[0])
    assert history.xpath("//a[. = 'Open the current run']/@href") == [f"/runs/{full}"]
    assert "Threshold: 90.0%" in words(history)
    assert len(history.xpath("//tbody/tr")) == 6


def test_a_newer_run_in_a_shared_store_is_not_current_in_the_pages_alone(sandbox):
    sandbox.write("evals.py", EVALS.replace("gate=", 'scores={"path": "../team"}, gate='))
    mine = sandbox.run(exit=1)["run_id"]
    theirs = sandbox.run(exit=1)["run_id"]
    shutil.rmtree(sandbox.records()[-1])
    assert mine in sandbox.assay("list")
    with project_pages(sandbox) as pages:
        assert pages.page("/").xpath("//tbody//td[1]/a/@href") == [f"/runs/{mine}"]
        assert theirs in pages.text("/evals/e")

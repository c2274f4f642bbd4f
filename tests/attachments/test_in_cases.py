import asyncio
import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from assay import Dataset, Eval, command, exact, rescore
from assay.core.attachments import MAX_BYTES
from assay.core.errors import DatasetError
from assay.workflows.datasets.diffing import diff
from tests.support.images import BLUE, RED, put

CASE = {"id": "a", "input": {"q": "Which colour?", "image": {"$file": "scans/a.png"}}}


@pytest.fixture
def box(sandbox):
    put(sandbox, "datasets/scans/a.png", RED)
    sandbox.cases([CASE | {"expected": len(RED)}])
    return sandbox


def size(input):
    return len(input["image"].read_bytes())


def test_a_target_can_open_its_file_even_if_the_original_goes(box):
    def target(input):
        shutil.rmtree(box.root / "datasets/scans")
        image = input["image"]
        assert (image.name, image.media_type) == ("datasets/scans/a.png", "image/png")
        assert image.data_url().startswith("data:image/png;base64,iVBOR")
        assert Path(image).read_bytes() == RED and image.path.suffix == ".png"
        return size(input)

    run = Eval("e", target, "dataset:cases", [exact()]).run_sync()
    assert run.gate.verdict == "pass", run.verdicts["a"].error


def test_cases_in_python_and_commands_get_files_too(box):
    rows = [{"input": {"image": {"$file": Path("datasets/scans/a.png")}}, "expected": len(RED)}]
    program = "import json, os; print(os.path.getsize(json.loads(input())['image']['$file']))"
    for target in (size, command([sys.executable, "-c", program])):
        assert Eval("e", target, rows, [exact()]).run_sync().gate.verdict == "pass"


def test_a_case_is_hashed_by_its_files_content_and_not_its_name(box):
    before = Dataset("dataset:cases").version
    box.commit()
    put(box, "datasets/scans/a.png", BLUE)
    assert Dataset("dataset:cases").version != before
    assert diff(Dataset("dataset:cases")).changed == {"a": ["input"]}
    put(box, "other.png", RED)
    box.edit("datasets/cases.jsonl", "scans/a.png", "other.png")
    assert Dataset("dataset:cases").version == before


def test_editing_a_dataset_writes_only_the_path(box):
    dataset = Dataset("dataset:cases")
    added = dataset.add({"input": next(iter(dataset)).input["image"]})
    assert json.loads(box.lines("datasets/cases.jsonl")[1])["input"] == {
        "$file": "datasets/scans/a.png"
    }
    assert list(dataset)[1] == added
    dataset.archive("a"), dataset.archive(added.id)
    shutil.rmtree(box.root / "datasets/scans")
    assert len(dataset.all_rows()) == 2


def test_a_file_is_stored_once_for_all_cases_and_runs(box):
    box.cases([CASE | {"id": f"c{n}", "expected": len(RED)} for n in range(20)])
    for _ in range(2):
        Eval("e", size, "dataset:cases", [exact()]).run_sync()
    files = [path for path in (box.root / ".assay").rglob("*") if path.is_file()]
    copies = [path for path in files if path.read_bytes() == RED]
    assert (len(copies), len({path.stat().st_ino for path in copies})) == (3, 1)


def test_a_downloaded_record_has_its_files(box):
    def sees(input, output):
        return input["image"].read_bytes() == RED

    eval = Eval("e", size, "dataset:cases", [sees], scores={"backend": "sqlite", "path": "s.db"})
    run = eval.run_sync()
    shutil.rmtree(box.root / ".assay"), shutil.rmtree(box.root / "datasets/scans")
    box.write(
        "assay.toml",
        'scores = "score_store:s"\n[score_store.s]\nbackend = "sqlite"\npath = "s.db"\n',
    )
    assert asyncio.run(rescore(run.run_id, [sees])).gate.verdict == "pass"


@pytest.mark.parametrize(
    ("reference", "said"),
    [
        ("scans/b.png", "is missing.*Did you mean 'a.png'"),
        ("scans", "is missing"),
        ("../../private.txt", "leads out of the project"),
        ("../private.txt", "leads out of the project"),
        ("{outside}/private.txt", "leads out of the project"),
        ("link.png", "leads out of the project"),
        ("linked/private.txt", "leads out of the project"),
        (".env", "may be private"),
        ("env.png", "may be private"),
        ("assay.toml", "may be private"),
        ("large.png", "the limit is 20 MiB"),
        ("pointer.png", "git lfs pull"),
        ("twice.png", "could be"),
        ("a\0b", "cannot be read"),
        ("", "an attachment is"),
        (7, "an attachment is"),
    ],
)
def test_a_file_that_cannot_be_attached_is_refused_before_any_call(box, reference, said):
    outside = box.root.parent
    (outside / "private.txt").write_text("private")
    (box.root / "link.png").symlink_to(outside / "private.txt")
    (box.root / "linked").symlink_to(outside)
    (box.root / "env.png").symlink_to(put(box, ".env", b"A=1"))
    os.truncate(put(box, "large.png", RED), MAX_BYTES + 1)
    put(box, "pointer.png", b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n")
    put(box, "twice.png", RED), put(box, "datasets/twice.png", BLUE), put(box, "assay.toml", b"")
    name = reference.format(outside=outside) if isinstance(reference, str) else reference
    box.cases([CASE, {"input": [{"$file": name}]}])
    with pytest.raises(DatasetError, match=f"cases.jsonl, line 2: .*{said}"):
        Eval("e", pytest.fail, "dataset:cases", [exact()]).run_sync()
    assert not box.records()


EVALS = """
from assay import Eval, exact

def size(input):
    return len(input["image"].read_bytes())

def has_file(input, output):
    return input["image"].path.stat().st_size == output

e = Eval("e", size, "dataset:cases", [exact(), has_file])
"""


def test_workers_and_the_merge_base_get_files_that_they_do_not_have(sandbox):
    sandbox.write("evals.py", EVALS)
    sandbox.commit()
    sandbox.git("switch", "-qc", "change")
    put(sandbox, "datasets/scans/a.png", RED)
    sandbox.cases([CASE | {"id": f"c{n}", "expected": len(RED)} for n in range(3)])
    sandbox.commit()
    sandbox.run("--baseline", "main", "--run-baseline", "--tolerance", "0.9", "--dask", "local")
    records = sandbox.records()
    assert len(records) == 2
    for record in records:
        assert json.loads((record / "run.json").read_text())["summary"]["passed"] == 3


def test_a_file_that_holds_a_secret_is_refused(box, monkeypatch):
    monkeypatch.setenv("BILLING_API_KEY", key := "bk-7Qx2Lm9Zt4Vb8Nc3Rd6Hs1Wf")
    box.write("request.log", f"GET /invoices\nAuthorization: {key}\n")
    box.cases([{"input": {"$file": "request.log"}}])
    with pytest.raises(DatasetError, match="holds one of this project's secrets"):
        Eval("e", pytest.fail, "dataset:cases", [exact()]).run_sync()
    assert not box.records()

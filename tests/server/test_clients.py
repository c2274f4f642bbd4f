"""What a project does with a URL and a key: share datasets, publish runs, and find baselines."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from assay import Dataset
from assay.cli import assay
from assay.core.errors import StoreError
from assay.datasets import case_from_row
from assay.datasets.items import item_of_case, row_of_item
from assay.stores import open_store
from tests.support.model_server import ModelServer, Raw
from tests.support.stored_runs import AWKWARD

ROWS = [
    {"id": AWKWARD, "input": {"q": [1.5, 2**70]}, "expected": None, "tags": ["a"], "note": "n"},
    {"input": "no id", "split": "dev", "cluster": "c", "status": "archived", "mine": {"x": 1}},
    {"id": "t", "input": None, "trajectory": {"ops": ["a"]}, "from": {"run": "r"}},
    {"id": "m", "input": "", "expected": 0, "metadata": {"assay": 1, "tags": 5}},
    *({"id": f"many-{number}", "input": number} for number in range(600)),
]
EVALS = """
import os
from assay import Eval, exact

def answer(text):
    return "wrong" if os.environ.get("BROKEN") else text

cases = [{"input": str(n), "expected": str(n)} for n in range(30)]
echo = Eval("echo", answer, cases, [exact()])
"""


def configure(folder, org):
    table = f'backend = "assay"\nurl = "{org.url}"\nkey = "${{TEAM_KEY}}"\n'
    (folder / "assay.toml").write_text(f'scores = "score_store:team"\n[score_store.team]\n{table}')


@pytest.fixture
def dataset(org, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TEAM_KEY", org.key)
    configure(tmp_path, org)

    def dataset(*arguments, exit_code=0):
        result = CliRunner().invoke(assay, ["dataset", *arguments])
        assert result.exit_code == exit_code, result.output
        return result.output

    return dataset


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def test_cases_go_there_and_back_without_loss(dataset, org, tmp_path):
    write(tmp_path / "faq.jsonl", ROWS)
    org.post("/datasets", {"name": "faq", "description": "kept"})
    for _ in range(2):
        assert "604 cases" in dataset("push", "faq.jsonl")
    dataset("pull", "faq")
    assert list(Dataset("dataset:faq").all_cases()) == list(Dataset("faq.jsonl").all_cases())
    assert org.get("/datasets/faq")["description"] == "kept"
    assert "faq.jsonl is up to date" in dataset("pull", "faq")
    assert "no dataset 'absent'" in dataset("pull", "absent", exit_code=2)
    org.dataset("empty")
    assert "'empty' has no items" in dataset("pull", "empty", exit_code=2)


def test_items_come_here_and_back_without_loss(dataset, org, monkeypatch):
    org.dataset("made")
    item = {"id": "a", "input": [1], "expectedOutput": False, "status": "ARCHIVED"}
    item["metadata"] = {"tags": 5, "input": "not the input", "assay": {"split": "dev"}}
    org.post("/datasets/made/items", item)
    monkeypatch.setenv("ASSAY_KEY", org.key)
    dataset("pull", "made", "--url", org.url)
    dataset("push", "made", "--to", "copy", "--store", "team")
    assert org.rows("/datasets/copy/items")[0].items() >= item.items()


def test_a_push_keeps_other_items_unless_it_prunes_and_sends_no_broken_file(dataset, org, tmp_path):
    org.dataset("d", "theirs")
    write(tmp_path / "d.jsonl", [{"id": "mine", "input": 1}, {"inputs": "a slip"}])
    dataset("push", "d.jsonl", exit_code=2)
    assert org.get("/datasets/d")["items"] == 1
    write(tmp_path / "d.jsonl", [{"id": "mine", "input": 1}])
    for options, status in (([], "ACTIVE"), (["--prune"], "ARCHIVED")):
        assert "1 item" in dataset("push", "d.jsonl", *options)
        assert [item["status"] for item in org.rows("/datasets/d/items")] == [status, "ACTIVE"]


@pytest.fixture
def shared(dataset, org, tmp_path):
    """Cases a, b and c, pushed. It sets and reads each side's expected values."""

    class Shared:
        path = tmp_path / "datasets" / "d.jsonl"

        def in_file(self, **new):
            rows = {row["id"]: row for row in map(json.loads, self.path.read_text().splitlines())}
            rows |= {id: {"id": id, "input": id, "expected": value} for id, value in new.items()}
            if new:
                write(self.path, [row for row in rows.values() if row["expected"] is not None])
            return {id: row["expected"] for id, row in rows.items()}

        def in_service(self, **new):
            for id, value in new.items():
                org.post("/datasets/d/items", {"id": id, "input": id, "expectedOutput": value})
            return {item["id"]: item["expectedOutput"] for item in org.rows("/datasets/d/items")}

    Shared.path.parent.mkdir()
    Shared.path.touch()
    Shared().in_file(a=0, b=0, c=0)
    dataset("push", "datasets/d.jsonl")
    return Shared()


PUSH, PULL = ("push", "datasets/d.jsonl"), ("pull", "d", "--force")


@pytest.mark.parametrize(
    ("order", "fresh_clone"), [((PUSH, PULL), False), ((PULL, PUSH), False), ((PUSH, PULL), True)]
)
def test_both_sides_changes_are_kept(dataset, shared, tmp_path, order, fresh_clone):
    shared.in_file(a=1, mine=1)
    shared.in_service(b=2, theirs=2)
    if fresh_clone:
        shutil.rmtree(tmp_path / ".assay")
    for command in order:
        dataset(*command)
    merged = {"a": 1, "b": 2, "c": 0, "mine": 1, "theirs": 2}
    assert shared.in_file() == shared.in_service() == merged


@pytest.mark.parametrize(("prefer", "winner"), [("file", 1), ("service", 2)])
def test_a_conflict_is_refused_by_name_until_a_side_is_chosen(dataset, shared, prefer, winner):
    mine, theirs = shared.in_file(a=1, b=1), shared.in_service(b=2, c=2)
    for command in (PUSH, PULL):
        refusal = dataset(*command, exit_code=2)
        assert re.findall(r"""["'](\w)["']""", refusal) == ["b"]
    assert (shared.in_file(), shared.in_service()) == (mine, theirs)
    dataset(*PUSH, "--prefer", prefer)
    dataset(*PULL)
    assert shared.in_file() == shared.in_service() == {"a": 1, "b": winner, "c": 2}


def test_an_older_branch_or_another_project_does_not_undo_an_edit(dataset, shared, tmp_path):
    shared.in_service(a=2)
    dataset(*PULL)
    shared.in_file(a=0)
    dataset(*PUSH, exit_code=2)
    write(tmp_path / "d.jsonl", [{"id": "b", "input": "another project's", "expected": 5}])
    dataset("push", "d.jsonl", exit_code=2)
    assert shared.in_service() == {"a": 2, "b": 0, "c": 0}


def test_a_pull_leaves_other_lines_and_removals_and_makes_no_second_file(dataset, shared):
    own = '{ "expected":0,"input":"a",  "id":"a" }\n'
    shared.path.write_text(own)
    assert "Left out 2 cases" in dataset("pull", "d")
    dataset(*PULL)
    assert (shared.path.read_text().startswith(own), len(shared.in_file())) == (True, 3)
    shared.path.rename(shared.path.with_suffix(".csv"))
    assert "d.csv" in dataset(*PULL, exit_code=2)
    assert not shared.path.exists()


def test_an_edit_during_a_push_is_not_overwritten(each_org):
    each_org.dataset("d", "edited meanwhile")
    late = {"id": "i0", "input": "pushed", "replaces": ""}
    each_org.post("/datasets/d/items/batch", {"items": [late]}, 409)
    for _ in range(2):
        each_org.post("/datasets/d/items/batch", {"items": [late | {"id": "new"}]})
    assert [i["input"] for i in each_org.rows("/datasets/d/items")] == [
        "edited meanwhile",
        "pushed",
    ]


KEYS = st.sampled_from(["assay", "metadata", "mine"])
VALUES = st.recursive(st.none() | st.integers(0, 1), lambda inner: st.dictionaries(KEYS, inner))


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.dictionaries(KEYS | st.just("expected"), VALUES))
def test_no_key_of_a_case_is_confused_with_another(fields):
    case = case_from_row({"id": "a", "input": "x", **fields})
    assert case_from_row(row_of_item(item_of_case(case))) == case


def test_a_fresh_clone_finds_mains_baseline_with_a_url_and_a_key(org, tmp_path):
    def run(folder, *command, **variables):
        environment = os.environ | {"TEAM_KEY": org.key} | variables
        return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)

    main, branch = tmp_path / "main", tmp_path / "branch"
    main.mkdir()
    configure(main, org)
    (main / "evals.py").write_text(EVALS)
    commit = ("git", "-c", "user.name=a", "-c", "user.email=a@example.com", "commit", "-m", "c")
    for command in (("git", "init", "-b", "main"), ("git", "add", "."), commit):
        run(main, *command)
    gate = (
        sys.executable,
        "-m",
        "assay",
        "run",
        "echo",
        "--baseline",
        "main",
        "--tolerance",
        "0.1",
    )
    assert run(main, *gate).returncode == 0

    run(tmp_path, "git", "clone", "main", "branch")
    run(branch, *commit, "--allow-empty")
    result = run(branch, *gate, BROKEN="1")
    assert (result.returncode, "regressed" in result.stdout.lower()) == (1, True), result
    assert len(org.rows("/scores", name="exact")) == 60


def test_the_backend_says_what_is_wrong_and_follows_no_redirect(org, service):
    reader = service.org(org.name, write=False)
    with pytest.raises(StoreError, match="can only read"):
        open_store(reader.store_setting).put_cached({"k": b"1"})
    with pytest.raises(StoreError, match="401"):
        open_store(org.store_setting | {"key": "assay_revoked_key"}).scores()
    with pytest.raises(StoreError, match="its key's"):
        open_store(org.store_setting | {"org": "another"})
    with ModelServer(Raw(status=307, headers={"Location": "/elsewhere"})) as moved:
        with pytest.raises(StoreError, match="307"):
            open_store(org.store_setting | {"url": moved.origin}).scores()
        assert len(moved.requests) == 1


@pytest.mark.parametrize("command", [["list"], ["revoke", "abc"]])
def test_a_mistyped_data_folder_is_no_service_without_keys(tmp_path, command):
    result = CliRunner().invoke(assay, ["keys", *command, "--data", str(tmp_path / "typo")])
    assert (result.exit_code, "--data" in result.output) == (2, True)
    assert not (tmp_path / "typo").exists()


def test_creating_a_key_says_when_it_made_the_folder(tmp_path):
    command = ["keys", "create", "--org", "acme", "--data", str(tmp_path / "typo")]
    first, second = (CliRunner().invoke(assay, command) for _ in range(2))
    assert ("new data folder" in first.stderr, second.stderr) == (True, "")
    assert len(first.stdout.split()) == 1

"""A project's records, labels and judge cache, as the release stored them, open whole."""

import json
import shutil
import subprocess
from importlib import import_module
from pathlib import Path

import msgspec
import pytest

import assay
from assay import ScoreFilter
from assay.stores import download, open_store
from tests.released.frozen import RELEASE, as_released, command, read_json, reported

RUNS = read_json(RELEASE / "runs.json")
OUTCOMES = {
    # Origin, status, verdict, and the trials that passed, failed and errored.
    "finished": ("run", "finished", "pass", 6, 2, 2),
    "rescored": ("rescore", "finished", "pass", 6, 2, 2),
    "merge-base": ("run-baseline", "finished", "pass", 6, 2, 2),
    "candidate": ("run", "finished", "inconclusive", 4, 4, 2),
    "interrupted": ("run", "interrupted", "error", 1, 0, 1),
    "pytest": ("pytest", "finished", "pass", 4, 2, 0),
}
OPTIONS = {"repeats": 1, "tags": ["shop"]}
CAVEAT = (
    "The dependency files differ from the merge-base's (requirements.txt). The baseline ran the "
    "old code with the packages installed now, so their effect is not measured."
)


def record(name, folder=RELEASE / "dot-assay"):
    [found] = folder.glob(f"runs/evals/*/{RUNS[name]}")
    return found


def lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def plain(value):
    """A value in JSON's types, with the fields that are at their defaults too."""
    if isinstance(value, msgspec.Struct):
        value = msgspec.structs.asdict(value)
    if isinstance(value, dict):
        return {str(key): plain(each) for key, each in value.items()}
    return list(map(plain, value)) if isinstance(value, list | tuple) else value


def counts(report):
    return tuple(report["summary"][key] for key in ("passed", "failed", "errored"))


def calls(module, model):
    return len(getattr(import_module(module), model).calls)


def check_upgraded(name, run):
    """Format 1 kept the options and caveats in `metadata`."""
    assert (run["format"], run["metadata"]) == (2, {})
    assert run["options"] == (OPTIONS if name in ("interrupted", "killed") else {})
    assert run["caveats"] == ([CAVEAT] if name in ("interrupted", "candidate") else [])


def check_stored(name, store, folder):
    """The store has the run's description, cases, trials and traces."""
    stored = plain(store.find_experiment(RUNS[name]))
    check_upgraded(name, stored)
    released = read_json(record(name) / "run.json")
    del released["format"], released["metadata"]
    assert as_released(stored, released) == released

    copy = download(store, RUNS[name], folder)
    for rows, file in ((copy.cases(), "cases.jsonl"), (copy.trials(), "trials.jsonl")):
        released = lines(record(name) / file)
        assert as_released(plain(list(rows)), released) == released

    first = released[0]
    trace = store.get_trace(f"{RUNS[name]}/{first['case']}#{first['repeat']}")
    if name != "rescored":  # Its traces are the original's.
        assert [span.op_name for span in trace.spans] == ["answer", "classify", "writer"]


@pytest.mark.parametrize("source", ["record", "store"])
def test_each_run_reports_what_the_release_did(project, source):
    if source == "store":
        shutil.rmtree(project.root / ".assay/runs")
    for name, outcome in OUTCOMES.items():
        today = reported("report", RUNS[name])
        found = (today["origin"], today["status"], today["gate"]["verdict"], *counts(today))
        assert found == outcome
        check_upgraded(name, today)
        released = read_json(RELEASE / f"reports/{name}.json")
        del released["format"], released["metadata"]
        assert as_released(today, released) == released


def test_every_kind_of_report_is_written_and_the_records_stay_as_they_are(project):
    def contents():
        return {path: path.read_bytes() for path in project.root.glob(".assay/runs/*/*/*/*.json*")}

    before = contents()
    for name in OUTCOMES:
        command("report", RUNS[name], "--report", "md,junit,html", "--out", f"out/{name}")
    for file in ("report.md", "junit.xml", "report.html"):
        assert "It is curt." in Path("out/finished", file).read_text(encoding="utf-8")
        assert "It arrived broken" in Path("out/pytest", file).read_text(encoding="utf-8")
    assert "requirements.txt" in Path("out/candidate/report.md").read_text(encoding="utf-8")
    assert contents() == before
    assert len(before) == 3 * len(RUNS)


def test_every_run_is_listed(project):
    listed = command("list", "replies")
    assert [name for name, run_id in RUNS.items() if run_id not in listed] == ["pytest"]


def test_the_store_has_each_run_whole(project, tmp_path):
    with open_store() as store:
        assert {run.run_id for run in store.list_experiments()} == set(RUNS.values())
        check_upgraded("killed", plain(store.find_experiment(RUNS["killed"])))
        for name in OUTCOMES:
            check_stored(name, store, tmp_path / name)
        judged = store.get_trace(f"{RUNS['finished']}/hello#0/polite")
        assert [span.model for span in judged.spans] == ["grader"]


def test_each_record_is_published_whole(project, tmp_path):
    shutil.rmtree(project.root / ".assay/scores")
    project.write("assay.toml", 'scores = "score_store:s"\n[score_store.s]\nbackend = "sqlite"\n')
    for name in OUTCOMES:
        command("publish", RUNS[name])
    with open_store() as store:
        for name in OUTCOMES:
            check_stored(name, store, tmp_path / name)
        scores = store.scores(ScoreFilter(run_id=RUNS["finished"], name="polite"))
        assert sorted(score.passed for score in scores) == [False] * 2 + [True] * 6


def test_two_records_compare(project):
    comparison = reported("compare", RUNS["finished"], RUNS["candidate"])["comparison"]
    change = comparison["metrics"]["pass"]
    assert (change["baseline"], change["candidate"], change["cases"]) == (0.75, 0.5, 4)
    assert (change["worse"], change["better"]) == (1, 0)


@pytest.mark.parametrize(
    ("baseline", "name"),
    [
        (RUNS["finished"], "finished"),
        (RUNS["rescored"], "rescored"),
        (record("finished"), "finished"),
        ("main", "merge-base"),
    ],
    ids=["id", "rescore", "folder", "git"],
)
def test_a_record_is_a_baseline(project, baseline, name):
    if isinstance(baseline, Path):
        shutil.rmtree(project.root / ".assay/runs")
        shutil.rmtree(project.root / ".assay/scores/orgs")
        baseline = shutil.copytree(baseline, project.root.parent / "artifact")
    run = reported("run", "--baseline", baseline, "--tolerance", 0.5)
    change = run["comparison"]["metrics"]["pass"]
    assert (run["baseline"], change["baseline"], change["candidate"]) == (RUNS[name], 0.75, 0.5)


def test_a_pytest_record_is_a_sessions_baseline(project):
    flags = ["-p", "assay.pytest_plugin", "--assay-gate-only", "--assay-repeats", "2"]
    flags += ["--assay-baseline", RUNS["pytest"], "--assay-tolerance", "0.5", "--assay-out", "out"]
    session = [*project.interpreter(), "-m", "pytest", "replies_session.py", *flags]
    done = subprocess.run(session, env=project.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    change = read_json(Path("out/experiment.json"))["comparison"]["metrics"]["pass"]
    assert (change["cases"], change["diff"]) == (3, 0)


def test_a_record_is_rescored_from_its_outputs_and_traces(project):
    run = reported("rescore", RUNS["finished"], "--judges")
    assert (run["rescored_from"], counts(run)) == (RUNS["finished"], (6, 2, 2))
    assert run["summary"]["checks"]["trajectory.ops"]["passed"] == 8
    assert (calls("bot", "writer"), calls("evals", "grader")) == (0, 0)


def test_cached_verdicts_need_no_model_call(project):
    run = reported("run")
    assert (run["judges"]["polite"]["cache_hits"], calls("evals", "grader")) == (8, 0)
    verdicts = {(i["case"], i["checks"]["polite"]["reason"]) for i in run["items"] if i["checks"]}
    kind = {(case, "It is kind.") for case in ("refund", "broken", "order")}
    assert verdicts == {("hello", "It is curt."), *kind}


def test_labels_and_their_alignment_still_count(project):
    result = assay.align("polite")
    assert (result.agreement.kappa, result.agreement.false_pass) == (0.5, 1)
    row = reported("run")["judges"]["polite"]
    assert (row["kappa"], row["labels"], row["validated"]) == (0.5, 4, False)

    # The same author's new label replaces the old one.
    assay.add_labels("polite", {("broken", 0): True}, RUNS["finished"], author="model")
    with open_store() as store:
        labels = store.scores(ScoreFilter(source="human", author="model"))
    passed = [("broken", True), ("hello", False), ("order", True), ("refund", True)]
    assert sorted((label.case, label.passed) for label in labels) == passed


@pytest.mark.parametrize("name", ["interrupted", "killed"])
def test_a_run_that_was_cut_short_is_kept_and_not_resumed(project, name):
    """The release did not note what the project's files held, so nothing shows them the same."""
    folder = record(name, project.root / ".assay")
    printed = command("run", "--resume", RUNS[name], exit=2)
    assert f"Run {RUNS[name]} cannot be resumed" in printed and "Assay 0.1" in printed
    assert calls("bot", "writer") == 0
    for file in record(name).iterdir():
        assert (folder / file.name).read_bytes() == file.read_bytes()

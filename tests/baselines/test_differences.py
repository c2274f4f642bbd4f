"""What a fingerprint and a comparison say about where two runs came from."""

import pytest

from assay import Eval, Gate, contains, exact, llm
from assay.workflows.baselines.comparing import compare_runs
from tests.support.model_server import ModelServer
from tests.support.projects import numbered

CI_VARIABLES = (
    "GITHUB_HEAD_REF",
    "GITHUB_REF",
    "CI_MERGE_REQUEST_SOURCE_BRANCH_NAME",
    "CI_COMMIT_BRANCH",
)


def run(target=int, checks=None, **options):
    gate = Gate(threshold=0, tolerance=0.5)
    return Eval("e", target, numbered(2), checks or [exact()], gate=gate).run_sync(**options)


@pytest.mark.parametrize(
    ("variables", "branch"),
    [
        ({"GITHUB_HEAD_REF": "fix/typo", "GITHUB_REF": "refs/pull/7/merge"}, "fix/typo"),
        ({"GITHUB_HEAD_REF": "", "GITHUB_REF": "refs/heads/release/2"}, "release/2"),
        ({"GITHUB_REF": "refs/tags/v1"}, None),
        ({"CI_MERGE_REQUEST_SOURCE_BRANCH_NAME": "fix"}, "fix"),
        ({"CI_COMMIT_BRANCH": "trunk"}, "trunk"),
    ],
)
def test_a_detached_checkout_has_its_pipelines_branch(sandbox, monkeypatch, variables, branch):
    for name in CI_VARIABLES:
        monkeypatch.setenv(name, variables.get(name, ""))
    sandbox.commit()
    assert run().fingerprint.branch == "main"
    sandbox.git("checkout", "-q", "--detach")
    assert run().fingerprint.branch == branch


def test_endpoints_are_recorded_without_credentials(sandbox):
    with ModelServer() as one, ModelServer() as two:
        runs = [
            run(llm(model="m", base_url=f"{server.url}?key=k-1234567890"), baseline="latest")
            for server in (one, two)
        ]
    assert runs[0].fingerprint.endpoints == (f"{one.url}/chat/completions",)
    compared = compare_runs(runs[0].record, runs[1].record)
    assert compared.comparison.differences.endpoints.candidate == (f"{two.url}/chat/completions",)
    assert "The endpoints differ" in str(compared)
    assert "1234567890" not in (runs[1].path / "run.json").read_text()


def test_checks_are_listed_by_what_happened_to_them(sandbox):
    old = run(checks=[exact(), contains("1", name="a"), contains("1", name="b")])
    new = run(checks=[exact(), contains("2", name="a"), contains("1", name="c")])
    compared = compare_runs(old.record, new.record)
    assert compared.comparison.differences.checks == {"a": "changed", "b": "removed", "c": "added"}
    assert "a (changed), c (added), b (removed)" in str(compared)


def test_changed_files_cover_commits_and_uncommitted_edits(sandbox):
    for name in ("committed", "undone", "same", "edited twice", "deleted", "untouched"):
        sandbox.write(name, "1")
    sandbox.commit()
    for name in ("committed", "undone", "same", "edited twice"):
        sandbox.write(name, "2")
    first = run()
    sandbox.git("commit", "-qm", "One file", "committed")
    sandbox.write("committed", "3")
    sandbox.write("undone", "1")
    sandbox.write("edited twice", "3")
    sandbox.write("new", "")
    (sandbox.root / "deleted").unlink()
    files = run(baseline=first.run_id).comparison.differences.files
    assert files == ("committed", "deleted", "edited twice", "new", "undone")


def test_outside_git_a_report_does_not_say_that_nothing_differs(sandbox):
    report = str(run(abs, baseline=run(int)))
    assert "What differs from the baseline\n  files  unknown\n" in report

import pytest

from tests.support.projects import numbered

LATEST = ("--assay-baseline=latest", "--assay-tolerance=0.3")
SKIPPING = """
@each_case
def test_reply(case, run_case):
    if case.id == os.environ.get("SKIP_BEFORE"):
        pytest.skip()
    if case.id == os.environ.get("RETURN"):
        return
    run_case.sync(answer, case, [exact()])
    if case.id == os.environ.get("SKIP_AFTER"):
        pytest.skip()
    if case.id == os.environ.get("STOP"):
        raise KeyboardInterrupt
"""


@pytest.mark.parametrize(
    ("options", "variables", "exit", "trials"),
    [
        (["-k", "c1"], {}, 0, 2),
        (["test_it.py::test_reply[c3]"], {}, 0, 1),
        (["-x"], {"WRONG": "1"}, 1, 1),
        ([], {"SKIP_BEFORE": "c2"}, 0, 10),
        ([], {"SKIP_AFTER": "c2"}, 0, 10),
        ([], {"RETURN": "c2"}, 0, 10),
        ([], {"STOP": "c2"}, 2, 2),
        (["-p", "xdist", "-n", "2"], {"CRASH": "5"}, 1, 10),
        (["-p", "xdist", "-n", "1", "-k", "c1"], {}, 0, 2),
    ],
)
def test_a_partial_run_is_an_error_and_no_baseline(suite, options, variables, exit, trials):
    suite.tests(SKIPPING)
    report = suite.run(*options, exit=exit, **variables)
    assert (report["status"], report["gate"]["verdict"]) == ("interrupted", "error")
    assert report["summary"]["trials"] == trials
    assert not suite.run(f"--assay-baseline={report['run_id']}", "--assay-tolerance=0.1", exit=2)
    assert "cannot be a baseline" in suite.printed


def test_a_gate_that_was_asked_for_is_not_passed_on_missing_evidence(suite):
    suite.tests(SKIPPING)
    suite.run("--assay-threshold=0.5", exit=3, SKIP_BEFORE="c2")
    suite.tests("pytest.importorskip('no_such_module')" + SKIPPING, "test_more.py")
    suite.run("--assay-threshold=0.5", exit=3)
    assert "test_more.py were not collected" in suite.printed


def test_a_gate_on_no_case_at_all_is_refused(suite):
    suite.box.write("test_it.py", "def test_plain(): pass")
    suite.run("--assay-threshold=0.5", exit=2)


def test_a_threshold_forgives_failing_cases_and_nothing_else(suite):
    suite.run("--assay-threshold=0.8", WRONG="2")
    assert "2 xfailed" in suite.printed
    suite.run("--assay-threshold=0.8", exit=1, WRONG="3")
    suite.run("--assay-threshold=0.5", exit=3, RAISE="3 4")
    suite.box.write("test_plain.py", "def test_plain(): assert 0")
    assert suite.run("--assay-threshold=0.8", exit=1)["gate"]["verdict"] == "pass"


def test_a_critical_case_fails_the_session_whatever_the_threshold(suite):
    suite.box.cases([{"input": -5, "expected": 0, "tags": ["critical"]}, *numbered(10)])
    assert suite.run("--assay-threshold=0.5", exit=1)["gate"]["verdict"] == "failed"


def test_a_regression_stays_red_and_doubt_is_red_only_when_strict(suite):
    first = suite.run()
    for _ in range(2):
        report = suite.run(*LATEST, "--assay-gate-only", exit=1, WRONG="9")
        assert (report["gate"]["verdict"], report["baseline"]) == ("regressed", first["run_id"])
    doubtful = ("--assay-baseline=latest", "--assay-tolerance=0.01")
    assert suite.run(*doubtful)["gate"]["verdict"] == "inconclusive"
    suite.run(*doubtful, "--assay-strict", exit=1)


def test_a_new_test_keeps_the_baseline_and_a_changed_check_does_not(suite):
    suite.tests("""
        @each_case
        def test_reply(case, run_case, tmp_path):
            got = run_case.sync(answer, case, [exact(), lambda output: tmp_path.exists()])
            got.check(LATE)
        LATE = contains(name="late")
    """)
    named = (f"--assay-baseline={suite.run()['run_id']}", "--assay-tolerance=0.3")
    new = "def test_new(run_case): run_case.sync(str, {'input': 1}, [contains('1')])"
    suite.tests(new, "test_new.py")
    assert suite.run(*named)["comparison"]["cases"] == 11
    suite.box.edit("test_it.py", 'name="late"', 'name="late", case=True')
    suite.run(*named, exit=2)
    assert "'late' is gated, and has changed" in suite.printed
    suite.box.edit("test_it.py", ", case=True", "")
    suite.box.edit("test_it.py", "exact(), ", "")
    assert suite.run(*named, exit=2)["gate"]["verdict"] == "error"
    assert "11 edited" in suite.printed


@pytest.mark.parametrize("by_name", [True, False])
def test_a_new_test_does_not_hide_a_change_to_one_of_a_names_checks(suite, by_name):
    suite.tests("""
        @each_case
        def test_reply(case, run_case):
            run_case.sync(answer, case).check(LATE)
        def test_other(run_case):
            run_case.sync(str, {"input": 1}).check(contains("1", name="late"))
        LATE = contains(name="late")
    """)
    first = suite.run()["run_id"]
    gated = (f"--assay-baseline={first if by_name else 'latest'}", "--assay-tolerance=0.3")
    new = "def test_2(run_case): run_case.sync(str, {'input': 2}).check(contains('2', name='late'))"
    suite.tests(new, "test_new.py")
    assert suite.run(*gated)["comparison"]["cases"] == 12
    suite.tests(new.replace("2", "3"), "test_newer.py")
    suite.box.edit("test_it.py", 'contains(name="late"', 'contains(name="late", case=True')
    suite.run(*gated, exit=2)
    assert "'late' is gated, and has changed" in suite.printed


@pytest.mark.parametrize("narrowing", ["test_it.py", "--ignore=test_more.py"])
def test_a_session_of_some_files_is_no_baseline_for_more(suite, narrowing):
    one = "def test_one(run_case): run_case.sync(answer, {'input': 0, 'expected': 0}, [exact()])"
    suite.tests(one, "test_more.py")
    whole = suite.run()
    assert suite.run(narrowing, *LATEST)["baseline"] == whole["run_id"]
    assert suite.run(*LATEST)["baseline"] == whole["run_id"]


@pytest.mark.parametrize("workers", [[], ["-p", "xdist", "-n", "1"]], ids=["alone", "xdist"])
def test_a_session_of_some_cases_does_not_hide_a_regression_in_the_rest(suite, workers):
    suite.tests("""
        IDS = [f"c{n}" for n in range(5, 11)] if "SMOKE" in os.environ else None
        @pytest.mark.parametrize("case", cases("dataset:cases", ids=IDS))
        def test_reply(case, run_case):
            run_case.sync(answer, case, [exact()])
    """)
    whole = suite.run()
    suite.run(*workers, SMOKE="1")
    report = suite.run(*LATEST, "--assay-gate-only", WRONG="1")
    assert (report["baseline"], report["comparison"]["cases"]) == (whole["run_id"], 11)


def test_a_git_baseline_is_the_session_at_the_merge_base(suite):
    options = ("--assay-baseline=main", "--assay-tolerance=0.3", "--assay-gate-only")
    suite.box.commit()
    suite.box.git("checkout", "-q", "-b", "change")
    suite.box.edit("bot.py", '"WRONG", 0', '"WRONG", 9')
    suite.box.commit()
    suite.run(*options, exit=2)
    assert "Run these tests on that commit first" in suite.printed
    suite.box.git("checkout", "-q", "main")
    base = suite.run(*options)
    suite.box.git("checkout", "-q", "change")
    report = suite.run(*options, exit=1)
    assert (report["gate"]["verdict"], report["baseline"]) == ("regressed", base["run_id"])


@pytest.mark.parametrize(
    ("option", "exit", "message"),
    [
        ("--assay-report=jsn", 4, "Did you mean 'json'"),
        ("--assay-threshold=90", 4, "write 0.9"),
        ("--assay-name=../up", 4, "will not do"),
        ("--assay-baseline=latest", 2, "use --assay-tolerance 0.03"),
        ("--assay-store=score_store:team", 2, "no [score_store.team]"),
    ],
)
def test_a_bad_option_is_refused_before_any_test(suite, option, exit, message):
    suite.run(option, exit=exit, CRASH="0")
    assert message in suite.printed

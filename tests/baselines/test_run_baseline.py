"""`--run-baseline` really runs the merge-base's code, and nothing else."""

import shutil
import ssl
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from assay.stores.record import Record
from tests.support.model_server import ModelServer, Raw
from tests.support.projects import Sandbox, numbered

FLAGS = ("--baseline", "main", "--run-baseline")


@pytest.fixture
def branch(project):
    project.git("checkout", "-qb", "feature")
    return project


def change(report):
    return report["comparison"]["metrics"]["pass"]["diff"]


def on_main(project):
    """Make what is in the tree now the merge-base."""
    project.commit()
    project.git("branch", "-f", "main")


def test_the_old_target_meets_this_branchs_cases_and_checks(branch):
    branch.break_cases(60)
    branch.cases(numbered(300))
    branch.edit("evals.py", "[exact()]", "[exact(), lambda input: input != 299]")
    branch.write("requirements.txt", "requests")
    branch.commit()
    report = branch.run(*FLAGS, exit=1)
    assert (report["comparison"]["cases"], change(report)) == (300, pytest.approx(-0.2))
    assert "dependency files differ" in branch.printed
    assert len(branch.git("worktree", "list").splitlines()) == 1
    assert branch.git("status", "--porcelain", "--", ".", ":!out", ":!calls.log") == ""

    assert len(branch.lines("calls.log")) == 600
    again = branch.run("--baseline", "main", exit=1)
    assert again["comparison"]["baseline"] == report["comparison"]["baseline"]
    assert len(branch.lines("calls.log")) == 900


def test_a_change_of_packages_that_both_sides_got_is_no_pass(branch):
    branch.write("requirements.txt", "requests")
    branch.commit()
    gate = branch.run(*FLAGS)["gate"]
    assert gate["verdict"] == "inconclusive" and "this branch's packages" in gate["reasons"][0]


def gate_latency(branch, start):
    branch.edit("evals.py", "tolerance=0.03", 'tolerance={"pass": 0.03, "latency_ms": 10_000}')
    branch.edit(
        "app.py", "BROKEN_BELOW = 0", f"import os, subprocess, sys\nBROKEN_BELOW = 0\n{start}"
    )
    on_main(branch)
    branch.break_cases(0)


def test_an_unchanged_branch_passes_a_gate_on_latency(branch):
    gate_latency(branch, "")
    for flags in (FLAGS, FLAGS[:2]):
        report = branch.run(*flags, "--strict")
        assert report["comparison"]["metrics"]["latency_ms"]["verdict"] == "pass"


def test_the_time_that_the_watch_takes_is_not_the_old_codes(branch):
    """The watch resolves each of these paths, at many times the cost of the failing call."""
    branch.write(
        "app.py",
        """
        import os, time

        def answer(number):
            began = time.perf_counter()
            for _ in range(300):
                os.access("a/b/c/d/e/f/g/missing", os.R_OK)
            return (time.perf_counter() - began) * 1000
        """,
    )
    branch.cases(numbered(10))
    branch.edit("evals.py", "[exact()]", "[lambda output: True], concurrency=1")
    on_main(branch)
    branch.write("README.md", "Harmless.")
    old = branch.run(*FLAGS)["baseline"]
    trials = list(Record(branch.root / ".assay/runs/evals/e" / old).trials())
    left_out = sum(trial.output - trial.duration_ms for trial in trials)
    assert left_out > 0 and all(trial.duration_ms > 0 for trial in trials)


def test_latency_cannot_pass_against_a_subprocess_that_the_watch_slowed(branch):
    gate_latency(branch, 'subprocess.run([sys.executable, "-c", ""])')
    for flags in (FLAGS, FLAGS[:2]):
        report = branch.run(*flags, "--strict", exit=2)
        assert report["comparison"]["metrics"]["latency_ms"]["verdict"] == "inconclusive"
        assert "can hide a rise" in branch.printed


def test_the_baseline_that_was_run_is_never_latest(branch):
    branch.break_cases(60)
    branch.run(*FLAGS, exit=1)
    assert branch.run("--baseline", "latest", exit=1)["comparison"] is None


def test_only_the_cases_that_a_stored_baseline_lacks_are_run(branch):
    branch.run()
    edited = [
        {**case, "input": case["input"] + 1000, "expected": case["input"] + 1000}
        for case in numbered(95)
    ]
    branch.cases([*edited, *numbered(205)[95:]])
    branch.edit("app.py", ">= BROKEN_BELOW", "< 1000")
    report = branch.run(*FLAGS, exit=1)
    assert (report["gate"]["verdict"], report["comparison"]["cases"]) == ("regressed", 205)
    assert change(report) == pytest.approx(-95 / 205)
    assert len(branch.lines("calls.log")) == 200 + 5 + 205


@pytest.mark.new_interpreters
def test_what_a_killed_run_left_is_removed_by_the_next(branch, tmp_path):
    branch.env["TMPDIR"] = str(scratch := Sandbox(tmp_path / "tmp").root)
    branch.write(
        "app.py", "import os\ndef answer(number):\n    os.kill(os.getppid(), 9)\n    os._exit(0)"
    )
    branch.edit("evals.py", "gate=", "concurrency=1, gate=")
    on_main(branch)
    branch.break_cases(0)
    branch.assay("run", "e", *FLAGS, exit=-9)
    drafts = branch.root / ".assay/runs/evals/e"
    assert list(scratch.glob("assay-*")) and list(drafts.glob(".*"))
    branch.run()
    assert not list(scratch.glob("assay-*")) and not list(drafts.glob(".*"))


def test_evaluators_get_the_old_targets_objects_and_its_prints_do_no_harm(branch):
    branch.write(
        "app.py",
        """
        from dataclasses import dataclass

        @dataclass
        class Reply:
            number: int

        def answer(number):
            print("thinking")
            return Reply(number)
        """,
    )
    branch.edit("evals.py", "[exact()]", "[lambda output, expected: output.number == expected]")
    on_main(branch)
    branch.write("README.md", "Harmless.")
    report = branch.run(*FLAGS)
    assert (report["gate"]["verdict"], change(report)) == ("pass", 0)


def test_an_old_output_does_not_get_this_branchs_methods(branch):
    branch.write(
        "app.py",
        """
        class answer:
            def __init__(self, number):
                self.number = number

            def shown(self):
                return self.number
        """,
    )
    branch.edit("evals.py", "[exact()]", "[lambda output, expected: output.shown() == expected]")
    on_main(branch)
    branch.edit("app.py", "return self.number", "return max(self.number, 40)")
    assert "answer.shown, which has changed" in branch.assay("run", "e", *FLAGS, exit=2)


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/answer"])
@pytest.mark.parametrize("client", ["sync", "async"])
def test_a_model_is_told_from_an_application_through_tls(branch, tmp_path, client, path):
    if not shutil.which("openssl"):
        pytest.skip("openssl is not installed")
    pem = tmp_path / "server.pem"
    making = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=localhost"
    subprocess.run([*making.split(), "-keyout", pem, "-out", pem], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem)
    with HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"https://127.0.0.1:{server.server_port}{path}"
        call = {
            "sync": f"httpx2.get({url!r}, verify=False)",
            "async": f"asyncio.run(httpx2.AsyncClient(verify=False).get({url!r}))",
        }[client]
        branch.edit(
            "app.py", "BROKEN_BELOW = 0", f"import asyncio, httpx2\n{call}\nBROKEN_BELOW = 0"
        )
        on_main(branch)
        branch.edit("app.py", "BELOW = 0", "BELOW = 40")
        printed = branch.assay("run", "e", *FLAGS, exit=2 if path == "/answer" else 1)
        server.shutdown()
    assert ("shared_services" in printed) == (path == "/answer")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells who listens at a port")
def test_the_branchs_own_server_is_no_model_whatever_it_speaks(branch):
    branch.write(
        "serve.py",
        """
        from http.server import BaseHTTPRequestHandler, HTTPServer
        server = HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler)
        print(server.server_port, flush=True)
        server.serve_forever()
        """,
    )
    call = "HTTPConnection(os.environ['AT']).request('POST', '/v1/chat/completions')"
    branch.edit("evals.py", "import os", f"import os; from http.client import *; {call}")
    on_main(branch)
    branch.edit("serve.py", "flush=True", "flush=1")
    command = [sys.executable, "serve.py"]
    with subprocess.Popen(command, cwd=branch.root, stdout=subprocess.PIPE) as server:
        try:
            branch.env["AT"] = f"127.0.0.1:{int(server.stdout.readline())}"
            assert "this branch's serve.py" in branch.assay("run", "e", *FLAGS, exit=2)
        finally:
            server.kill()


def test_the_merge_base_uses_its_own_configuration(branch):
    branch.cases([{"input": f"q{n}", "expected": "old"} for n in range(30)])
    branch.edit("evals.py", '"e", logged', '"e", __import__("assay").llm("llm:app")')
    with ModelServer(lambda seen: seen.body["model"]) as server:
        branch.write("assay.toml", server.table("app", model="old"))
        on_main(branch)
        branch.write("assay.toml", server.table("app", model="new"))
        assert change(branch.run(*FLAGS, exit=1)) == -1


def test_a_command_runs_the_old_script(branch):
    branch.write("echo.sh", "cat")
    branch.cases(numbered(20))
    branch.edit("evals.py", '"e", logged', '"e", __import__("assay").command("sh echo.sh")')
    on_main(branch)
    branch.write("echo.sh", "echo null")
    assert change(branch.run(*FLAGS, exit=1)) == -1


def test_an_eval_that_is_new_on_the_branch_finds_its_target_by_name(branch):
    branch.git("rm", "-q", "evals.py")
    on_main(branch)
    branch.write(
        "evals.py",
        """
        from assay import Eval, Gate, exact
        from app import answer
        e = Eval("e", answer, "dataset:cases", [exact()], gate=Gate(tolerance=0.03))
        """,
    )
    branch.break_cases(40)
    assert change(branch.run(*FLAGS, exit=1)) == pytest.approx(-0.2)


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        ("endpoint", "is a URL"),
        ("lambda number: endpoint(number)", "is a URL"),
        ('command("cat")', "names no file"),
        ('command([sys.executable, "{root}/app.py"])', "app.py"),
        ('"textwrap:dedent"', "not from the merge-base"),
        ('"random:choice"', "not from the merge-base"),
    ],
)
def test_a_target_from_outside_the_worktree_is_refused(branch, graph, message):
    with ModelServer() as server:
        branch.write(
            "evals.py",
            f"""
            import sys
            from assay import Eval, Gate, command, exact, http
            endpoint = http("{server.url}")
            graph = {graph.format(root=branch.root)}
            e = Eval("e", graph, "dataset:cases", [exact()], gate=Gate(tolerance=0.03))
            """,
        )
        on_main(branch)
        branch.break_cases(1)
        assert message in branch.assay("run", "e", *FLAGS, exit=2)
        assert not server.requests
    assert not branch.records()
    assert len(branch.git("worktree", "list").splitlines()) == 1


def test_a_baseline_that_errors_gives_no_verdict(branch):
    branch.write("app.py", "def answer(number):\n    raise OSError('no such model')")
    on_main(branch)
    branch.break_cases(0)
    assert "no such model" in branch.assay("run", "e", *FLAGS, exit=3)
    assert "--run-baseline" in branch.assay("run", "e", "--baseline", "main", exit=2)


def test_a_project_in_a_subfolder_of_the_repository(branch):
    inner = Sandbox(branch.root / "services/bot")
    inner.env = branch.env
    for name in ("app.py", "evals.py", "datasets"):
        branch.git("mv", name, inner.root)
    on_main(branch)
    inner.edit("app.py", "= 0", "= 40")
    assert change(inner.run(*FLAGS, exit=1)) == pytest.approx(-0.2)


@pytest.mark.new_interpreters
def test_a_run_from_a_git_hook_leaves_the_staged_change_alone(branch):
    branch.break_cases(40)
    branch.git("add", "app.py")
    branch.env["GIT_INDEX_FILE"] = str(branch.root / ".git/index")
    assert change(branch.run(*FLAGS, exit=1)) == pytest.approx(-0.2)
    assert branch.git("diff", "--cached", "--name-only") == "app.py"


def test_old_code_inside_a_librarys_wrapper_is_run(branch, tmp_path):
    site = Sandbox(tmp_path / "site-packages")
    site.write("retrying.py", "def retry(function):\n    return lambda input: function(input)")
    branch.env["PYTHONPATH"] = str(site.root)
    branch.edit("evals.py", '"e", logged', '"e", __import__("retrying").retry(answer)')
    on_main(branch)
    branch.break_cases(40)
    assert change(branch.run(*FLAGS, exit=1)) == pytest.approx(-0.2)


def test_the_old_codes_workers_end_with_it(branch):
    """One that is left holds the output open, so this would wait for it and time out."""
    branch.write(
        "app.py",
        """
        import os, subprocess
        if "assay-baseline" in os.getcwd():
            subprocess.Popen(["sleep", "150"])
        def answer(number):
            return number
        """,
    )
    on_main(branch)
    branch.write("README.md", "Harmless.")
    assert change(branch.run(*FLAGS)) == 0


@pytest.mark.new_interpreters
def test_a_variable_that_only_the_branch_sets_does_not_reach_the_old_code(branch):
    branch.edit("app.py", "= 0", '= int(__import__("os").environ.get("LIMIT", 0))')
    on_main(branch)
    branch.edit("evals.py", "import os", 'import os; os.environ["LIMIT"] = "40"')
    assert change(branch.run(*FLAGS, exit=1)) == pytest.approx(-0.2)


@pytest.mark.parametrize(
    ("settings", "cases", "flags", "requests"),
    [
        # Each call costs a dollar, and a minute's tokens cover one request.
        ({"prices": {"input": 100_000, "output": 0}}, 5, ("--max-cost", 6.5), 7),
        ({"tokens_per_minute": 1}, 1, (), 1),
    ],
    ids=["budget", "rate limit"],
)
def test_both_sides_are_under_one_limit(branch, settings, cases, flags, requests):
    branch.cases(numbered(cases))
    branch.write(
        "evals.py",
        """
        from assay import Eval, llm
        e = Eval("e", llm("llm:app"), "dataset:cases", [lambda output: True], timeout=4)
        """,
    )
    with ModelServer() as server:
        branch.write("assay.toml", server.table("app", **settings))
        on_main(branch)
        branch.break_cases(1)
        branch.run(*FLAGS, *flags, "--tolerance", 0.03, "--concurrency", 1, exit=3)
        assert len(server.requests) == requests


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        ("os._exit(1)", "ended unexpectedly"),
        ("sys.modules['new'] = types.SimpleNamespace(__file__={file!r})", "from this branch"),
    ],
)
def test_old_code_that_goes_wrong_part_way_is_no_baseline(branch, harm, message):
    branch.write(
        "app.py",
        f"""
        import os, sys, types
        def answer(number):
            if number == 100:
                {harm.format(file=str(branch.root / "app.py"))}
            return number
        """,
    )
    on_main(branch)
    branch.break_cases(0)
    printed = branch.assay("run", "e", *FLAGS, exit=2)
    assert "cannot be run as a baseline" in printed and message in printed
    assert "--run-baseline" in branch.assay("run", "e", "--baseline", "main", exit=2)


def test_the_old_code_may_import_an_http_client_in_mid_run(project):
    project.edit("app.py", "    return number", "    import httpx\n    return number")
    project.commit()
    project.git("checkout", "-qb", "feature")
    project.break_cases(20)
    report = project.run("--run-baseline", exit=1)
    assert report["comparison"]["metrics"]["pass"]["baseline"] == 1


def test_a_prompt_that_both_sides_upload_to_one_place_is_a_doubt(project):
    with ModelServer(Raw({})) as server:
        upload = (
            f"httpx.post('{server.url}/prompts', json={{}}, headers={{'user-agent': 'OpenAI/'}})"
        )
        project.edit("app.py", "BROKEN_BELOW = 0", f"import httpx\n{upload}\nBROKEN_BELOW = 0")
        project.commit()
        project.git("checkout", "-qb", "feature")
        project.commit()
        assert "sent something to" in project.assay("run", "e", "--run-baseline", exit=2)


@pytest.mark.parametrize("is_tracked", [True, False])
def test_main_is_upstreams_where_origin_lags(project, is_tracked):
    project.git("update-ref", "refs/remotes/origin/main", "HEAD")
    newer = project.commit()
    if is_tracked:
        project.git("branch", "theirs", newer)
        project.git("branch", "--set-upstream-to=theirs")
    else:
        project.git("update-ref", "refs/remotes/upstream/main", newer)
    project.git("checkout", "-qb", "feature")
    project.commit()
    assert project.run("--run-baseline")["comparison"]["differences"]["commit"]["baseline"] == newer

"""Replay does not stand in for a server that may run the project's code."""

import socket
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.pytest_plugin.conftest import Suite
from tests.support.projects import numbered

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells who listens")

GATEWAY = """
import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
LOWEST = 0

class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["content-length"])))
        text = str(max(int(asked["messages"][0]["content"]), LOWEST))
        choice = dict(message=dict(role="assistant", content=text), finish_reason="stop")
        self.send_response(200)
        self.end_headers()
        usage = dict(prompt_tokens=1, completion_tokens=1)
        self.wfile.write(json.dumps(dict(choices=[choice], usage=usage)).encode())

    def log_message(self, *_):
        pass

server = ThreadingHTTPServer(("127.0.0.1", PORT), Handler)
if __name__ == "__main__":
    print(flush=True)
    server.serve_forever()
"""
APP = """
from assay import llm

async def answer(number):
    return int(await llm(model="m", base_url="http://127.0.0.1:PORT/v1")(str(number)))
"""
EVALS = """
from app import answer
from assay import Eval, Gate, exact
e = Eval("e", answer, "dataset:cases", [exact()], gate=Gate(tolerance=0.03), concurrency=2)
"""
IN_A_THREAD = """
import threading, gateway
threading.Thread(target=gateway.server.serve_forever, daemon=True).start()
"""
TESTS = """
from app import answer

@each_case
def test_reply(case, run_case):
    run_case.sync(answer, case)
"""
FLAGS = ("--baseline", "git:main", "--replay")


@pytest.fixture
def project(sandbox):
    with socket.create_server(("127.0.0.1", 0)) as free:
        sandbox.port = str(free.getsockname()[1])
    sandbox.write("gateway.py", GATEWAY.replace("PORT", sandbox.port))
    sandbox.write("app.py", APP.replace("PORT", sandbox.port))
    sandbox.write("evals.py", EVALS)
    sandbox.cases(numbered(30))
    return sandbox


@contextmanager
def serving(project, in_a_thread=False):
    if in_a_thread:
        yield
        return
    command = [sys.executable, "-B", "gateway.py"]
    with subprocess.Popen(command, cwd=project.root, stdout=subprocess.PIPE) as server:
        try:
            server.stdout.readline()
            yield
        finally:
            server.kill()


@pytest.mark.parametrize("in_a_thread", [False, True])
def test_a_gateway_of_the_project_is_called_live(project, in_a_thread):
    project.write("evals.py", EVALS + IN_A_THREAD * in_a_thread)
    project.commit()
    with serving(project, in_a_thread):
        project.run()
    project.git("checkout", "-qb", "feature")
    for edit, exit in [(("= 0", "= 15"), 1), (("= 15", "= -1"), 0)]:
        project.edit("gateway.py", *edit)
        with serving(project, in_a_thread):
            assert project.run(*FLAGS, exit=exit)["cost"]["system"].get("replayed", 0) == 0
        assert "shared_services" in project.printed
    if not in_a_thread:  # Nor is it stood in for when it fails to start.
        project.edit("app.py", 'model="m"', 'model="m", max_retries=0')
        project.run(*FLAGS, exit=3)
    project.write("assay.toml", f'shared_services = ["localhost:{project.port}"]')
    assert project.run(*FLAGS)["cost"]["system"]["replayed"] == 30


def test_a_pytest_session_calls_it_live_too(project):
    suite = Suite(project)
    suite.tests(TESTS)
    with serving(project):
        suite.run()
        for more in ((), ("-p", "xdist", "-n2")):
            used = suite.run(*more, "--assay-replay")["cost"]["system"]
            assert used["calls"] and not used.get("replayed")

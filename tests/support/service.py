"""The team service on loopback: in a thread of the test's process, or as `assay serve` itself."""

import asyncio
import json
import re
import subprocess
import sys
import threading
import time
import uuid
from contextlib import closing, contextmanager

import pytest
import requests

from assay.server.app import create_app
from assay.server.catalog.database import Catalog
from assay.server.catalog.keys import create_key
from assay.server.serving import Server, listen
from assay.server.settings import ServiceSettings


class Org:
    """A client with one credential. Each method asserts the status, and gives the JSON."""

    def __init__(self, url, key, name=None):
        self.url, self.key, self.name = url, key, name
        self.store_setting = {"backend": "assay", "url": url, "key": key}

    def at(self, service):
        return Org(service.url, self.key, self.name)

    def send(self, method, path, headers=None, timeout=90, **options):
        place = path if path.startswith(("/v1/", "/api/")) else f"/v1/evals{path}"
        headers = {"Authorization": f"Bearer {self.key}", **(headers or {})}
        with requests.Session() as session:
            session.trust_env = False
            return session.request(
                method, self.url + place, headers=headers, timeout=timeout, **options
            )

    def get(self, path, status=200, **query):
        return _json(self.send("GET", path, params=query), status)

    def post(self, path, body=None, status=201, headers=None):
        return _json(self.send("POST", path, headers, json=body), status)

    def rows(self, path, **query):
        page = self.get(path, **query)
        more = page["nextCursor"] and self.rows(path, **query | {"cursor": page["nextCursor"]})
        return page["data"] + (more or [])

    def dataset(self, name, *inputs):
        """Its items' ids are i0, i1 and so on."""
        self.post("/datasets", {"name": name})
        items = [{"id": f"i{number}", "input": input} for number, input in enumerate(inputs)]
        self.post(f"/datasets/{name}/items/batch", {"items": items})

    def run(self, dataset, status=200, headers=None, **fields):
        body = {"dataset": dataset, "model": "small", "judge": {"model": "judge"}, **fields}
        return self.post("/runs", body, status, headers)

    def start(self, dataset, status=202, **fields):
        return self.run(dataset, status, {"Prefer": "respond-async"}, **fields)

    def when(self, run, **fields):
        """The run, once it has these values."""
        return eventually(
            lambda: (now := self.get(f"/runs/{run['id']}")).items() >= fields.items() and now
        )


def _json(response, status):
    assert response.status_code == status, response.text
    return response.json()


def eventually(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.03)
    return result


def answer(seen):
    """A gateway: a model shouts its input, and a judge scores `score=X` in it as X, else as 1."""
    if seen.body["model"] != "judge":
        return str(seen.prompt).upper()
    score = re.search(r"score=([\d.]+)", seen.prompt)
    return json.dumps({"reason": "as marked", "score": float(score[1]) if score else 1})


class Running:
    def __init__(self, url, data, database=None):
        self.url, self.data, self.database = url, data, database

    def org(self, name=None, holder=None, write=True):
        name = name or f"org-{uuid.uuid4().hex}"
        with closing(Catalog(self.data, self.database)) as catalog:
            return Org(self.url, create_key(catalog, name, holder, write=write), name)


@contextmanager
def service_in_thread(data, runner=None, client_timeout_s=20, **settings):
    app = create_app(ServiceSettings(data=data, **settings), runner)
    listener, url = listen("127.0.0.1", 0)
    server = Server(app, client_timeout_s=client_timeout_s)
    thread = threading.Thread(target=lambda: asyncio.run(server.serve([listener])), daemon=True)
    thread.start()
    running = Running(url, data, settings.get("database"))
    running.app = app
    try:
        yield running
    finally:
        app.state.service.replica.interrupt_all()
        server.should_exit = True
        thread.join(60)


@contextmanager
def service_process(data, *options, database=None, python=(sys.executable,)):
    """`assay serve`, whose output goes to `.log`. `.process` may be killed."""
    log = data.with_name(f"{data.name}-{uuid.uuid4().hex}.log")
    command = [*python, "-m", "assay", "serve", "--data", data, "--port", "0", *options]
    command += ["--database", database] if database else []
    with log.open("wb") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output)

    def address():
        assert process.poll() is None, log.read_text()
        return re.search(r"serving at (\S+),", log.read_text())

    try:
        running = Running(eventually(address)[1], data, database)
        running.process, running.log = process, log
        yield running
    finally:
        process.kill()
        process.wait()


@pytest.fixture(scope="session")
def shared_service(tmp_path_factory):
    """An org of its own is as empty as a new service."""
    with service_in_thread(tmp_path_factory.mktemp("service")) as running:
        yield running

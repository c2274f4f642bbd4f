"""Settings, and stores that cannot be opened."""

import subprocess
import sys
import threading
import traceback
from base64 import b64decode
from datetime import date
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from assay import Score, ScoreFilter
from assay.config import load_project
from assay.core.errors import StoreError, UsageError
from assay.core.redaction import register_secret
from assay.stores import open_store
from tests.support.postgres import PASSWORD, free_port
from tests.support.stored_runs import experiment, finished_record, trial


def refusal(setting, project=None):
    """Everything that a user could see of the error, its causes included."""
    with pytest.raises(StoreError) as caught:
        open_store(setting, project)
    assert caught.value.exit_code == 2
    caught.value.__traceback__ = None
    return "".join(traceback.format_exception(caught.value))


def test_the_default_is_files_in_the_project(tmp_path):
    with open_store(project=load_project(tmp_path)) as store:
        store.put_experiment(experiment())
        assert open_store(store) is store
    assert (tmp_path / ".assay/scores/orgs/local/runs/run-1/run.json").exists()


def test_the_project_names_its_store(tmp_path):
    (tmp_path / "assay.toml").write_text(
        'scores = "score_store:team"\n'
        '[score_store.team]\nbackend = "sqlite"\npath = "what?/100%.db"\norg = "acme"\n'
    )
    with open_store(project=load_project(tmp_path)) as store:
        store.put_experiment(experiment())
    with open_store({"backend": "sqlite", "path": tmp_path / "what?" / "100%.db"}) as store:
        assert store.list_experiments() == []
        assert store.for_org("acme").list_experiments() == [experiment()]


@pytest.mark.parametrize(
    ("setting", "complaint"),
    [
        ({"backend": "postgress"}, "Did you mean 'postgres'"),
        ({"backend": "sqlite", "file": "x.db"}, "unknown field `file`"),
        ({"backend": "postgres"}, "`url`"),
        ({"backend": "clickhouse"}, "needs a `url`"),
        ({"online_ttl_days": 0}, "above 0"),
        ({"backend": "files", "path": "notes.txt/scores"}, "cannot be used"),
        ({"backend": "sqlite", "path": "notes.txt"}, "not a database"),
        ("team", "score_store:NAME"),
    ],
)
def test_a_wrong_setting_is_explained(tmp_path, setting, complaint):
    (tmp_path / "notes.txt").write_text("my notes " * 100)
    assert complaint in refusal(setting, load_project(tmp_path))
    assert (tmp_path / "notes.txt").read_text() == "my notes " * 100


@pytest.mark.parametrize(
    ("backend", "scheme"), [("postgres", "postgresql"), ("clickhouse", "http")]
)
@pytest.mark.parametrize(
    "password", ["qz7", "qz7@qz8", "qz7/qz8", "qz7#qz8", "12?qz7", "qz7%40qz8"]
)
def test_no_part_of_a_password_reaches_a_message(backend, scheme, password):
    url = f"{scheme}://assay:{password}@127.0.0.1:{free_port()}/scores"
    assert "qz" not in refusal({"backend": backend, "url": url}) + refusal(url)


def test_postgres_refuses_a_wrong_password(postgres_url):
    wrong = postgres_url.replace(PASSWORD, "qz7")
    message = refusal({"backend": "postgres", "url": wrong})
    assert "password authentication failed" in message
    assert "qz7" not in message
    with open_store({"backend": "postgres", "url": wrong, "password": PASSWORD}) as store:
        assert store.list_experiments() == []


def test_a_clickhouse_server_gets_the_credentials_and_its_echo_is_masked():
    seen = []

    class Refuser(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            seen.append(b64decode(self.headers["Authorization"].split()[1]))
            body = b"Code: 516. Authentication failed for " + seen[-1]
            self.send_response(403)
            self.send_header("X-ClickHouse-Exception-Code", "516")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Refuser) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        setting = {"host": "127.0.0.1", "port": server.server_port, "user": "ana"}
        message = refusal({"backend": "clickhouse", "password": "qz7-secret", **setting})
        server.shutdown()
    assert seen[0] == b"ana:qz7-secret"
    assert "Authentication failed" in message
    assert "qz7" not in message


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(UsageError, match="'postgres' extra"):
        open_store({"backend": "postgres", "url": f"postgresql://127.0.0.1:{free_port()}/x"})


def test_a_secret_in_a_score_is_not_stored(store):
    register_secret("store-test-secret")
    store.put_scores([Score.human("n", True, trace_id="t", comment="key store-test-secret")])
    assert store.scores()[0].comment == "key [redacted]"


def test_a_judged_run_on_the_default_store_loads_no_database_library(tmp_path):
    script = """
import sys
from pathlib import Path
from assay.stores import Publisher, ScoreFilter, download, open_store
store = open_store()
publisher = Publisher(Path("run"), store)
publisher.start()
assert publisher.finish(60) is None
assert store.latest_alignment("polite", "v1") is None
assert store.scores(ScoreFilter(source="human")) == []
download(store, "run-1", Path("copy"))
assert "sqlite3" not in sys.modules
store.put_cached({"key": b"1"})
assert store.get_cached(["key"]) == {"key": b"1"}
assert "sqlalchemy" not in sys.modules
"""
    finished_record(tmp_path / "run", [trial("a")])
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


@pytest.mark.parametrize(
    "read",
    [
        lambda store: store.scores(ScoreFilter(source="humans")),
        lambda store: store.scores(ScoreFilter(case=1)),
        lambda store: store.scores(ScoreFilter(since=date(2020, 1, 1))),
        lambda store: store.scores({"name": "exact"}),
        lambda store: store.list_experiments("replies"),
        lambda store: store.get_experiment(None),
    ],
)
def test_a_read_that_could_match_nothing_is_refused(files_setting, read):
    with open_store(files_setting) as store, pytest.raises(UsageError):
        read(store)

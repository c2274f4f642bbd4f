"""A real PostgreSQL server on loopback, for as long as a test session needs it.

Import the fixtures into a conftest: `postgres_url` is a fresh, empty database.
"""

import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import contextmanager
from pathlib import Path

import pytest

PASSWORD = "pg-test-pa55word"


def find_programs():
    """The folder of the server's programs: the one on PATH (conda-forge), else Debian's newest."""
    if on_path := shutil.which("initdb"):
        return Path(on_path).resolve().parent
    found = Path("/usr/lib/postgresql").glob("*/bin/initdb")
    newest = max(found, key=lambda path: float(path.parts[-3]), default=None)
    return newest and newest.parent


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class PostgresServer:
    def __init__(self, programs, folder, *, fsync=False):
        self._programs = programs
        self._folder = folder
        self._fsync = fsync
        self._process = None
        self._account = {}
        self.port = free_port()
        if os.geteuid() == 0:
            # The server refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)
            self._account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        (folder / "password").write_text(PASSWORD)
        (folder / "password").chmod(0o644)
        options = "-D data -U assay -A scram-sha-256 --pwfile password -E UTF8 --no-locale -N"
        command = [programs / "initdb", *options.split()]
        subprocess.run(command, cwd=folder, check=True, capture_output=True, **self._account)

    def url(self, database="postgres"):
        return f"postgresql://assay:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        """The URL of an empty database."""
        import psycopg

        name = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def start(self):
        import psycopg

        command = [self._programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-k", ""]
        command += ["-p", str(self.port), "-c", f"fsync={self._fsync}"]
        log = self._folder / "log"
        with log.open("ab") as output:
            self._process = subprocess.Popen(
                command, cwd=self._folder, stdout=output, stderr=output, **self._account
            )
        deadline = time.monotonic() + 120
        while True:
            try:
                return psycopg.connect(self.url()).close()
            except psycopg.OperationalError:
                if self._process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"PostgreSQL did not start:\n{log.read_text()}") from None
                time.sleep(0.05)

    def crash(self):
        """Stop every server process at once, with no checkpoint. `start` then recovers."""
        if self._process is not None:
            self._process.send_signal(signal.SIGQUIT)
            self._process.wait()
            self._process = None


@contextmanager
def running_postgres(**options):
    """A server of the caller's own. The test is skipped where there is none to start."""
    pytest.importorskip("psycopg", reason="the postgres extra is not installed")
    programs = find_programs()
    if programs is None:
        pytest.skip("no PostgreSQL server is installed (Debian's or conda-forge's `postgresql`)")
    # Not under pytest's temporary folder, which only its owner may enter.
    with tempfile.TemporaryDirectory(prefix="assay-postgres-") as folder:
        server = PostgresServer(programs, Path(folder), **options)
        try:
            server.start()
            yield server
        finally:
            server.crash()


@pytest.fixture(scope="session")
def postgres_server():
    with running_postgres() as server:
        yield server


@pytest.fixture
def postgres_url(postgres_server):
    return postgres_server.new_database()

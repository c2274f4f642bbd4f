"""The contract suite's stores.

To put another backend under it, add its name to `BACKENDS` and a `NAME_setting` fixture that gives
the settings of an empty store. If its orgs need settings of their own, extend `other_org` too.
"""

import uuid

import pytest

from assay.stores import open_store, publish_record
from tests.support.postgres import postgres_server, postgres_url  # noqa: F401
from tests.support.service import shared_service  # noqa: F401
from tests.support.stored_runs import finished_record

BACKENDS = ["files", "sqlite", "postgres", "clickhouse", "assay"]


@pytest.fixture
def files_setting(tmp_path):
    return {"backend": "files", "path": str(tmp_path / "scores")}


@pytest.fixture
def sqlite_setting(tmp_path):
    return {"backend": "sqlite", "path": str(tmp_path / "scores.db")}


@pytest.fixture(scope="session")
def shared_postgres_url(postgres_server):  # noqa: F811
    return postgres_server.new_database()


@pytest.fixture
def postgres_setting(shared_postgres_url):
    """An org of its own is as empty as a new database, and much quicker to make."""
    return {"backend": "postgres", "url": shared_postgres_url, "org": uuid.uuid4().hex}


@pytest.fixture
def clickhouse_setting(clickhouse_url):
    return {"backend": "clickhouse", "url": clickhouse_url, "org": uuid.uuid4().hex}


@pytest.fixture
def assay_setting(shared_service):  # noqa: F811
    return shared_service.org().store_setting


@pytest.fixture(params=BACKENDS)
def setting(request):
    return request.getfixturevalue(f"{request.param}_setting")


@pytest.fixture
def store(setting):
    with open_store(setting) as opened:
        yield opened


@pytest.fixture
def other_org(store, setting, request):
    """The same store, as another org sees it."""
    if setting["backend"] == "assay":
        return open_store(request.getfixturevalue("shared_service").org().store_setting)
    return store.for_org(f"{store.org}-other")


@pytest.fixture
def publish(store, tmp_path):
    """Write a finished record of these trials, and publish it."""

    def publish(trials, cases=None, to=store, **fields):
        record = finished_record(tmp_path / uuid.uuid4().hex, trials, cases, **fields)
        publish_record(record, to)
        return record

    return publish

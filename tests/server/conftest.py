import asyncio
import threading

import pytest

from tests.support.model_server import ModelServer
from tests.support.postgres import postgres_server, postgres_url  # noqa: F401
from tests.support.service import answer, service_in_thread


@pytest.fixture(scope="session")
def gateway_server():
    with ModelServer() as server:
        yield server


@pytest.fixture
def gateway(gateway_server):
    gateway_server.script(answer)
    gateway_server.requests.clear()
    return gateway_server


@pytest.fixture
def release(gateway):
    """Until it is set, the gateway keeps every call whose prompt has "wait" in it."""
    released = threading.Event()

    async def step(seen):
        while "wait" in seen.prompt and not released.is_set():
            await asyncio.sleep(0.01)
        return answer(seen)

    gateway.script(step)
    yield released
    released.set()


@pytest.fixture(scope="session")
def on_sqlite(tmp_path_factory, gateway_server):
    data = tmp_path_factory.mktemp("service")
    with service_in_thread(data, gateway=gateway_server.url, run_concurrency=4) as running:
        yield running


@pytest.fixture(scope="session")
def on_postgres(tmp_path_factory, gateway_server, postgres_server):  # noqa: F811
    settings = {"database": postgres_server.new_database(), "gateway": gateway_server.url}
    data = tmp_path_factory.mktemp("service")
    with service_in_thread(data, run_concurrency=4, **settings) as running:
        yield running


@pytest.fixture
def service(on_sqlite, gateway):
    return on_sqlite


@pytest.fixture(params=["on_sqlite", "on_postgres"])
def each_service(request, gateway):
    return request.getfixturevalue(request.param)


@pytest.fixture
def org(service):
    return service.org(holder="ana")


@pytest.fixture
def each_org(each_service):
    """An org on each database, for what the service's own tables hold."""
    return each_service.org(holder="ana")

"""Fixtures and helpers for tests that call a model on loopback."""

import asyncio

import pytest

from assay.models import transport
from assay.tracing.capture import Capture
from assay.tracing.processes import children
from tests.support.model_server import ModelServer

_PROVIDER_VARIABLES = (
    "OPENAI_API_KEY OPENAI_BASE_URL OPENAI_API_VERSION ANTHROPIC_API_KEY ANTHROPIC_BASE_URL "
    "AZURE_OPENAI_API_KEY AZURE_OPENAI_AD_TOKEN AZURE_OPENAI_ENDPOINT"
)


@pytest.fixture
def server(monkeypatch, tmp_path):
    """A model server, with quick retries, in an empty project and with no provider's variables."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(transport, "FIRST_BACKOFF_SECONDS", 0.001)
    for name in _PROVIDER_VARIABLES.split():
        monkeypatch.delenv(name, raising=False)
    with ModelServer() as running:
        yield running


async def traced(work, repeat=0):
    """Await `work` as the runner would. Gives its result or exception, and its spans."""

    async def trial():
        capture = Capture("case", repeat)
        try:
            result = await work
        except Exception as error:
            result = error
        return result, capture.finish()

    children.begin_run()
    return await asyncio.create_task(trial())

"""Where trial processes can be started: on a Dask cluster's workers, or on this machine."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any, Protocol

from assay.core.errors import InfrastructureError, UsageError
from assay.core.failures import describe_failure
from assay.core.lazy import require_extra
from assay.workflows.cluster import relay

LOCAL = "local"
_CONNECT_S = 10.0
_ANSWER_S = 30.0
_GLANCE_S = 0.2


class Pool(Protocol):
    async def workers(self) -> dict[str, int]:
        """How many processes each worker may run, by its address."""

    async def reach(self, worker: str) -> None:
        """Make a worker ready for `call`, or raise UsageError if it cannot serve."""

    async def call(
        self, worker: str, action: relay.Action, key: str, data: bytes = b""
    ) -> bytes | None: ...


class LocalPool:
    """One machine needs no scheduler, and so no port through which others could run code."""

    def __init__(self) -> None:
        self._relay = relay.Relay()

    async def workers(self) -> dict[str, int]:
        usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
        return {LOCAL: usable or os.cpu_count() or 1}

    async def reach(self, worker: str) -> None:
        """The relay is in this process."""

    async def call(
        self, worker: str, action: relay.Action, key: str, data: bytes = b""
    ) -> bytes | None:
        return await self._relay.handle(action, key, data)


class DaskPool:
    def __init__(self, client: Any, address: str) -> None:
        self._client = client
        self._address = address

    async def workers(self) -> dict[str, int]:
        # A call would go on trying to reconnect long after the client has seen the line drop.
        asking = asyncio.ensure_future(asyncio.wait_for(self._threads(), _ANSWER_S))
        try:
            while not asking.done() and self._client.status == "running":
                await asyncio.wait([asking], timeout=_GLANCE_S)
            if asking.done() and asking.exception() is None:
                return asking.result()
        finally:
            asking.cancel()
        raise InfrastructureError(f"The Dask scheduler at {self._address} stopped answering.")

    async def _threads(self) -> dict[str, int]:
        return dict(await self._client.nthreads())

    async def reach(self, worker: str) -> None:
        async with asyncio.timeout(_ANSWER_S):
            answers = await self._client.run(relay.install, workers=[worker], on_error="return")
        answer = answers[worker]
        if isinstance(answer, OSError):
            raise answer
        if isinstance(answer, BaseException):
            raise UsageError(
                f"It cannot import Assay ({describe_failure(answer)}). Install it there."
            )
        if answer != relay.versions():
            raise UsageError(f"It has {answer}, and this run has {relay.versions()}.")

    async def call(
        self, worker: str, action: relay.Action, key: str, data: bytes = b""
    ) -> bytes | None:
        client, arguments = self._client, {"action": action, "key": key, "data": data}
        if client.direct_to_workers:
            calling = getattr(client.rpc(worker), relay.HANDLER)(**arguments)
        else:
            calling = client.scheduler.proxy(msg={"op": relay.HANDLER, **arguments}, worker=worker)
        async with asyncio.timeout(_ANSWER_S):
            answer: bytes | None = await calling
        return answer


@asynccontextmanager
async def open_pool(executor: Any) -> AsyncIterator[Pool]:
    if executor == LOCAL:
        yield LocalPool()
        return
    require_extra("distributed", "dask", "Running on a Dask cluster")
    address, settings = _destination(executor)
    client = await _connect(address, settings)
    try:
        yield DaskPool(client, address)
    finally:
        with suppress(OSError):
            await client.close(timeout=relay.EXIT_S)


def _destination(executor: Any) -> tuple[str, dict[str, Any]]:
    """A user's client may belong to another loop, so the run makes its own in its likeness."""
    from distributed import Client

    if isinstance(executor, str) and ":" in executor:
        return executor, {}
    if not isinstance(executor, Client):
        raise UsageError(
            f"{executor!r} is not a place to run trials. Give a Dask scheduler's address, such as "
            '"tcp://10.0.0.5:8786", or "local", or from Python a distributed.Client.'
        )
    if executor.scheduler is None:
        raise UsageError("The Dask client is not connected to a scheduler.")
    settings = {"security": executor.security, "direct_to_workers": executor.direct_to_workers}
    return executor.scheduler.address, settings


async def _connect(address: str, settings: dict[str, Any]) -> Any:
    import distributed

    make: Any = distributed.Client
    try:
        return await make(
            address, asynchronous=True, set_as_default=False, timeout=_CONNECT_S, **settings
        )
    except OSError as error:
        raise InfrastructureError(
            f"No Dask scheduler answers at {address}. Check the address, and that it is running."
        ) from error
    except (ValueError, TypeError, RuntimeError) as error:
        raise UsageError(f"The Dask address {address!r} cannot be used: {error}") from error

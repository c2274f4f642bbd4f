"""Where trial processes can be started: on a Dask cluster's workers, or on this machine."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, Protocol

from assay.core.importing import outside_variables
from assay.core.lazy import require_extra
from assay.workflows.project.options import ONE_PROCESS
from assay.workflows.workers import relay

LOCAL = "local"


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

    def __init__(
        self, folder: Path | None = None, variables: dict[str, str] | None = None, size: int = 0
    ) -> None:
        self._size = size
        self._relay = relay.Relay(folder, variables)

    async def workers(self) -> dict[str, int]:
        usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
        return {LOCAL: self._size or usable or os.cpu_count() or 1}

    async def reach(self, worker: str) -> None:
        """The relay is in this process."""

    async def call(
        self, worker: str, action: relay.Action, key: str, data: bytes = b""
    ) -> bytes | None:
        return await self._relay.handle(action, key, data)


@asynccontextmanager
async def open_pool(executor: Any) -> AsyncIterator[Pool]:
    if executor in (LOCAL, ONE_PROCESS):
        yield LocalPool() if executor == LOCAL else LocalPool(variables=outside_variables(), size=1)
        return
    require_extra("distributed", "dask", "Running on a Dask cluster")
    from assay.workflows.workers.dask_pool import connect_to

    async with connect_to(executor) as pool:
        yield pool

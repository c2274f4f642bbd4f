"""Watches the HTTP clients that an application loads, for as long as a run lasts."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import wraps
from typing import Any

from assay.core.file_activity import observing_files
from assay.tracing.capture import current_capture
from assay.tracing.hooks import watching
from assay.tracing.processes import children
from assay.tracing.programs import note_program
from assay.tracing.threads import Function, Patch
from assay.tracing.unread import follow_aiohttp, follow_http_client, follow_urllib, follow_urllib3

_for_life = ExitStack()


@contextmanager
def watching_clients() -> Iterator[None]:
    """`watching`, with the model calls of the application's own clients."""
    hooks = {
        "httpx": _follow_httpx,
        "httpx2": _follow_httpx,
        "http.client": follow_http_client,
        "urllib.request": follow_urllib,
        "urllib3.connectionpool": follow_urllib3,
        "aiohttp": follow_aiohttp,
        "multiprocessing.process": _follow_processes,
    }
    with watching(hooks), observing_files(note_program):
        yield


def watching_imports(replay: object) -> AbstractContextManager[None]:
    """A run that replays needs to know what the project sends to providers as it is loaded."""
    return watching_clients() if replay else nullcontext()


def _follow_httpx(httpx: Any, patch: Patch) -> None:
    # The parsers load at the first POST, since many libraries import httpx and never use it.
    def wrap(send: Function) -> Function:
        @wraps(send)
        def observed(client: Any, request: Any, **options: Any) -> Any:
            if request.method != "POST":
                return send(client, request, **options)
            from assay.models.httpx_hooks import send_observed

            return send_observed(httpx, send, client, request, **options)

        return observed

    def wrap_async(send: Function) -> Function:
        @wraps(send)
        async def observed(client: Any, request: Any, **options: Any) -> Any:
            if request.method != "POST":
                return await send(client, request, **options)
            from assay.models.httpx_hooks import send_observed_async

            return await send_observed_async(httpx, send, client, request, **options)

        return observed

    # `send` is given a request before the client's `auth` and event hooks have added to it.
    name = "_send_single_request" if hasattr(httpx.Client, "_send_single_request") else "send"
    patch(httpx.Client, name, wrap)
    patch(httpx.AsyncClient, name, wrap_async)


def _follow_processes(module: Any, patch: Patch) -> None:
    def wrap(start: Function) -> Function:
        @wraps(start)
        def followed(process: Any) -> None:
            if current_capture() is not None:
                process._assay_watch = _SpawnedWatch()
            start(process)

        return followed

    patch(module.BaseProcess, "start", wrap)


class _SpawnedWatch:
    """A spawned process inherits no hooks. Unpickling this there puts them in place."""

    def __reduce__(self) -> tuple[Function, tuple[str]]:
        return _watch_spawned, (children.file(),)


def _watch_spawned(file: str) -> None:
    _for_life.enter_context(watching_clients())
    children.report_to(file)

"""Serves an application until a signal stops it."""

import gc
import socket
import sys
from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import Any

import uvicorn
from starlette.types import ASGIApp

from assay.core.errors import UsageError
from assay.server.connections import TimedConnection, room_for_connections, timed

# A read gives up the interpreter at each row, and by default would wait 5 ms for it each time
# that a run is busy.
_SWITCH_INTERVAL_S = 0.0001
_YOUNG_OBJECTS = 20_000
_BACKLOG = 2048
_TICKS_BETWEEN_CHECKS = 5


def listen(host: str, port: int) -> tuple[socket.socket, str]:
    """A listening socket and its URL. Port 0 takes any free one."""
    is_v6 = ":" in host
    try:
        family = socket.AF_INET6 if is_v6 else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        raise UsageError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --host or --port."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener, f"http://{f'[{host}]' if is_v6 else host}:{listener.getsockname()[1]}"


class Server(uvicorn.Server):
    """`on_stop` is called at the signal, so that requests which wait for runs can be answered."""

    def __init__(
        self,
        app: ASGIApp,
        on_stop: Callable[[], None] = lambda: None,
        *,
        access_log: bool = False,
        client_timeout_s: float = 20,
        proxy_headers: bool = True,
    ) -> None:
        protocol: Any = partial(
            TimedConnection, timeout_s=client_timeout_s, room=room_for_connections()
        )
        config = uvicorn.Config(
            app,
            http=protocol,
            ws="none",
            log_level="info" if access_log else "warning",
            access_log=access_log,
            server_header=False,
            proxy_headers=proxy_headers,
            timeout_keep_alive=75,  # Longer than proxies keep an idle connection.
            timeout_graceful_shutdown=20,
        )
        super().__init__(config)
        self._on_stop = on_stop

    async def on_tick(self, counter: int) -> bool:
        if counter % _TICKS_BETWEEN_CHECKS == 0:
            for connection in timed(self.server_state.connections):
                connection.check_time()
        return await super().on_tick(counter)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self._on_stop()
        self.force_exit, self.should_exit = self.should_exit, True

    def run(self, sockets: list[socket.socket] | None = None) -> None:
        sys.setswitchinterval(_SWITCH_INTERVAL_S)
        gc.set_threshold(_YOUNG_OBJECTS)
        gc.freeze()  # Or every full collection would pause all requests to walk the libraries.
        super().run(sockets)

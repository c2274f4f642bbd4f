"""Asks the system what the old code's processes have open, since native code raises no event."""

import os
import re
import socket
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from ipaddress import ip_address
from typing import Any
from urllib.parse import urlsplit

import psutil

from assay.workflows.workers.watch.layout import Layout
from assay.workflows.workers.watch.listeners import listener_at
from assay.workflows.workers.watch.servers import require_no_application

_HTTPS_PORT = 443


class NativeActivity:
    """Made before the old code starts, and sampled while it runs."""

    def __init__(self, layout: Layout, variables: Mapping[str, str]) -> None:
        self._layout = layout
        self._words = [word for value in variables.values() for word in re.split(r"[\s,]", value)]
        before = _all_connections()
        self._before = {(each.laddr, each.raddr) for each in before}
        self._up_before = {each.laddr.port for each in before if each.status == psutil.CONN_LISTEN}
        self._called: set[tuple[str, int]] = set()
        self._visited: set[int] = set()
        """Local servers with a new connection. The system keeps a closed one for a minute."""
        self._own_ports: set[int] = set()
        self._assays_ports: set[int] = set()

    def sample(self, watched: Iterable[int]) -> list[tuple[str, str]]:
        """The path and mode of each file that is open now. Connections are kept for later."""
        files, everyones = [], _all_connections()
        for process in _with_descendants(watched):
            with suppress(psutil.Error):
                own = [each for each in everyones if each.pid == process.pid]
                for connection in own if everyones else process.net_connections("tcp"):
                    if connection.status == psutil.CONN_LISTEN:
                        self._own_ports.add(connection.laddr.port)
                    elif connection.raddr and connection.laddr.port not in self._own_ports:
                        self._called.add((connection.raddr.ip, connection.raddr.port))
                files += [(file.path, getattr(file, "mode", "r")) for file in process.open_files()]
        for each in everyones:
            if each.raddr and each.pid == os.getpid():
                self._assays_ports.add(each.raddr.port)
            elif each.raddr and (each.laddr, each.raddr) not in self._before:
                self._visited |= {each.laddr.port, each.raddr.port} & self._up_before
        return files

    def require_no_application(self, judged: Collection[int], *, had_program: bool) -> None:
        """Hold the servers that the watch did not see called to its rules, by address alone."""
        called = set(self._called)
        for port in self._visited - self._assays_ports:
            # A closed connection has no owner, so the server must be tied to this project.
            is_named = had_program and self._address_in_variables(port) is not None
            if is_named or listener_at(self._layout, port).file:
                called.add(("localhost", port))
        for host, port in sorted(called):
            if port not in (*judged, *self._own_ports, _HTTPS_PORT):
                address = self._address_in_variables(port) or f"{self._name_of(host)}:{port}"
                require_no_application(self._layout, address)

    def _address_in_variables(self, port: int) -> str | None:
        for word in self._words:
            with suppress(ValueError):
                parts = urlsplit(word if "://" in word else f"//{word}")
                if parts.hostname and parts.port == port:
                    return word
        return None

    def _name_of(self, host: str) -> str:
        """As `shared_services` lists it, if it does."""
        if host == "localhost":
            return host
        address = getattr(ip_address(host), "ipv4_mapped", None) or ip_address(host)
        if address.is_loopback:
            return "localhost"
        for listed in sorted(self._layout.shared_services):
            with suppress(OSError):
                name = listed.partition(":")[0]
                if any(found[4][0] == str(address) for found in socket.getaddrinfo(name, None)):
                    return name
        return str(address) if address.version == 4 else f"[{address}]"


def _with_descendants(watched: Iterable[int]) -> Iterator[psutil.Process]:
    """Only descendants of this process, since the id of one that has ended may be another's."""
    ids, old = set(watched), set()
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if process.pid in ids or process.ppid() in old:
                old.add(process.pid)
                yield process


def _all_connections() -> list[Any]:
    with suppress(psutil.AccessDenied):  # macOS shows them only to root.
        return psutil.net_connections("tcp")
    return []

"""`assay ui`: one project's pages, for the user who started it."""

import os
import socket
import sys
from itertools import islice
from pathlib import Path

from starlette.requests import Request

from assay.core.errors import AssayError, UsageError
from assay.core.redaction import redact
from assay.server.pages.page_request import Viewer
from assay.server.pages.site import Site
from assay.server.problems import ProblemError, as_problem
from assay.workflows.browsing.project import ProjectResults

_LOOPBACK = frozenset({"127.0.0.1", "localhost", "[::1]"})
_CONNECTIONS = (Path("/proc/net/tcp"), Path("/proc/net/tcp6"))
_TIME_WAIT = "06"


class ProjectSite(Site):
    def __init__(self, results: ProjectResults) -> None:
        self._viewer = Viewer(results, results.project.root.name)

    async def admit(self, request: Request) -> Viewer:
        # Another site can point its own name at this machine, and would then be the same origin.
        host = request.headers.get("host", "").lower()
        name, _, port = host.rpartition(":")
        if (name if port.isdecimal() else host) not in _LOOPBACK:
            raise ProblemError(403, "These pages answer only at 127.0.0.1 and localhost.")
        if request.client and _is_another_user(request.client, request.scope["server"]):
            raise ProblemError(403, "These pages answer only the user who ran `assay ui`.")
        return self._viewer

    def explain(self, error: Exception) -> ProblemError:
        if isinstance(error, AssayError) and not isinstance(error, ProblemError):
            return ProblemError(400 if isinstance(error, UsageError) else 503, redact(str(error)))
        return as_problem(error)


def _is_another_user(client: tuple[str, int], server: tuple[str, int]) -> bool:
    """Whether Linux, which names the owner of each socket, has a stranger at the client's end."""
    near, far, has_rows = _as_listed(*client), _as_listed(*server), False
    for table in filter(Path.exists, _CONNECTIONS):
        with table.open() as lines:
            for row in map(str.split, islice(lines, 1, None)):
                has_rows = True
                if row[1].endswith(near) and row[2].endswith(far) and row[3] != _TIME_WAIT:
                    # An end that was closed has no inode, and is listed as root's.
                    return int(row[7]) not in (0, os.geteuid()) or row[9] == "0"
    return has_rows  # It has hung up, so no one knows who it was.


def _as_listed(host: str, port: int) -> str:
    """An IPv4 address in those tables. Mapped into IPv6, it ends in the same way."""
    return f"{int.from_bytes(socket.inet_aton(host), sys.byteorder):08X}:{port:04X}"

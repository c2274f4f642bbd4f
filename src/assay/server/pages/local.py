"""`assay ui`: one project's pages, for the user who started it."""

import os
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
        if request.client and _is_another_user(request.client.port, request.scope["server"][1]):
            raise ProblemError(403, "These pages answer only the user who ran `assay ui`.")
        return self._viewer

    def explain(self, error: Exception) -> ProblemError:
        if isinstance(error, AssayError) and not isinstance(error, ProblemError):
            return ProblemError(400 if isinstance(error, UsageError) else 503, redact(str(error)))
        return as_problem(error)


def _is_another_user(client_port: int, port: int) -> bool:
    """Whether Linux, which names the owner of each end of a connection, has a stranger at one."""
    tables = [table.read_text().splitlines()[1:] for table in _CONNECTIONS if table.exists()]
    ports = {f":{client_port:04X}", f":{port:04X}"}
    rows = (line.split() for table in tables for line in table)
    ends = [row for row in rows if {row[1][-5:], row[2][-5:]} == ports and row[3] != _TIME_WAIT]
    if not ends:
        return any(tables)  # It has hung up, so no one knows who it was.
    # An end that was closed has no inode, and is listed as root's.
    return any(int(row[7]) not in (0, os.geteuid()) or row[9] == "0" for row in ends)

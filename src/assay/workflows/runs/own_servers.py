"""Finds the servers that speak a model's API and may run the project's code."""

import json
import sys
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

from assay.config import Project
from assay.core.git import GitError, git_text
from assay.core.sources import is_project_file, project_modules
from assay.workflows.project.tree import has_modelfile
from assay.workflows.workers.watch.layout import LAYOUT_FILE, Layout, RefusedError
from assay.workflows.workers.watch.listeners import listener_at, listening_sockets
from assay.workflows.workers.watch.servers import LOCAL_HOSTS, OLLAMA_PORT, require_no_application


def live_servers(
    project: Project, endpoints: Collection[str], outside: Collection[str]
) -> tuple[str, ...]:
    """Those that replay must not answer for. One that is down may have been seen `outside`."""
    up = {port for _, port in listening_sockets()}
    return tuple(
        server
        for server in _own_servers(project, endpoints)
        if server not in outside or urlsplit(f"//{server}").port in up
    )


def outside_servers(project: Project, endpoints: Iterable[str]) -> tuple[str, ...]:
    """Those on this machine that are up, and none of the project's."""
    local = [url for url in endpoints if urlsplit(url).hostname in LOCAL_HOSTS]
    own = _own_servers(project, local) if local else []
    return tuple(sorted({urlsplit(url).netloc for url in local}.difference(own)))


def _own_servers(project: Project, endpoints: Collection[str]) -> list[str]:
    """Each as "host:port". They are those that a run of the merge-base would refuse or doubt."""
    repository = project.root
    with suppress(GitError):
        repository = Path(git_text(repository, "rev-parse", "--show-toplevel")).resolve()
    shared = project.settings.shared_services
    facts = {
        **dict.fromkeys(("changed", "untracked", "built", "maybe_built", "other_checkouts"), ()),
        "repository": str(repository),
        "shared": [sys.prefix] if not repository.is_relative_to(sys.prefix) else [],
        "shared_services": shared,
        "has_modelfile": any(urlsplit(url).port == OLLAMA_PORT for url in endpoints)
        and has_modelfile(repository),
    }
    found = []
    for server, url in {urlsplit(url).netloc: url for url in sorted(endpoints)}.items():
        with TemporaryDirectory() as scratch:
            Path(scratch, LAYOUT_FILE).write_text(json.dumps(facts | {"worktree": scratch}))
            layout = Layout(Path(scratch))
            with suppress(RefusedError):
                require_no_application(layout, url, is_model=True)
            is_doubted = any(kind == "doubt" for kind, _ in layout.notes()[0])
            if layout.problem() or is_doubted or _is_served_here(layout, url, repository):
                found.append(server)
    return found


def _is_served_here(layout: Layout, url: str, repository: Path) -> bool:
    """Whether this very process listens there, with code of the project loaded."""
    parts = urlsplit(url)
    names = {name for host in LOCAL_HOSTS for name in (host, f"{host}:{parts.port}")}
    if parts.hostname not in LOCAL_HOSTS or not names.isdisjoint(layout.shared_services):
        return False
    files = (scope.get("__file__") for _, scope in project_modules())
    return listener_at(layout, parts.port or 0).is_this_process and any(
        file and is_project_file(file) and Path(file).is_relative_to(repository) for file in files
    )

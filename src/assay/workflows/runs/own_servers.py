"""Finds the servers and workers that may run the project's code."""

import json
import os
import sys
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

from assay.config import Project
from assay.core.file_activity import server_address
from assay.core.git import GitError, repository_of
from assay.core.importing import files_used_by_imports, only_asked_by_imports
from assay.core.sources import is_project_file, project_modules
from assay.workflows.project.tree import has_modelfile
from assay.workflows.project.uses import DOWN, SERVING
from assay.workflows.workers.watch.layout import LAYOUT_FILE, Layout, RefusedError
from assay.workflows.workers.watch.listeners import (
    ancestors,
    inspect_processes,
    listener_at,
    listening_sockets,
)
from assay.workflows.workers.watch.servers import LOCAL_HOSTS, OLLAMA_PORT, require_no_application

_START_TIME = 19
"""Its place in /proc/PID/stat, after the command's name."""


def live_servers(
    project: Project, endpoints: Collection[str], outside: Collection[str]
) -> tuple[str, ...]:
    """Those that replay must not answer for. One that is down may have been seen `outside`."""
    own = [
        server
        for server in _own_servers(project, endpoints)
        if server not in outside or is_up(server)
    ]
    return tuple(dict.fromkeys((*own, *_reached_by_imports(project, endpoints))))


def _reached_by_imports(project: Project, endpoints: Iterable[str]) -> Iterator[str]:
    """The project may have left something there that requests refer to, such as a prompt."""
    for parts in map(urlsplit, sorted(endpoints)):
        port = parts.port or (443 if parts.scheme == "https" else 80)
        address = server_address(parts.hostname or "", port)
        is_listed = {parts.hostname, address}.intersection(project.settings.shared_services)
        is_harmless = is_listed or only_asked_by_imports.get(parts.netloc)
        if ("server", address) in files_used_by_imports and not is_harmless:
            yield parts.netloc


def outside_servers(project: Project, endpoints: Iterable[str]) -> tuple[str, ...]:
    """Those on this machine that are up, and none of the project's."""
    local = [url for url in endpoints if urlsplit(url).hostname in LOCAL_HOSTS]
    own = _own_servers(project, local) if local else []
    return tuple(sorted({urlsplit(url).netloc for url in local}.difference(own)))


def started_from_tree(
    project: Project, endpoints: Collection[str]
) -> Iterator[tuple[str, str, int]]:
    """The servers that run a file of the tree, that file, and when their newest process began.

    That is in nanoseconds, as files' times are. A server that reloads has a newer one.
    """
    local = [url for url in endpoints if urlsplit(url).hostname in LOCAL_HOSTS]
    for url, layout in _with_layouts(project, local) if local else ():
        listener = listener_at(layout, urlsplit(url).port or 80)
        if listener.file and os.getpid() not in listener.processes and not _is_listed(layout, url):
            yield urlsplit(url).netloc, listener.file, max(map(_started_at, listener.processes))


def workers_from_tree(project: Project) -> Iterator[tuple[int, str, int]]:
    """Likewise for the other Python processes that were started in the tree, each by its id."""
    own = set(ancestors())
    for _, layout in _with_layouts(project, [""]):
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                is_python = (process / "exe").readlink().name.startswith("python")
                is_here = is_python and (process / "cwd").readlink().is_relative_to(
                    layout.repository
                )
                file = is_here and process not in own and inspect_processes(layout, [process]).file
                if file:
                    yield int(process.name), file, _started_at(int(process.name))


def notes_on_servers(project: Project, addresses: Collection[str]) -> Iterator[tuple[str, str]]:
    """Of those that a run tried to reach, which are down, and since when the tree's have run."""
    local = [x for x in addresses if urlsplit(f"//{x}").hostname in LOCAL_HOSTS]
    if sys.platform != "linux":
        return
    up = list(filter(is_up, local))
    yield from ((DOWN, address) for address in local if address not in up)
    for server, _, started in started_from_tree(project, [f"http://{x}" for x in up]):
        yield SERVING, f"{started} {server}"


def is_up(local_address: str) -> bool:
    return urlsplit(f"//{local_address}").port in {port for _, port in listening_sockets()}


def _started_at(process: int) -> int:
    stat = Path(f"/proc/{process}/stat").read_bytes()
    ticks = int(stat.rpartition(b")")[2].split()[_START_TIME]) + 1
    boot = time.time_ns() - time.clock_gettime_ns(time.CLOCK_BOOTTIME)
    return boot + ticks * 10**9 // os.sysconf("SC_CLK_TCK")


def _own_servers(project: Project, endpoints: Collection[str]) -> list[str]:
    """Each as "host:port". They are those that a run of the merge-base would refuse or doubt."""
    found = []
    for url, layout in _with_layouts(project, endpoints):
        with suppress(RefusedError):
            require_no_application(layout, url, is_model=True)
        is_doubted = any(kind == "doubt" for kind, _ in layout.notes()[0])
        if layout.problem() or is_doubted or _is_served_here(layout, url):
            found.append(urlsplit(url).netloc)
    return found


def _with_layouts(project: Project, endpoints: Collection[str]) -> Iterator[tuple[str, Layout]]:
    """An address of each server, and the tree as the watch on a merge-base would know it."""
    repository = project.root
    with suppress(GitError):
        repository = repository_of(repository)
    facts = {
        **dict.fromkeys(("changed", "untracked", "built", "maybe_built", "other_checkouts"), ()),
        "repository": str(repository),
        "shared": [sys.prefix] if not repository.is_relative_to(sys.prefix) else [],
        "shared_services": project.settings.shared_services,
        "has_modelfile": any(urlsplit(url).port == OLLAMA_PORT for url in endpoints)
        and has_modelfile(repository),
    }
    for url in {urlsplit(url).netloc: url for url in sorted(endpoints)}.values():
        with TemporaryDirectory() as scratch:
            Path(scratch, LAYOUT_FILE).write_text(json.dumps(facts | {"worktree": scratch}))
            yield url, Layout(Path(scratch))


def _is_served_here(layout: Layout, url: str) -> bool:
    """Whether this very process listens there, with code of the project loaded."""
    parts = urlsplit(url)
    if parts.hostname not in LOCAL_HOSTS or _is_listed(layout, url):
        return False
    files = (scope.get("__file__") for _, scope in project_modules())
    return os.getpid() in listener_at(layout, parts.port or 0).processes and any(
        file and is_project_file(file) and Path(file).is_relative_to(layout.repository)
        for file in files
    )


def _is_listed(layout: Layout, local_url: str) -> bool:
    names = {x for host in LOCAL_HOSTS for x in (host, f"{host}:{urlsplit(local_url).port}")}
    return not names.isdisjoint(layout.shared_services)

"""Finds other work that a run used in place of its own code's, which then went untested.

That is a cache, or a build, a copy, a package, a server or a variable that is out of date. A
stored baseline may also have had a build of this branch, or settings that are gone.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from assay.core.file_activity import unobserved
from assay.core.git import SUBMODULE, GitError, git, git_grep, git_names, git_text
from assay.core.results import Doubt
from assay.core.sources import is_installed
from assay.targets.recorded import Recorded
from assay.workflows.project.copies import imported_copies, installed_places, is_other_version
from assay.workflows.project.inventory import last_installed
from assay.workflows.project.patterns import absolute_patterns, is_listed
from assay.workflows.project.snapshot import uses_of
from assay.workflows.project.tree import is_dependency_file
from assay.workflows.project.uses import written_at
from assay.workflows.runs.footprint import IF_UNRELATED, Footprint, defines_evals
from assay.workflows.runs.stale_files import (
    baselines_builds,
    baselines_outputs,
    builds,
    caches,
    files_beside_records,
    is_tools,
    unwatched_caches,
)
from assay.workflows.runs.stale_settings import lost_settings, new_settings, old_settings


def doubts_of_leftovers(seen: Footprint) -> list[Doubt]:
    """The first of each kind."""
    kinds = (
        *(_copies, _unread_copies, _submodules, _packages),
        *(caches, builds, baselines_builds, baselines_outputs, _older_outputs, _cassettes),
        *(_old_servers, _old_workers, _cache_servers, files_beside_records, unwatched_caches),
        *(old_settings, new_settings, lost_settings, _leaked_answers),
    )
    needs_no_diff = (caches, builds, _older_outputs, lost_settings)
    found = []
    for kind in needs_no_diff if seen.lacks_commit else kinds:
        with suppress(GitError, OSError, StopIteration), unobserved():
            found.append(Doubt(next(kind(seen))))
    return found


def _copies(seen: Footprint) -> Iterator[str]:
    """In site-packages, or in another working tree."""
    for name, home, copy in imported_copies(seen.top, seen.changed):
        if is_other_version(copy, seen.top, name) or _lacks(seen, home, copy, name):
            yield (
                f"This run imported the copy in {home}, and not the changed {name}. "
                "Install the project again from here, or with `pip install -e`."
            )


def _unread_copies(seen: Footprint) -> Iterator[str]:
    """Those that a server or a command may have run, if the change does not show."""
    for name in seen.unread:
        for copy in filter(
            Path.is_file, installed_places(seen.top, name, seen.run.spec.tree.ignored)
        ):
            is_old = b"" != copy.read_bytes() == seen.old_content(name)
            if is_old and (seen.top / name).exists() and seen.is_unmoved:
                yield (
                    f"{seen.shown(str(copy))} is the baseline's version of {seen.shown(name)}, and "
                    f"another program may have run it. Install the project again. {IF_UNRELATED}"
                )


def _lacks(seen: Footprint, home: Path, copy: Path, name: str) -> bool:
    """Whether a package was installed from the project before this file was added to it."""
    if copy.exists() or name not in seen.edits or not is_installed(str(home)):
        return False
    sources = ((seen.top / name).parents[len(copy.relative_to(home).parts) - 1]).glob("*.py")
    twins = [(file, home / file.name) for file in sources]
    is_copy = any(twin.exists() and twin.read_bytes() == file.read_bytes() for file, twin in twins)
    return is_copy and (seen.top / name).exists() and home.stat().st_mtime_ns < seen.edits[name]


def _packages(seen: Footprint) -> Iterator[str]:
    for name in filter(is_dependency_file, seen.edits):
        from assay.workflows.workers.changed_packages import installed_as, left_installed

        file, shown, fix = seen.top / name, seen.shown(name), "Install the branch's packages."
        old, new = seen.old_content(name), seen.new_text(name)
        for package in installed_as(old, new):
            yield (
                f"This branch's {shown} asks for another version of {package} than the one that "
                f"is installed. {fix}"
            )
        for package in left_installed(old, new):
            if not _is_required(seen, package):
                yield f"This run imported {package}, which {shown} has dropped. Uninstall it."
        installed = file.with_name("node_modules")
        is_used = seen.is_command and file.name.startswith("package") and installed.is_dir()
        if is_used and last_installed(installed) < seen.edits[name]:
            yield f"node_modules is older than the changed {shown}. {fix} {IF_UNRELATED}"


def _is_required(seen: Footprint, package: str) -> bool:
    """It may have moved to another list."""
    naming = git_grep(seen.top, "-iw", "-e", package.replace("-", "[-_.]"))
    return any(map(is_dependency_file, naming))


def _leaked_answers(seen: Footprint) -> Iterator[str]:
    """A system that has begun to read the dataset may answer from it."""
    if (file := seen.run.spec.dataset_file) is None:
        return
    read = ("read", name := os.path.relpath(file, seen.top))
    if read not in seen.uses or read in uses_of(seen.stored.folder):
        return
    edited = [x for x in seen.edits if x in seen.used]
    evals = [x for x in edited if defines_evals(seen.top / x)]
    is_for_eval = evals == edited or any(os.fsencode(file.name) in seen.new_text(x) for x in evals)
    listed = absolute_patterns(seen.project.root, seen.project.settings.shared_files)
    if not (is_for_eval or is_listed(file, listed)):
        yield (
            f"The project's code read {seen.shown(name)}, and so may know the expected answers. "
            "Keep it out of indexes and examples. If only the eval reads it, list it in "
            "assay.toml's shared_files."
        )


def _submodules(seen: Footprint) -> Iterator[str]:
    """Switching branches leaves them as they were."""
    if seen.commit and (seen.top / ".gitmodules").exists():
        fields = git_names(seen.top, "diff", "--raw", "--no-abbrev", seen.commit, "HEAD")
        for entry, name in zip(fields[::2], fields[1::2], strict=False):
            _, mode, _, wanted, _ = entry.split()
            if mode == SUBMODULE and not _holds(seen.top / name, wanted):
                yield (
                    f"The submodule {name} is not at the commit that this branch gives it. "
                    "Run `git submodule update --init`."
                )


def _older_outputs(seen: Footprint) -> Iterator[str]:
    """Recorded outputs that were not made again, or that were appended to."""
    run, then, source = seen.run, seen.stored, seen.target and seen.target.function
    if not isinstance(source, Recorded) or run.tally.statuses != then.tally.statuses:
        return
    files = [os.path.relpath(file.resolve(), seen.top) for file in source.files()]
    if run.experiment.fingerprint.graph_hash != then.experiment.fingerprint.graph_hash:
        if source.most_repeats > run.tally.repeats:
            yield (
                "The first recorded output of each case did just as the baseline's, and later ones "
                "were not used. Write the file afresh, or run as many repeats as it has."
            )
    elif files := files or sorted(x for x in seen.used if ".json" in x and not seen.is_shared(x)):
        edits = [] if seen.lacks_commit else seen.may_go_into([])
        edit, edited = seen.newest(edits)
        is_as_committed = edits and _is_as_checked_out(seen, files[0])
        if is_as_committed or written_at(seen.top / files[0]) < edited:
            yield (
                f"The recorded outputs are older than the changed {seen.shown(edit)}. Record them "
                f"again. {IF_UNRELATED}"
            )


def _is_as_checked_out(seen: Footprint, name: str) -> bool:
    """A checkout gives a file a new time, and then writes the index."""
    if name in seen.changed or not git_names(seen.top, "ls-files", "--", name):
        return False
    index = seen.top / git_text(seen.top, "rev-parse", "--git-path", "index")
    return written_at(seen.top / name) <= written_at(index)


def _cassettes(seen: Footprint) -> Iterator[str]:
    """vcrpy answers a model call from a file, by default whatever the request's body."""
    if "vcr" in sys.modules and seen.edits and seen.run.tally.spending.cost.system.calls:
        read = (seen.top / name for name in sorted(seen.used) if name.endswith((".yaml", ".json")))
        edit, edited = seen.newest([*seen.edits])
        for file in read:
            if 0 < written_at(file) < edited and b"interactions" in file.read_bytes()[:100]:
                yield (
                    f"This run was answered from {seen.shown(str(file))}, which is older than the "
                    f"changed {seen.shown(edit)}. Record it again, or use replay. {IF_UNRELATED}"
                )


def _old_servers(seen: Footprint) -> Iterator[str]:
    """Those that were started from the tree before a change that they may hold."""
    endpoints = seen.run.tally.spending.with_seen(seen.run.experiment.fingerprint).endpoints
    if (urls := [*(endpoints or ()), *_servers_reached(seen)]) and seen.edits:
        from assay.workflows.runs.own_servers import started_from_tree

        for server, file, started in started_from_tree(seen.project, urls):
            source, edited = seen.newest(seen.may_go_into([file]))
            if started < edited:
                yield (
                    f"The server at {server} was started from this project before "
                    f"{seen.shown(source)} changed. Restart it. {IF_UNRELATED}"
                )
            elif 0 < _built_at(seen, file) < edited:
                yield (
                    f"The server at {server} runs {seen.shown(file)}, which is older than the "
                    f"changed {seen.shown(source)}. Build it again. {IF_UNRELATED}"
                )


def _built_at(seen: Footprint, name: str) -> int:
    """When the last part of the ignored build that has a file was written, or else 0."""
    if not (entry := seen.ignored_as(name)) or is_tools(seen, name) or seen.is_shared(name):
        return 0
    return max(
        map(written_at, filter(Path.is_file, (seen.top / name, *(seen.top / entry).rglob("*"))))
    )


def _old_workers(seen: Footprint) -> Iterator[str]:
    """A process that takes its work from a queue or a folder listens at no port."""
    modules = [name for name in seen.unread if name.endswith(".py")]
    models = {urlsplit(url).port or 443 for url in seen.run.tally.spending.system_endpoints}
    has_queue = any(urlsplit(url).port not in models for url in _servers_reached(seen))
    has_spool = any(use in ("write", "database") for use, _ in seen.uses)
    if modules and (has_queue or has_spool):
        from assay.workflows.runs.own_servers import workers_from_tree

        for process, file, started in workers_from_tree(seen.project):
            source, edited = seen.newest([x for x in seen.with_modules([file]) if x in modules])
            if started < edited and seen.is_unmoved:
                yield (
                    f"The process {process} runs {seen.shown(file)}, and was started before "
                    f"{seen.shown(source)} changed. Restart it. {IF_UNRELATED}"
                )


def _cache_servers(seen: Footprint) -> Iterator[str]:
    if (servers := _servers_reached(seen)) and seen.made_fewer_calls and seen.edits:
        listed = (f"//{name}" for name in seen.project.settings.shared_services)
        known = {
            urlsplit(x).port or 443 for x in (*seen.run.tally.spending.system_endpoints, *listed)
        }
        for server in (found for found in map(urlsplit, servers) if found.port not in known):
            yield (
                f"This run made few of the expected model calls, and used "
                f"{server.netloc}, which may have kept older answers. Empty that cache before a "
                "run. If it is none, list it with its port in assay.toml's shared_services."
            )


def _servers_reached(seen: Footprint) -> list[str]:
    return sorted({f"http://{name}" for use, name in seen.uses if use == "server" and name})


def _holds(submodule: Path, commit: str) -> bool:
    with suppress(GitError):
        return (submodule / ".git").exists() and not git(
            submodule, "merge-base", "--is-ancestor", commit, "HEAD"
        )
    return False

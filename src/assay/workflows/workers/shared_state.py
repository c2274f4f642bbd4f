"""Judges what the old code used outside its checkout, since this branch's code has that too.

A change that the old code never read, such as to a document that an index is built from, can
reach it only that way. So more is doubted where there is such a change.
"""

import asyncio
import os
import stat
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from assay.config import Project
from assay.core.file_activity import TICK_NS
from assay.core.importing import files_used_by_imports
from assay.core.results import Doubt
from assay.core.sources import portable_path
from assay.workflows.project.patterns import absolute_patterns, is_listed
from assay.workflows.project.tree import is_dependency_file
from assay.workflows.workers.assignment import ATTACHMENTS_PREFIX
from assay.workflows.workers.branch_changes import (
    ChangedFile,
    text_of,
    words_of,
)
from assay.workflows.workers.built_files import earlier_source_of, source_of
from assay.workflows.workers.changed_packages import changed_installs, changed_packages
from assay.workflows.workers.changed_scripts import changed_scripts
from assay.workflows.workers.changed_variables import changed_variables
from assay.workflows.workers.handicaps import Handicaps
from assay.workflows.workers.native_activity import NativeActivity
from assay.workflows.workers.watch.files import may_be_built, require_builds_unread
from assay.workflows.workers.watch.layout import Note, RefusedError
from assay.workflows.workers.watch.outside import note_outside
from assay.workflows.workers.worktree import Worktree

_FILE_USES = ("read", "missed", "named", "written")
_PAUSE_S = 0.05
_NAMED = 3


class SharedState:
    """Made before the old code starts. `inputs` are the files that both sides are given."""

    def __init__(
        self,
        worktree: Worktree,
        project: Project,
        variables: Mapping[str, str],
        inputs: Collection[Path],
    ) -> None:
        self._layout, self._changes, self._made = worktree
        self._project = project
        self._variables = variables
        self._inputs = {*inputs, project.root / "assay.toml"}
        own = (self._layout.scratch, project.runs_dir, f"/*/{ATTACHMENTS_PREFIX}*", *inputs)
        self._shared = absolute_patterns(
            project.root, [*project.settings.shared_files, *map(str, own)]
        )
        began = time.monotonic()
        self._native = NativeActivity(self._layout, variables)
        self._look_s = time.monotonic() - began
        self._began = time.time_ns() - TICK_NS
        self._offset = 0
        self._notes: defaultdict[Note, set[str]] = defaultdict(set)
        self._first_uses: dict[str, Note] = {}
        self._judged: set[str] = set()
        self._handicaps = Handicaps(worktree, project.root, self._notes, self._shared)

    async def keep_watch(self) -> None:
        """Refuse as early as can be, in at most a fiftieth of the time. It runs until cancelled."""
        with suppress(RefusedError):  # The old code's process reports it after its next trial.
            while True:
                await asyncio.sleep(max(_PAUSE_S, 50 * self._look_s))
                began = time.monotonic()
                self._look()
                self._look_s = time.monotonic() - began

    def doubts(self, better_run: str | None = None) -> list[Doubt]:
        """Call it after the last trial. Raises RefusedError where it is more than a doubt.

        `better_run` is a stored run of the same commit that did clearly better.
        """
        require_builds_unread(self._layout)
        self._read_notes()
        words = self._words_read() if "*" in self._notes["variable"] else set()
        for name, value in self._variables.items():
            if name in self._notes["variable"] or os.fsencode(name) in words:
                with suppress(OSError):  # It may be handed to native code.
                    if Path(value).is_absolute() and Path(value).is_file():
                        note_outside(self._layout, "named", value)
        self._look()
        had_program = bool(self._notes["program"])
        ports = {int(port) for port in self._notes["port"] if port.isdigit()}
        self._native.require_no_application(ports, had_program=had_program)
        self._read_notes()
        unread = self._unread()
        reasons = [*sorted(self._notes["doubt"]), *self._doubts_of_files(unread)]
        reasons += islice(self._handicaps.unused_builds(), 1)
        # Reading a list of packages does not install them.
        lists = [x for x in self._changes.tracked if x in unread or is_dependency_file(x.name)]
        moved = changed_packages(lists, self._notes["package"], had_program=had_program)
        if unread:
            reasons += self._doubts_of_unread(unread, words)
            if better_run and not all(change.name.endswith(".md") for change in unread):
                reasons.append(
                    f"The old code did clearly worse than in run {better_run}, so this branch's "
                    "set-up may have reached it. Compare with that run by its id."
                )
            names = [portable_path(change.path, self._project.root) for change in unread]
            more = f" and {len(names) - _NAMED} more" * (len(names) > _NAMED)
            reasons = [
                f"{reason} It never read the changed {', '.join(names[:_NAMED])}{more}. List those "
                "that cannot reach the system in assay.toml's unrelated_files."
                for reason in reasons
            ]
        reasons += self._handicaps.renamed_variables(self._variables)
        reasons += islice(self._handicaps.renamed_files(), 1)
        reasons += islice(self._handicaps.untracked_files(), 1)
        return list(map(Doubt, (*(moved if lists else ()), *reasons)))

    def _doubts_of_unread(self, unread: Sequence[ChangedFile], words: set[bytes]) -> Iterator[str]:
        yield from changed_variables(
            unread,
            self._variables,
            asked=self._notes["variable"],
            asked_by_project=self._notes["own variable"],
            words_read=words,
        )
        yield from self._handicaps.absent_builds()
        yield from changed_installs(unread, self._notes["missed module"], self._notes["package"])
        yield from changed_scripts(unread, Path(self._layout.worktree), self._notes["package"])
        for service in sorted(self._notes["service"]):
            yield f"The old code called {service}, whose data may have come from this branch."

    @property
    def had_subprocess(self) -> bool:
        """Whether a second Python was watched, whose watch's time is not taken off the latency."""
        return len(self._notes["process"]) > 1

    def _read_notes(self) -> None:
        notes, self._offset = self._layout.notes(self._offset)
        for kind, value in notes:
            if kind not in _FILE_USES:
                self._notes[kind].add(value)
            elif self._first_uses.get(value, "named") == "named":
                self._first_uses[value] = kind
            elif kind == "read" and ("write", value) in files_used_by_imports:
                self._first_uses[value] = kind  # This branch's code would read it in its turn.

    def _look(self) -> None:
        self._read_notes()
        for path, mode in self._native.sample(map(int, self._notes["process"])):
            if mode.startswith("r"):
                note_outside(self._layout, "read" if "+" in mode else "named", path)
        self._read_notes()
        for file, use, is_modified in self._files_consulted():
            if is_modified and use != "named":
                raise self._layout.refuse(
                    f"The old code keeps {file} outside the repository, as a cache is kept, so one "
                    "side would use what the other wrote. Keep it in an ignored folder of the "
                    "repository. If it is the same whichever side writes it, as a download is, "
                    "list it or its folder in assay.toml's shared_files."
                )
            if not is_modified and str(file) not in self._judged and self._is_outside(file):
                self._judged.add(str(file))
                source = source_of(file, self._changes, is_made=False)
                if source and source.is_likely:
                    raise self._layout.refuse(may_be_built(str(file), source.name))

    def _files_consulted(self) -> Iterator[tuple[Path, Note, bool]]:
        """Those that hold something which the old code did not put there first."""
        for path, use in self._first_uses.items():
            with suppress(OSError):
                if use != "written" and not is_listed(path, self._shared):
                    status = Path(path).stat()
                    if status.st_size and stat.S_ISREG(status.st_mode):
                        is_modified = status.st_mtime_ns >= self._began
                        yield Path(path), use, is_modified and self._is_outside(Path(path))

    def _is_outside(self, file: Path) -> bool:
        """Of an ignored file inside the repository, the old code has a copy."""
        return not file.is_relative_to(self._layout.repository)

    def _doubts_of_files(self, unread: Sequence[ChangedFile]) -> Iterator[str]:
        """One for each folder, so that a corpus does not fill the report."""
        folders: set[Path] = set()
        for file, _, is_modified in self._files_consulted():
            if is_modified or file.parent in folders:
                continue
            is_made, since = file in self._made, self._changes.earliest_edit
            found = source_of(file, self._changes, is_made=is_made)
            source = (
                found.name if found else earlier_source_of(file, unread, since, is_made=is_made)
            )
            if source:
                folders.add(file.parent)
                yield may_be_built(portable_path(file, self._project.root), source)

    def _unread(self) -> list[ChangedFile]:
        """A new file that this branch's code imports is no more shared than one that was read."""
        return [
            change
            for change in self._changes.tracked
            if change.path.name.startswith(".env.")  # Assay itself reads these, for secrets.
            or not (
                change.name in self._notes["own file"]
                or change.was_read
                or (not change.old and ("read", str(change.path)) in files_used_by_imports)
                or change.path in self._inputs
                or change.path.is_dir()
            )
        ]

    def _words_read(self) -> set[bytes]:
        texts = (text_of(Path(self._layout.twin(name))) for name in self._notes["own file"])
        return {word for text in texts for word in words_of(text or b"")}

"""What a run used of the world, set against what has changed since its baseline."""

import os
import re
import sys
from collections import defaultdict
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from assay.core.git import GitError, changed_between, git, git_grep, git_names
from assay.core.importing import written_before_imports
from assay.core.sources import is_project_file, portable_path, project_modules
from assay.core.spans import LLM
from assay.core.syntax import parse_source
from assay.core.tally import ERROR
from assay.core.trials import Trial
from assay.stores.record import Record
from assay.stores.trial_index import TrialIndex
from assay.targets.command import Command
from assay.workflows.project.checkouts import Checkouts
from assay.workflows.project.patterns import absolute_patterns, is_listed
from assay.workflows.project.snapshot import (
    SNAPSHOT_FILE,
    FileState,
    files_at_start,
    files_only_read,
    files_used,
)
from assay.workflows.project.tree import commit_of
from assay.workflows.project.uses import recent_records, written_at
from assay.workflows.runs.lifecycle import OpenRun
from assay.workflows.workers.branch_changes import text_of

IF_SHARED = (
    "If no change to the project can alter it, list it or its folder in assay.toml's shared_files."
)
IF_UNRELATED = "If that file cannot reach the system, list it in assay.toml's unrelated_files."


class Footprint:
    """Made once the planned trials have run, and shared by all that examine the comparison.

    Names start from the repository's root, and are absolute outside it.
    """

    def __init__(self, run: OpenRun, stored: Record) -> None:
        self.run, self.stored, self.project = run, stored, run.context.project
        self.folder = run.context.catalog.folder(run.experiment.eval, run.experiment.run_id)
        self.top = run.spec.tree.top or self.project.root
        self.commit = run.spec.tree.top and stored.experiment.fingerprint.code_version
        self.target = run.spec.setup.target if run.spec.setup else None
        listed = [*self.project.settings.shared_files, *filter(None, [run.spec.dataset_file])]
        self._shared = absolute_patterns(self.project.root, list(map(str, listed)))

    @cached_property
    def changed(self) -> list[str]:
        """The tracked files in which this tree differs from the baseline's, or else may."""
        if self.lacks_commit:
            return git_names(self.top, "ls-files")
        return changed_between(self.top, self.commit) if self.commit else []

    @cached_property
    def lacks_commit(self) -> bool:
        """The baseline's may be beyond a shallow clone, or have been squashed away."""
        return bool(self.commit) and commit_of(self.top, str(self.commit)) is None

    @cached_property
    def edits(self) -> dict[str, int]:
        """Those that may reach the system, with when they changed."""
        edits = {}
        for name in filter(self._is_related, self.changed):
            file = self.top / name
            # A file that is gone has left its time on its folder.
            edits[name] = next(x for x in (file, *file.parents) if x.exists()).stat().st_mtime_ns
        return edits

    @cached_property
    def unread(self) -> list[str]:
        """Those that reach the system another way or not at all."""
        return sorted(self.edits.keys() - self.used)

    def may_go_into(self, makers: list[str]) -> list[str]:
        """The edits that may be in what these files make or serve, apart from the run.

        Of those that the run read, these are the ones that they name. If the run shows no change,
        so are those that their modules name, or all where they lead to no module.
        """
        read = [x for x in self.edits if x in self.used and not defines_evals(self.top / x)]
        if read and self.is_unmoved:
            makers = self.with_modules(makers)
            if not any(name.endswith(".py") for name in makers):
                return [*self.unread, *read]
        text = b"".join((self.top / file).read_bytes() for file in makers)
        return [*self.unread, *(x for x in self.edits if os.fsencode(Path(x).stem) in text)]

    def with_modules(self, files: list[str]) -> list[str]:
        """With each tracked module that one of them names, and so on."""
        modules: defaultdict[bytes, list[str]] = defaultdict(list)
        for name in git_names(self.top, "ls-files", "--", "*.py"):
            if (file := self.top / name).is_file():
                stem = file.parent.name if file.stem == "__init__" else file.stem
                modules[os.fsencode(stem)].append(name)
        found = list(files)
        for name in found:
            for word in set(re.findall(rb"\w+", (self.top / name).read_bytes())):
                found += modules.pop(word, ())
        return found

    @cached_property
    def is_unmoved(self) -> bool:
        """Whether every trial sent the baseline's first request or, with none, gave its output."""
        earlier = TrialIndex(self.stored)
        for trial in self.run.journal().trials():
            old = earlier.planned(trial.case, trial.repeat)
            is_paired = old and old.case_hash == trial.case_hash and not (old.error or trial.error)
            if old and is_paired and _first_sign(old) != _first_sign(trial):
                return False
        return True

    @cached_property
    def own_text(self) -> bytes:
        """That of the project's code which the run used, and of the files in its command."""
        names = (x for x in self.used if x.endswith((".py", ".sh")) or x in self.command_files)
        files = (self.top / x for x in names if not (self.ignored_as(x) or Path(x).is_absolute()))
        return b"".join(file.read_bytes() for file in files if file.is_file())

    @cached_property
    def command_files(self) -> set[str]:
        files = self.target.files if self.target and self.is_command else ()
        return {os.path.relpath(file.resolve(), self.top) for file in files}

    @property
    def is_command(self) -> bool:
        return self.target is not None and isinstance(self.target.function, Command)

    def recipes_of(self, *names: str) -> list[str]:
        """The tracked files that have one of a build's names, and that the run did not read."""
        words = (f"-e{Path(name).name}" for name in names)
        naming = git_grep(self.top, "-IFw", *words, "--", ":!*.md", ":!*ignore")
        return list(filter(self._is_related, set(naming) - self.used))

    def sources_of(self, recipes: list[str], *commits: str) -> list[str]:
        """These, and what they name, among the files that `git diff` gives for `commits`."""
        text = b"".join((self.top / file).read_bytes() for file in recipes)
        moved = changed_between(self.top, *commits)
        return [
            name
            for name in filter(self._is_related, moved)
            if name in recipes
            or any(os.fsencode(part) in text for part in Path(name).with_suffix("").parts[-2:])
        ]

    @cached_property
    def checkouts(self) -> Checkouts:
        return Checkouts(self.top, str(self.commit))

    def old_content(self, name: str) -> bytes:
        """What a file held for the baseline, which is nothing if it is new."""
        with suppress(GitError):
            return git(self.top, "cat-file", "blob", f"{self.commit}:{name}")
        return b""

    def new_text(self, name: str) -> bytes:
        """What it holds now, which is nothing if it is gone, large or no text."""
        return text_of(self.top / name) or b""

    def newest(self, edits: list[str]) -> tuple[str, int]:
        return max(((x, self.edits[x]) for x in edits), key=lambda edit: edit[1], default=("", 0))

    @cached_property
    def uses(self) -> list[tuple[str, str]]:
        return list(files_used(self.folder))

    @cached_property
    def used(self) -> set[str]:
        """The files that the run read, imported, or named in its command."""
        modules = (scope.get("__file__") for _, scope in project_modules())
        files = (*filter(is_project_file, modules), *(self.target.files if self.target else ()))
        read = {name for use, name in self.uses if use in ("read", "database")}
        return read | {os.path.relpath(Path(str(file)).resolve(), self.top) for file in files}

    @cached_property
    def read_by_baseline(self) -> dict[str, FileState]:
        """The files outside git that it read and did not write, if it was run here."""
        return files_only_read(self.stored.folder)

    @cached_property
    def other_records(self) -> list[Path]:
        """The folders of the project's other recent runs, the newest first."""
        return [
            record for record in reversed(recent_records(self.project)) if record != self.folder
        ]

    @cached_property
    def made_fewer_calls(self) -> bool:
        """Whether a cache may have answered for the model."""
        then, now = self.stored.tally, self.run.tally
        calls = [x.spending.cost.system.calls / max(x.completed, 1) for x in (then, now)]
        return (calls[1] < 0.75 * calls[0] and self.is_whole) or self.is_idle

    @cached_property
    def is_idle(self) -> bool:
        """Whether an SDK is loaded and was never called, so that the answers came another way."""
        is_loaded = any(map(sys.modules.get, ("openai", "anthropic")))
        return is_loaded and self.is_whole and not self.run.tally.spending.cost.system.calls

    @cached_property
    def is_whole(self) -> bool:
        """Whether what the run did not do means anything. Otherwise its verdict is `error`."""
        tally, most = self.run.tally, self.run.experiment.rules.max_error_rate
        return not self.run.cut_short and tally.statuses.count(ERROR) <= most * tally.completed

    def written_before(self, name: str) -> int:
        """When a file outside git had last been written as this command began, or else 0."""
        file = self.top / name
        if file in written_before_imports or written_at(file) < self.began:
            return written_before_imports.get(file, written_at(file))
        state = self.at_start.get(name)
        return state.modified if state and state.size else 0

    @cached_property
    def began(self) -> int:
        return (self.folder / SNAPSHOT_FILE).stat().st_mtime_ns

    @cached_property
    def at_start(self) -> dict[str, FileState]:
        return files_at_start(self.folder)

    def ignored_as(self, name: str) -> str | None:
        """The file or folder that git ignores, if it is that or in it."""
        entries = self.run.spec.tree.ignored
        return next((x for x in entries if f"{name}/".startswith(x.rstrip("/") + "/")), None)

    def is_shared(self, name: str) -> bool:
        return is_listed(self.top / name, self._shared)

    def shown(self, name: str) -> str:
        return portable_path(self.top / name, self.project.root)

    def _is_related(self, name: str) -> bool:
        file = self.top / name
        return not (is_listed(file, self._unrelated) or file == self.run.spec.dataset_file)

    @cached_property
    def _unrelated(self) -> list[str]:
        own = (*self.project.settings.unrelated_files, "assay.toml")
        return list(absolute_patterns(self.project.root, own))


def _first_sign(trial: Trial) -> object:
    """What no model's noise has reached."""
    requests = (x.recording.request for x in trial.spans if x.recording and x.op_type == LLM)
    return next(requests, trial.output)


def defines_evals(file: Path) -> bool:
    return file.suffix == ".py" and parse_source(file.read_text(errors="replace")).defines_evals

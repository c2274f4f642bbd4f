"""Tells a branch's edits to the eval from its edits to the system."""

from functools import cached_property
from pathlib import Path

from assay.core.experiments import Fingerprint
from assay.core.git import is_ignored, repository_of
from assay.core.importing import files_used_by_imports
from assay.core.sources import project_modules
from assay.workflows.baselines.differences import changed_files
from assay.workflows.baselines.shared_code import SharedCode
from assay.workflows.project.loading import LoadedEval

UNTRACED = "a value that it may take from the system"


class Edits:
    """What changed since the baseline ran, and which side of the comparison it belongs to."""

    def __init__(self, loaded: LoadedEval, then: Fingerprint, now: Fingerprint) -> None:
        self._loaded, self._root, self._then, self._now = loaded, loaded.project.root, then, now
        self.shared = SharedCode(loaded.target, self._root, then, now.graph_hash, loaded.eval.name)
        self.system = self.shared.system

    @cached_property
    def files(self) -> set[Path] | None:
        """The files that differ from the baseline's, where that is known."""
        if not (names := changed_files(self._then, self._now, self._root)):
            return None if names is None else set()
        top = repository_of(self._root)
        return {(top / name).resolve() for name in names}

    @property
    def may_be_any(self) -> bool:
        """Git cannot tell if it lacks the baseline's commit, as a shallow clone may."""
        is_in_git = bool(self._then.code_version and self._now.code_version)
        return is_in_git if self.files is None else bool(self.files)

    @cached_property
    def read_on_import(self) -> set[Path]:
        files = (Path(path).resolve() for use, path in files_used_by_imports if use == "read")
        return {file for file in files if file.suffix != ".py"}

    def in_argument(self, position: int, keyword: str) -> str | None:
        """What has changed in the system and goes into that argument of `Eval`."""
        if what := self.traced_into(position, keyword):
            return what
        is_unknown = self.is_system_edited and self.shared.is_untraceable(position, keyword)
        return UNTRACED if is_unknown else None

    def traced_into(self, position: int | None, keyword: str) -> str | None:
        """The same, where it is seen to."""
        data = [file for file in self.files or () if file.suffix != ".py"]
        return self.shared.changed_in_argument(position, keyword, data)

    @cached_property
    def is_system_edited(self) -> bool:
        return any(map(self.system.has_file, self.files or ()))

    @cached_property
    def are_cases_built(self) -> bool:
        """Whether code makes them or the system reads their file, so that an edit may be its."""
        dataset = self._loaded.eval.dataset
        file = self.dataset_file
        is_systems = file in self.read_on_import and file and self.system.names(file)
        return dataset.in_memory or bool(is_systems) or is_ignored(dataset.path, self._root)

    @cached_property
    def are_cases_edited(self) -> bool:
        """Whether a change to the cases can only be the eval's own doing."""
        if not self._loaded.eval.dataset.in_memory and self.are_cases_built:
            return not self.is_system_edited
        return self.is_eval_edited and not self.in_argument(2, "dataset")

    @property
    def is_eval_edited(self) -> bool:
        return bool(self.eval_files)

    @cached_property
    def eval_files(self) -> set[Path]:
        """The changed files that are not the system's and go, or went, into the eval."""
        modules = filter(None, (scope.get("__file__") for _, scope in project_modules()))
        used = {*self.read_on_import, *(Path(x).resolve() for x in modules), self.dataset_file}
        return {
            file
            for file in self.files or ()
            if file in used or not (file.exists() or file.suffix == ".py")
            if not self.system.has_file(file)
        }

    @property
    def dataset_file(self) -> Path | None:
        return (path := self._loaded.eval.dataset.path) and Path(path).resolve()

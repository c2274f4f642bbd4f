"""Makes a process import the project's code from a worktree, however the project is installed."""

import json
import os
import sys
from collections.abc import Iterator, Sequence
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from importlib.metadata import distributions
from pathlib import Path
from types import ModuleType
from urllib.parse import urlparse
from urllib.request import url2pathname

from assay.core.sources import is_project_file


class WorktreeImports(MetaPathFinder):
    """Sends every import that would reach the user's tree to the same place in the worktree.

    A path entry covers scripts and most editable installs. The finder covers the editable
    installs that use an import hook, and copies that `pip install .` put in site-packages.
    """

    def __init__(self, repository: Path, worktree: Path) -> None:
        self._repository = repository
        self._worktree = worktree
        self._installed_copies = dict(self._find_installed_copies())

    def install(self, search_path: Sequence[str]) -> None:
        sys.path[:] = [str(self._moved(Path(entry)) or entry) for entry in search_path]
        # Programs that the target starts must find the old code too.
        moved = [entry for entry in sys.path if Path(entry).is_relative_to(self._worktree)]
        kept = os.environ.get("PYTHONPATH", "").split(os.pathsep)
        kept = [entry for entry in kept if entry and self._moved(Path(entry)) is None]
        os.environ["PYTHONPATH"] = os.pathsep.join([*moved, *kept])
        sys.meta_path.insert(0, self)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        others = (finder for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        places = [spec.origin, *(spec.submodule_search_locations or ())] if spec else []
        place = next((Path(place) for place in places if place and os.sep in place), None)
        if spec is None or place is None or place.is_relative_to(self._worktree):
            return spec
        if (moved := self._moved(place)) is not None:
            folders = [moved.parent.parent if moved.stem == "__init__" else moved.parent]
        elif name in self._installed_copies:
            folders = [self._installed_copies[name] / "src", self._installed_copies[name]]
        else:
            return spec
        old = PathFinder.find_spec(name, list(map(str, folders)))
        if old is None:
            raise ModuleNotFoundError(f"The merge-base has no module {name!r}.", name=name)
        return old

    def strays(self) -> list[str]:
        """Modules that came from the user's tree all the same, as by an absolute path."""
        files = (
            getattr(module, "__dict__", {}).get("__file__") for module in [*sys.modules.values()]
        )
        return [file for file in files if file and self._moved(Path(file)) is not None]

    def _moved(self, path: Path) -> Path | None:
        """The worktree's twin of a path in the user's tree; None for any other path."""
        if not is_project_file(str(path / "_")):
            return None
        path = path.resolve()
        if path.is_relative_to(self._worktree) or not path.is_relative_to(self._repository):
            return None
        # A virtual environment inside the repository is not the project's code.
        if path.is_relative_to(Path(sys.prefix).resolve()) and Path(sys.prefix) != self._repository:
            return None
        return self._worktree / path.relative_to(self._repository)

    def _find_installed_copies(self) -> Iterator[tuple[str, Path]]:
        for distribution in distributions():
            origin = urlparse(
                json.loads(distribution.read_text("direct_url.json") or "{}").get("url")
            )
            if origin.scheme == "file" and (old := self._moved(Path(url2pathname(origin.path)))):
                modules = [file for file in distribution.files or () if file.suffix == ".py"]
                for name in {file.parts[0].removesuffix(".py") for file in modules}:
                    if name != "assay" and not name.startswith("__editable__"):
                        yield name, old

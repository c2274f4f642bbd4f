"""Makes a process import the project's code from a worktree, however the project is installed."""

import json
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from importlib import invalidate_caches
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from importlib.metadata import distributions
from pathlib import Path
from traceback import walk_stack
from types import ModuleType
from urllib.parse import urlparse
from urllib.request import url2pathname

from assay.core.sources import is_installed, is_project_file
from assay.workflows.workers.watch.files import require_not_missed
from assay.workflows.workers.watch.layout import SITE_FOLDER, Layout


class WorktreeImports(MetaPathFinder):
    """Sends every import that would reach the user's tree to the same place in the worktree.

    A path entry covers scripts and most editable installs. The finder covers the editable
    installs that use an import hook, and copies that `pip install .` put in site-packages.
    """

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self.worktree = Path(layout.worktree)
        self._installed = dict(self._find_installed())
        self._modules_when_clean = 0

    def install(self, search_path: Sequence[str]) -> None:
        sys.path[:] = [str(self._moved(Path(entry)) or entry) for entry in search_path]
        # Programs that the target starts must find the old code too.
        moved = [entry for entry in sys.path if Path(entry).is_relative_to(self.worktree)]
        kept = os.environ.get("PYTHONPATH", "").split(os.pathsep)
        kept = [entry for entry in kept if entry and self._moved(Path(entry)) is None]
        site = str(self._layout.scratch / SITE_FOLDER)
        os.environ["PYTHONPATH"] = os.pathsep.join([site, *moved, *kept])
        sys.meta_path.insert(0, self)
        for name in self._installed:
            with suppress(ImportError):
                self.find_spec(name, None)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        # Only later finders are asked, since an earlier one may be asking this one.
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        others = (finder for finder in later if hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        places = [spec.origin, *(spec.submodule_search_locations or ())] if spec else []
        place = next((Path(place) for place in places if place and os.sep in place), None)
        return self._layout.timed(self._old_spec, name, path, spec, place)

    def _old_spec(
        self, name: str, path: Sequence[str] | None, spec: ModuleSpec | None, place: Path | None
    ) -> ModuleSpec | None:
        if spec is None:
            for folder in filter(None, sys.path if path is None else path):
                file = Path(folder, name.rpartition(".")[2] + ".py")
                require_not_missed(self._layout, self._layout.locate(str(file))[1])
        if spec is not None and (place is None or place.is_relative_to(self.worktree)):
            return spec
        folders: Iterable[Path] = ()
        if place and (moved := self._moved(place)) is not None:
            folders = [_folder_of(name, moved)]
        elif name in self._installed and (
            is_installed(str(place)) if place else self._is_moved(name)
        ):
            folders = self._folders_that_may_hold(name)
        elif spec is not None:
            return spec
        for folder in map(str, folders):
            if old := PathFinder.find_spec(name, [folder]):
                if path is None:
                    _pass_on(folder)
                return old
        if _asker().startswith(self._layout.worktree):
            self._layout.note("missed module", name)
        if spec is None:
            return None
        raise ModuleNotFoundError(f"The merge-base has no module {name!r}.", name=name)

    def _is_moved(self, name: str) -> bool:
        """Whether it was installed from a folder that the merge-base does not have."""
        return not self._installed[name].is_dir()

    def _folders_that_may_hold(self, name: str) -> Iterator[Path]:
        """Where the source of an installed copy may be, the likeliest first."""
        project = self.worktree if self._is_moved(name) else self._installed[name]
        yield from (project / "src", project)
        for pattern in (f"{name}/__init__.py", f"{name}.py"):
            for file in sorted(project.rglob(pattern), key=lambda file: len(file.parts)):
                yield _folder_of(name, file)

    def strays(self) -> list[str]:
        """Modules that came from the user's tree all the same, as by an absolute path."""
        modules = [*sys.modules.values()]
        if len(modules) == self._modules_when_clean:
            return []
        files = (getattr(module, "__dict__", {}).get("__file__") for module in modules)
        changed, locate = self._layout.changed, self._layout.locate
        own = (file for file in files if isinstance(file, str) and is_project_file(file))
        found = [file for file in own if locate(file)[0] in changed]
        self._modules_when_clean = 0 if found else len(modules)
        return found

    def is_this_branchs(self, path: Path) -> bool:
        return self._moved(path) is not None

    def _moved(self, path: Path) -> Path | None:
        """The worktree's twin of a path in the user's tree; None for any other path."""
        if not is_project_file(str(path / "_")):
            return None
        name = self._layout.locate(str(path))[0]
        return None if name is None else Path(self._layout.twin(name))

    def _find_installed(self) -> Iterator[tuple[str, Path]]:
        """The top-level modules that were installed from the repository, and their projects."""
        for distribution in distributions():
            source = json.loads(distribution.read_text("direct_url.json") or "{}")
            origin = urlparse(source.get("url", ""))
            if origin.scheme == "file" and (old := self._moved(Path(url2pathname(origin.path)))):
                modules = [file for file in distribution.files or () if file.suffix == ".py"]
                names = {file.parts[0].removesuffix(".py") for file in modules}
                if source.get("dir_info", {}).get("editable"):
                    # Its files are import hooks, so its modules are known only by name.
                    names = {distribution.name.lower().replace("-", "_")}
                    names.update((distribution.read_text("top_level.txt") or "").split())
                for name in sorted(names - {"assay"}):
                    if name.isidentifier():
                        yield name, old


def _asker() -> str:
    """The file whose import is being served."""
    files = (frame.f_code.co_filename for frame, _ in walk_stack(sys._getframe()))
    return next((file for file in files if is_project_file(file) or is_installed(file)), "")


def _folder_of(name: str, place: Path) -> Path:
    """The folder to import a module from. A package that is kept under another name gets a link."""
    own = place.parent if place.stem == "__init__" else place
    link = own.with_name(name.rpartition(".")[2])
    if own.is_dir() and not link.exists():
        link.symlink_to(own.name, target_is_directory=True)
        invalidate_caches()
    return own.parent


def _pass_on(folder: str) -> None:
    """Other processes lack this finder, and would import the installed code, which is new."""
    if folder not in sys.path:
        packages = (at for at, entry in enumerate(sys.path) if is_installed(entry))
        sys.path.insert(next(packages, len(sys.path)), folder)
        watched, *rest = os.environ.get("PYTHONPATH", "").split(os.pathsep)
        os.environ["PYTHONPATH"] = os.pathsep.join([watched, folder, *rest])

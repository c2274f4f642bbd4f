"""The process-wide hooks that are in place while any run is."""

import sys
import threading
from asyncio import BaseEventLoop
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from importlib import import_module
from importlib.machinery import ModuleSpec
from typing import Any

from assay.tracing.threads import Patch, follow_threads, note_task, note_timer

Hook = Callable[[Any, Patch], None]
"""Patches a module, which it is given once the application has loaded it."""

_lock = threading.RLock()
_runs = 0
_undo = ExitStack()
_installed: set[tuple[type, str]] = set()


@contextmanager
def watching(hooks: Mapping[str, Hook] = {}) -> Iterator[None]:
    """Follow trials into threads, OpenTelemetry and the modules that `hooks` names.

    Runs may overlap; the last one cleans up.
    """
    global _runs
    with _lock:
        _runs += 1
        _imports.hooks = {**_imports.hooks, **hooks}
        if _runs == 1:
            follow_threads(_patch)
            sys.meta_path.insert(0, _imports)
    try:
        # Outside the lock, since a thread that is half-way through these imports will need it.
        for module, follow in _imports.hooks.items():
            if sys.modules.get(module) is not None:
                follow(import_module(module), _patch)
        yield
    finally:
        with _lock:
            _runs -= 1
            if not _runs:
                sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not _imports]
                _imports.hooks = _OTEL_HOOKS
                _undo.close()


def follow_tasks() -> None:
    """Within `watching`, also note each task and timer that a trial creates, which takes time."""
    _patch(BaseEventLoop, "create_task", note_task)
    _patch(BaseEventLoop, "call_at", note_timer)


def _follow_otel_api(module: Any, patch: Patch) -> None:
    import_module("assay.tracing.otel").follow_api(patch)


def _follow_otel_sdk(module: Any, patch: Patch) -> None:
    import_module("assay.tracing.otel").follow_sdk(patch)


def _follow_langfuse(module: Any, patch: Patch) -> None:
    import_module("assay.tracing.otel").follow_langfuse(module.Langfuse, patch)


class _ImportHook:
    """Calls a hook once its module has loaded, for applications that import in mid-run."""

    def __init__(self, hooks: Mapping[str, Hook]) -> None:
        self.hooks = hooks

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if (hook := self.hooks.get(name)) is None:
            return None
        # Only later finders are asked, since an earlier one may be asking this one.
        finders = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(
            filter(None, (finder.find_spec(name, path, target) for finder in finders)), None
        )
        if spec is not None:
            spec.loader = _HookedLoader(spec.loader, hook)  # type: ignore[assignment]
        return spec


class _HookedLoader:
    def __init__(self, loader: Any, hook: Hook) -> None:
        self._loader = loader
        self._hook = hook

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._hook(module, _patch)


_OTEL_HOOKS = {
    "opentelemetry.trace": _follow_otel_api,
    "opentelemetry.sdk.trace": _follow_otel_sdk,
    "langfuse._client.client": _follow_langfuse,
}
_imports = _ImportHook(_OTEL_HOOKS)


def _patch(owner: type, name: str, wrap: Callable[[Any], Any]) -> None:
    """Replace a class's attribute with `wrap(attribute)` until the last run ends."""
    with _lock:
        # A recording library may have put a stand-in in the class's place.
        if _runs and (owner, name) not in _installed and name in vars(owner):
            original = vars(owner)[name]
            replacement = wrap(original)
            setattr(owner, name, replacement)
            _installed.add((owner, name))
            _undo.callback(_restore, owner, name, original, replacement)


def _restore(owner: type, name: str, original: Any, replacement: Any) -> None:
    _installed.remove((owner, name))
    # Ours stays if another library has wrapped it since. Each hook is safe to apply twice.
    if vars(owner)[name] is replacement:
        setattr(owner, name, original)

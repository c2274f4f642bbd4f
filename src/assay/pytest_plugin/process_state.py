"""What the tests of one process share: a loop, the store, and what is known of their code."""

import asyncio
import inspect
import linecache
import re
from collections.abc import Callable, Coroutine, Iterable, Sequence
from contextlib import ExitStack
from functools import cache, cached_property, lru_cache
from types import CodeType
from typing import Any, TypeVar

from msgspec import Struct

from assay.core.jsonform import digest
from assay.core.measures import AggregateFunction
from assay.core.redaction import register_environment_secrets
from assay.core.reflection import inner_code
from assay.core.syntax import SourceFile
from assay.evaluators.adapt import FunctionEvaluator, adapt
from assay.evaluators.evaluator import Evaluator
from assay.evaluators.judges.cache import JudgeCache
from assay.models.recorder import Recorder
from assay.pytest_plugin.assert_helpers import (
    Reference,
    asserting_parts,
    shape_without_prose,
    with_fewer_asserts,
    with_fewer_checks,
)
from assay.pytest_plugin.file_uses import FileUses
from assay.pytest_plugin.options import Settings
from assay.pytest_plugin.references import References
from assay.runner.late_calls import LateCalls
from assay.runner.loop import close_loop, loop_is_running, new_loop, run_sync
from assay.runner.replies import Replies
from assay.stores.trial_index import TrialIndex
from assay.targets.target import Target
from assay.workflows.catalog.run_catalog import RunCatalog
from assay.workflows.project.fingerprint import System, inspect_target
from assay.workflows.runs.replaying import Pacing

_Result = TypeVar("_Result")
_ASSERTS = re.compile(r"assert|raises", re.IGNORECASE)


class Body(Struct, frozen=True):
    """A test function, without its decorators: a new parameter does not change it."""

    version: str
    asserts: bool
    inner: frozenset[CodeType]
    """The functions that are defined in it."""
    before_checks: tuple[str, ...]
    before_asserts: tuple[str, ...]
    """The versions that it had, if some of its checks or of its asserts have just been added."""
    references: list[Reference]


class ProcessState:
    def __init__(self, settings: Settings, uses: FileUses) -> None:
        self.settings, self.uses = settings, uses
        self.aggregates: dict[str, AggregateFunction] = {}
        """Those of the checks that tests have used, by the name of their metric."""
        self.replayed: TrialIndex | None = None
        self.live_servers: Sequence[str] = ()
        self.recorder = Recorder()
        self.references = References(uses.read)
        self.reported_inputs: set[tuple[str, str]] = set()
        self._stack = ExitStack()
        self._source = cache(lambda name: SourceFile("".join(linecache.getlines(name))))
        self._bodies: dict[CodeType, Body] = {}
        self._systems: dict[object, System] = {}
        self._models: dict[CodeType, tuple[Any, ...]] = {}
        self._adapted = lru_cache(maxsize=256)(_adapt_strictly)

    def close(self) -> None:
        self._stack.close()

    def replies(self, case: str, repeat: int) -> Replies | None:
        """Under replay, those that the same test got in the earlier run."""
        earlier = None if self.replayed is None else self.replayed.planned(case, repeat)
        if earlier is None:
            return None
        return self._pacing.replies_of(earlier, judges=self.settings.cache, live=self.live_servers)

    @cached_property
    def late_calls(self) -> LateCalls:
        return LateCalls(self.settings.rules.holds_cost)

    @cached_property
    def _pacing(self) -> Pacing:
        assert self.replayed is not None
        return Pacing(self.replayed.record, self.settings.rules)

    def wait_for(self, work: Coroutine[Any, Any, _Result]) -> _Result:
        """Run a coroutine from sync code. One loop serves every test, for clients tied to it."""
        if loop_is_running():
            return run_sync(work)
        return self._loop.run_until_complete(work)

    @cached_property
    def _loop(self) -> asyncio.AbstractEventLoop:
        loop = new_loop()
        self._stack.callback(close_loop, loop)
        return loop

    @cached_property
    def judge_cache(self) -> JudgeCache | None:
        settings = self.settings
        scores = settings.scores if settings.cache else False
        return self._stack.enter_context(RunCatalog(settings.project, scores)).store

    def collect(self, tests: Iterable[Callable[..., Any]]) -> None:
        """Note what their asserts read, before any test can change it."""
        for count, test in enumerate(dict.fromkeys(map(inspect.unwrap, tests))):
            if not count:
                register_environment_secrets()
            self.references.collect(asserting_parts(test, self._source)[1])

    def body(self, test: Callable[..., Any]) -> Body:
        code = inspect.unwrap(test).__code__
        if code not in self._bodies:
            if not self._bodies:  # What set-up loaded. Later changes are noticed as they come.
                register_environment_secrets()
            source = self._source(code.co_filename)
            body = getattr(source.function(code), "body", code.co_name)
            helpers, references = asserting_parts(inspect.unwrap(test), self._source)
            self.references.collect(references)

            def form_of(statements: Any) -> Any:
                form = shape_without_prose(statements)
                return [form, helpers] if helpers else form

            self._bodies[code] = Body(
                digest(form := form_of(body)),
                bool(_ASSERTS.search(str(form))),
                inner_code(code),
                tuple(digest(form_of(x)) for x in with_fewer_checks(body)),
                tuple(digest(form_of(x)) for x in with_fewer_asserts(body)),
                references,
            )
        return self._bodies[code]

    def system(self, target: Target) -> System:
        """Looked into once for each function or class, though every test may make its own copy."""
        function = getattr(target.function, "func", target.function)
        key: object = getattr(function, "__code__", type(function))
        if hasattr(key, "__assay_identity__"):
            key = digest(function.__assay_identity__())  # type: ignore[union-attr]
        if hasattr(key, "__assay_system__"):  # Conversations are all of one class.
            key = function
        if key not in self._systems:
            self._systems[key] = inspect_target(self.settings.project, target, (), None)[0]
        return self._systems[key]

    def evaluator(self, given: Any, body: Body) -> Evaluator:
        code = getattr(given, "__code__", None)
        if code is None:
            return _adapt_strictly(given)
        if code not in body.inner:
            return self._adapted(given)
        # It is part of the test. What it closes over, such as tmp_path, must not be its version.
        plain = adapt(given)
        if code not in self._models:
            self._models[code] = plain.models
        models = self._models[code]
        version = digest([body.version, [model.identity() for model in models]])
        check = Evaluator(given, name=plain.name, version=version, mode=plain.mode, models=models)
        check.expected_may_be_none = True
        return check


def _adapt_strictly(given: Any) -> Evaluator:
    """A test cannot be run on the baseline's output, so here a version covers all that it can."""
    check = adapt(given)
    if isinstance(check, FunctionEvaluator):
        check.counts_global_values = True
    return check

"""Makes evaluators of users' functions."""

import ast
import inspect
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

from assay import models
from assay.config import current_project
from assay.core.codehash import CodeWalk, declared_version
from assay.core.errors import UsageError
from assay.core.importing import load_object
from assay.core.jsonform import digest
from assay.core.sources import is_async
from assay.evaluators.evaluator import Evaluator, Mode, Versioning
from assay.evaluators.verdicts import Grading
from assay.models.naming import model_names, models_among, remotes_in


class FunctionEvaluator(Evaluator):
    """A user's function. It is a judge if it holds a model, or turns out to call one."""

    expected_may_be_none = True
    counts_global_values = False
    """Set it before the version is read, where an earlier run cannot be scored again."""

    def __init__(self, function: Callable[..., Any]) -> None:
        mode: Mode = "async" if is_async(function) else "thread"
        super().__init__(function, name=_name_of(function), mode=mode)
        if isinstance(grading := getattr(function, "assay_grading", None), Grading):
            self.scoring(grading)

    @cached_property
    def _inspection(self) -> tuple[str, tuple[Any, ...]]:
        walk = CodeWalk(current_project().root, global_values=self.counts_global_values)
        version = walk.version(self.function)
        parts = () if __debug__ else (x for node in walk.trees for x in ast.walk(node))
        if any(isinstance(part, ast.Assert) for part in parts):
            raise UsageError(
                f"Python drops the asserts that the check {self.name!r} rests on. Leave out -O, "
                "and unset PYTHONOPTIMIZE."
            )
        if named := [models.llm(name) for name in model_names(walk)]:
            version = digest([version, [model.identity() for model in named]])
        held = (*models_among(remotes_in(walk)), *named)
        return declared_version(self.function) or version, held

    @cached_property
    def version_with_values(self) -> str:
        """Covers what its globals hold as well, such as a list that was read from a file."""
        return CodeWalk(current_project().root, global_values=True).version(self.function)

    @property
    def versioning(self) -> Versioning:
        return "declared" if declared_version(self.function) else "partial"

    @property
    def version(self) -> str:
        version = self._inspection[0]
        return version if self.grading is None else digest([version, self.grading])

    @property
    def models(self) -> tuple[Any, ...]:
        return self._inspection[1]


def adapt(evaluator: Any) -> Evaluator:
    if isinstance(evaluator, str):
        evaluator = load_object(evaluator, current_project().root)
    if isinstance(evaluator, Evaluator):
        return evaluator
    if not callable(evaluator) or inspect.isclass(evaluator):
        raise UsageError(
            f"{evaluator!r} is not an evaluator. Pass a function, or a check such as exact()."
        )
    if str(getattr(evaluator, "__module__", "")).startswith("assay.evaluators"):
        name = _name_of(evaluator)
        raise UsageError(f"{name} makes an evaluator when it is called: write {name}(...).")
    return FunctionEvaluator(evaluator)


def name_evaluators(evaluators: Iterable[Any]) -> dict[str, Evaluator]:
    """The evaluators by check name. A repeated name gets "#2", so that no verdict is lost."""
    named: dict[str, Evaluator] = {}
    for evaluator in map(adapt, evaluators):
        name, count = evaluator.name, 1
        # "pass" is the metric for the whole trial.
        while name in named or name == "pass":
            count += 1
            name = f"{evaluator.name}#{count}"
        named[name] = evaluator
    return named


def _name_of(function: Any) -> str:
    name = getattr(function, "__name__", None) or getattr(function, "name", None)
    if isinstance(name, str):
        return name.strip("<>")
    return _name_of(function.func) if hasattr(function, "func") else type(function).__name__

"""What the runner needs to know about an evaluator."""

import inspect
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Literal, Self

from assay.core.errors import UsageError, did_you_mean
from assay.core.jsonform import digest
from assay.core.measures import AggregateFunction, CheckMeasures
from assay.evaluators.verdicts import Grading

if TYPE_CHECKING:
    from assay.models.model import Model

ARGUMENTS = ("input", "output", "expected", "row", "outputs", "trace", "trace_summary")

Mode = Literal["inline", "thread", "async"]
Versioning = Literal["complete", "declared", "partial"]


class Evaluator:
    """A function with a name and a version. Calling it calls the function.

    `mode` says where it runs: "inline" is for Assay's own quick checks, which skip the hop to a
    thread. A case without `expected` is an error for a function that has no default for it,
    unless `expected_may_be_none`.
    """

    expected_may_be_none = False
    reads_steps = True
    """False for one that takes `trace` only for the trial's time, and so needs none captured."""
    measures: CheckMeasures | None = None
    """What it gives beside a verdict, where that is known before it runs."""
    grading: Grading | None = None
    """How to read its scores, unless they are from 0 to 1 and pass at 0.5."""
    aggregates: Mapping[str, AggregateFunction] = {}
    categories: Mapping[str, bool] = {}
    """For a judge that chooses among labels, whether each is a pass."""
    runs_case_checks = False
    """Whether editing a case's own checks changes what this one asks of that case."""
    reads_step_values = True
    """False for one that reads no step's arguments or result, where a secret may be masked."""
    counts_calls = False
    """Whether it depends on every model call being in the trace."""
    reading_of: Callable[[Any], str | None] | None = None
    """For an output whose shape makes the check weaker, how it does, and the fix."""
    _versioning: Versioning = "partial"

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        name: str,
        version: str = "",
        mode: Mode,
        models: tuple["Model", ...] = (),
    ) -> None:
        self.function = function
        self.name = name
        self.mode = mode
        self._version = version
        self._models = models
        self.arguments, self.needs_expected = _read_signature(function, name)

    @property
    def version(self) -> str:
        """Read when a run is planned, with its project current."""
        return self._version

    @property
    def versioning(self) -> Versioning:
        """Whether the version covers all that decides a verdict, is the user's word, or neither."""
        return self._versioning

    @property
    def may_drift(self) -> bool:
        """Whether a new verdict on the same output shows a change that its version missed."""
        return self.versioning == "partial" and self.reads_output and not self.reads_trace

    @property
    def reads_output(self) -> bool:
        return "output" in self.arguments or "outputs" in self.arguments

    @property
    def reads_trace(self) -> bool:
        return "trace" in self.arguments or "trace_summary" in self.arguments

    @property
    def models(self) -> tuple["Model", ...]:
        """Those that it is known to call, before it has run."""
        return self._models

    @property
    def is_judge(self) -> bool:
        return bool(self.models)

    @property
    def rubric(self) -> str | None:
        """What a judge is told to look for."""
        return None

    def needs_steps(self, arguments: Mapping[str, Any]) -> bool:
        """Whether it reads the steps of the trial that has these other arguments."""
        return self.reads_steps

    def interruptible(self) -> Self:
        """Put a quick check under the timeout, since a pattern can backtrack without end."""
        self.mode = "async"
        return self

    def scoring(self, grading: Grading | None = None) -> Self:
        """Declare that it gives scores, so that their mean is a metric even if all are 0 or 1."""
        self.grading = grading
        declared = grading or Grading()
        self.measures = CheckMeasures(scale=declared.scale, named_scores=declared.names)
        return self

    def __call__(self, *args: Any, **arguments: Any) -> Any:
        return self.function(*args, **arguments)

    def __assay_identity__(self) -> Any:
        return self.version

    def __repr__(self) -> str:
        return f"<evaluator {self.name}>"


def builtin(
    function: Callable[..., Any], kind: str, name: str | None, /, **settings: Any
) -> Evaluator:
    """One of Assay's quick checks.

    Its version covers its settings and not its source, so that upgrading Assay leaves baselines
    comparable. When a check's behaviour changes, add a `revision` setting.
    """
    check = Evaluator(function, name=name or kind, version=digest([kind, settings]), mode="inline")
    check._versioning = "complete"
    return check


def measures_of(evaluators: Mapping[str, Evaluator]) -> dict[str, CheckMeasures]:
    return {name: check.measures for name, check in evaluators.items() if check.measures}


def aggregates_of(evaluators: Mapping[str, Evaluator]) -> dict[str, AggregateFunction]:
    """By the name of their metric."""
    return {
        f"{name}.{part}": function
        for name, check in evaluators.items()
        for part, function in check.aggregates.items()
    }


def _read_signature(function: Callable[..., Any], name: str) -> tuple[tuple[str, ...], bool]:
    try:
        parameters = inspect.signature(function).parameters
    except ValueError:
        raise UsageError(
            f"The evaluator {name!r} does not say what it takes. "
            f"Wrap it, as in lambda output: {name}(output)."
        ) from None
    arguments = []
    for parameter in parameters.values():
        if parameter.kind is parameter.VAR_KEYWORD:
            arguments += [known for known in ARGUMENTS[:5] if known not in parameters]
        elif parameter.name in ARGUMENTS and parameter.kind is not parameter.POSITIONAL_ONLY:
            arguments.append(parameter.name)
        elif parameter.default is parameter.empty and parameter.kind != parameter.VAR_POSITIONAL:
            raise UsageError(
                f"The evaluator {name!r} takes {parameter.name!r}, which Assay cannot supply. "
                f"Evaluators take any of {', '.join(ARGUMENTS)}, by name."
                + did_you_mean(parameter.name, ARGUMENTS)
            )
    expected = parameters.get("expected")
    return tuple(arguments), expected is not None and expected.default is expected.empty


class CheckWrapper(Evaluator):
    """Applies another check to a part of a trial. It runs, grades and measures as that one does."""

    def __init__(self, function: Callable[..., Any], check: Evaluator, name: str) -> None:
        self._check = check
        super().__init__(function, name=name, mode=check.mode)
        self.needs_expected = check.needs_expected
        self.grading, self.measures = check.grading, check.measures
        self.aggregates, self.categories = check.aggregates, check.categories

    @property
    def rubric(self) -> str | None:
        return self._check.rubric

    @property
    def versioning(self) -> Versioning:
        return self._check.versioning

    @property
    def models(self) -> tuple[Any, ...]:
        return self._check.models

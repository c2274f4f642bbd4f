"""The rules that a run is held to."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real

from msgspec import Struct
from msgspec.structs import force_setattr, replace

from assay.core.errors import UsageError
from assay.core.lazy import late_pattern

Tolerance = float | str
"""A number, or a percentage of the baseline's figure such as "20%"."""

SETTLING_TRIALS = 3000
AMOUNTS = ("cost_usd", "tokens", "latency_ms", "first_token_ms")
_PERCENTAGE = late_pattern(r"\s*(\d{1,9}\.?\d*|\.\d+)\s*%\s*")


class Gate(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """When a run passes. With no threshold and no baseline, every trial must pass."""

    threshold: float | Mapping[str, float] | None = None
    baseline: str | None = None
    tolerance: Tolerance | Mapping[str, Tolerance] | None = None
    metrics: Sequence[str] = ("pass",)
    must_pass_tag: str | None = "critical"
    max_error_rate: float = 0.05
    strict: bool = False
    stop_early: bool = False
    slices: bool | Sequence[str] = False
    confirm: bool = True
    settle: bool | int = False

    def __post_init__(self) -> None:
        force_setattr(self, "threshold", _threshold(self.threshold))
        force_setattr(self, "baseline", _baseline(self.baseline))
        force_setattr(self, "tolerance", _tolerance(self.tolerance))
        force_setattr(self, "metrics", _metrics(self.metrics))
        force_setattr(self, "slices", _slices(self.slices))
        force_setattr(self, "max_error_rate", as_share("max_error_rate", self.max_error_rate))
        tag = self.must_pass_tag
        if tag is not None and not (isinstance(tag, str) and tag):
            raise UsageError(f"must_pass_tag must be one tag or None, not {tag!r}.")
        for name in ("strict", "stop_early", "confirm"):
            if not isinstance(flag := getattr(self, name), bool):
                raise UsageError(f"{name} must be True or False, not {flag!r}.")
        if not isinstance(self.settle, int) or self.settle < 0:
            raise UsageError(
                f"settle takes True, or the most trials to spend, not {self.settle!r}."
            )

    @property
    def settling_trials(self) -> int:
        """How many extra trials `settle` may spend."""
        return SETTLING_TRIALS if self.settle is True else int(self.settle)

    @property
    def thresholds(self) -> Mapping[str, float]:
        """Each metric's floor or, where lower is better, its ceiling."""
        if isinstance(self.threshold, Mapping):
            return self.threshold
        return {} if self.threshold is None else {"pass": self.threshold}

    @property
    def has_quality_threshold(self) -> bool:
        """A ceiling on cost or latency alone would let any answer through."""
        return not all(name.startswith(AMOUNTS) for name in self.thresholds)

    @property
    def named(self) -> tuple[str, ...]:
        """Every name that is compared or has a threshold."""
        return (*self.compared, *self.thresholds)

    @property
    def holds_cost(self) -> bool:
        """Whether it depends on every model call being counted."""
        return any(name.startswith(("cost_usd", "tokens")) for name in self.named)

    @property
    def compared(self) -> tuple[str, ...]:
        """The names that a comparison gates: `metrics`, and the keys of a dict of tolerances."""
        own = self.tolerance if isinstance(self.tolerance, Mapping) else ()
        return tuple(dict.fromkeys((*self.metrics, *own)))

    def with_tolerance(self, tolerance: Tolerance | Mapping[str, Tolerance]) -> "Gate":
        """With another tolerance. The metrics that it does not name keep the gate's own."""
        both = [given for given in (self.tolerance, tolerance) if given is not None]
        if not any(isinstance(given, Mapping) for given in both):
            return replace(self, tolerance=tolerance)
        merged: dict[str, Tolerance] = {}
        for given in both:
            merged |= given if isinstance(given, Mapping) else for_each_metric(given, self.metrics)
        return replace(self, tolerance=merged)


def for_each_metric(tolerance: Tolerance, metrics: Iterable[str]) -> dict[str, Tolerance]:
    """One tolerance as a dict. For an amount, a shared number is a share of the baseline's."""
    limit = _one_tolerance(tolerance)
    relative = limit if isinstance(limit, str) else f"{limit * 100:f}%"
    return {name: relative if name.startswith(AMOUNTS) else limit for name in metrics}


def percentage(text: str) -> float:
    """The share that a text such as "20%" stands for."""
    if not (found := _PERCENTAGE.fullmatch(text)):
        raise UsageError(
            f'A tolerance is a number, or a percentage of the baseline such as "20%", not {text!r}.'
        )
    return float(found[1]) / 100


def _figure(setting: str, metric: str, value: object) -> float:
    """A number in a metric's unit. Only the eval can tell the scale of a name with a dot."""
    name = f"{setting}[{metric!r}]"
    if "." not in metric and not metric.startswith(AMOUNTS):
        return as_share(name, value)
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise UsageError(f"{name} must be a number, not {value!r}.")
    return float(value)


def as_share(name: str, value: object) -> float:
    """`value` as a number from 0 to 1, or an error that calls it `name`."""
    problem = f"{name} must be a number from 0 to 1, not {value!r}."
    if isinstance(value, bool) or not isinstance(value, Real):
        raise UsageError(problem)
    share = float(value)
    if not 0 <= share <= 1:
        hint = f" For {share:g}%, write {share / 100:g}." if 1 < share <= 100 else ""
        raise UsageError(problem + hint)
    return share


def _threshold(value: object) -> float | dict[str, float] | None:
    if not isinstance(value, Mapping):
        return None if value is None else as_share("threshold", value)
    if not value or not all(isinstance(name, str) for name in value):
        raise UsageError(
            f"threshold must map metric names to floors, as in {{'pass': 0.9}}, not {value!r}."
        )
    return {name: _figure("threshold", name, floor) for name, floor in value.items()}


def is_git_reference(reference: str | None) -> bool:
    return reference is not None and (reference == "main" or reference.startswith("git:"))


def _baseline(value: object) -> str | None:
    if isinstance(value, os.PathLike):
        # The prefix keeps a folder named "main" from being read as the branch.
        return os.path.join(os.curdir, os.fsdecode(value))  # noqa: PTH118
    if value is None or (isinstance(value, str) and value.strip() not in ("", "git:")):
        return value
    raise UsageError(
        f"baseline must be 'latest', 'main', 'git:REF', a run id or a record folder, not {value!r}."
    )


def _tolerance(value: object) -> Tolerance | dict[str, Tolerance] | None:
    if not isinstance(value, Mapping):
        return None if value is None else _one_tolerance(value)
    if not value or not all(isinstance(name, str) for name in value):
        raise UsageError(
            "tolerance must map metric names to limits, as in {'pass': 0.03, 'cost_usd': '20%'}, "
            f"not {value!r}."
        )
    return {name: _one_tolerance(limit, name) for name, limit in value.items()}


def _one_tolerance(value: object, metric: str | None = None) -> Tolerance:
    if isinstance(value, str):
        percentage(value)
        return value
    limit = as_share("tolerance", value) if metric is None else _figure("tolerance", metric, value)
    if limit < 0:
        raise UsageError(f"tolerance[{metric!r}] is how much worse it may get, so not {limit:g}.")
    if limit == 1 and metric is None:
        raise UsageError("A tolerance of 1 would accept every drop. For 1 point, write 0.01.")
    return limit


def _slices(value: object) -> bool | tuple[str, ...]:
    return (
        value if isinstance(value, bool) else slice_names(value, "True, or names such as 'lang:es'")
    )


def slice_names(value: object, wanted: str) -> tuple[str, ...]:
    """The names in a `slices=` argument, which takes what `wanted` says."""
    if isinstance(value, str):
        raise UsageError(f"slices must be a list of names. Write slices=[{value!r}].")
    names = tuple(value) if isinstance(value, Iterable) else (None,)
    if not all(isinstance(name, str) and name for name in names):
        raise UsageError(f"slices takes {wanted}, not {value!r}.")
    return tuple(dict.fromkeys(map(str, names)))


def _metrics(value: object) -> tuple[str, ...]:
    if isinstance(value, str):
        raise UsageError(f"metrics must be a list of names. Write metrics=[{value!r}].")
    names = tuple(value) if isinstance(value, Iterable) else ()
    if not names or not all(isinstance(name, str) for name in names):
        raise UsageError(f"metrics must list 'pass' or the names of other metrics, not {value!r}.")
    return tuple(dict.fromkeys(names))

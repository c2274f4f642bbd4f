"""The rules that a run is held to."""

import os
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real

from msgspec import Struct
from msgspec.structs import force_setattr

from assay.core.errors import UsageError


class Gate(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """When a run passes. With no threshold and no baseline, every trial must pass."""

    threshold: float | Mapping[str, float] | None = None
    baseline: str | None = None
    tolerance: float | None = None
    metrics: Sequence[str] = ("pass",)
    must_pass_tag: str | None = "critical"
    max_error_rate: float = 0.05
    strict: bool = False
    stop_early: bool = False

    def __post_init__(self) -> None:
        force_setattr(self, "threshold", _threshold(self.threshold))
        force_setattr(self, "baseline", _baseline(self.baseline))
        force_setattr(self, "tolerance", _tolerance(self.tolerance))
        force_setattr(self, "metrics", _metrics(self.metrics))
        force_setattr(self, "max_error_rate", as_share("max_error_rate", self.max_error_rate))
        tag = self.must_pass_tag
        if tag is not None and not (isinstance(tag, str) and tag):
            raise UsageError(f"must_pass_tag must be one tag or None, not {tag!r}.")
        for name, flag in (("strict", self.strict), ("stop_early", self.stop_early)):
            if not isinstance(flag, bool):
                raise UsageError(f"{name} must be True or False, not {flag!r}.")

    @property
    def thresholds(self) -> Mapping[str, float]:
        """The floor of each metric that has one."""
        if isinstance(self.threshold, Mapping):
            return self.threshold
        return {} if self.threshold is None else {"pass": self.threshold}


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
    return {name: as_share(f"threshold[{name!r}]", floor) for name, floor in value.items()}


def _baseline(value: object) -> str | None:
    if isinstance(value, os.PathLike):
        # The prefix keeps a folder named "main" from being read as the branch.
        return os.path.join(os.curdir, os.fsdecode(value))  # noqa: PTH118
    if value is None or (isinstance(value, str) and value.strip() not in ("", "git:")):
        return value
    raise UsageError(
        f"baseline must be 'latest', 'main', 'git:REF', a run id or a record folder, not {value!r}."
    )


def _tolerance(value: object) -> float | None:
    tolerance = None if value is None else as_share("tolerance", value)
    if tolerance == 1:
        raise UsageError("A tolerance of 1 would accept every drop. For 1 point, write 0.01.")
    return tolerance


def _metrics(value: object) -> tuple[str, ...]:
    if isinstance(value, str):
        raise UsageError(f"metrics must be a list of names. Write metrics=[{value!r}].")
    names = tuple(value) if isinstance(value, Iterable) else ()
    if not names or not all(isinstance(name, str) for name in names):
        raise UsageError(f"metrics must list 'pass' or the names of checks, not {value!r}.")
    return tuple(dict.fromkeys(names))

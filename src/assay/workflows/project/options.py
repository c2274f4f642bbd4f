"""What one run of an eval may do differently from its definition."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict, cast

from msgspec.structs import replace

from assay.core.arguments import option
from assay.core.errors import UsageError, did_you_mean
from assay.core.experiments import SELECTING_OPTIONS
from assay.core.policy import Gate, Tolerance
from assay.runner.interrupt import Interrupt

MAX_LABEL = 200
ONE_PROCESS = "one process"
"""The executor of an eval that must not find the application's caches filled by another."""

_PASSING = ("resume", "max_cost", "executor", "progress", "interrupt")
_RULING = ("baseline", "tolerance", "strict", "stop_early", "confirm", "settle")


class RunOptions(TypedDict, total=False):
    """The keyword arguments of `Eval.run`. Most are flags of `assay run` too."""

    repeats: int
    concurrency: int
    split: str
    tags: Sequence[str]
    ids: Sequence[str]
    sample: int
    baseline: str | Path
    run_baseline: bool
    tolerance: Tolerance | Mapping[str, Tolerance]
    default_tolerance: Tolerance
    """For a gate that has none of its own."""
    strict: bool
    stop_early: bool
    confirm: bool
    settle: bool | int
    """True, or the most extra trials to spend."""
    failed: str | Path | bool
    """Only the cases that did not pass in this run, or with True in the eval's newest."""
    label: str
    variant: Sequence[str] | Mapping[str, Any]
    """Only the variants with these values, as "KEY=VALUE" or a dict. A new key is added."""
    resume: str | bool
    """A run id, or True for the eval's newest run."""
    replay: str | Path | bool
    """The run whose replies answer the same requests. True is the baseline, else the newest."""
    cache: bool
    """False asks the judges again."""
    store: bool
    """False leaves the score store alone; the record is still written."""
    max_cost: float
    executor: Any
    """A Dask scheduler's address, a `distributed.Client`, or "local" for this machine's cores."""
    progress: bool
    """By default, progress is shown on a terminal."""
    interrupt: Interrupt


def checked_options(options: RunOptions) -> RunOptions:
    """The options that were given a value. An unknown one is refused."""
    known = RunOptions.__annotations__
    for name in options.keys() - known.keys():
        raise UsageError(f"A run has no option {name!r}.{did_you_mean(name, known)}")
    label = options.get("label")
    if label is not None and not (isinstance(label, str) and len(label) <= MAX_LABEL):
        raise UsageError(f"{option('label')} takes a text of up to {MAX_LABEL} characters.")
    return cast(RunOptions, _given(options, tuple(options)))


def selecting_options(options: Mapping[str, Any]) -> dict[str, Any]:
    return _given(options, SELECTING_OPTIONS)


def plan_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that decide which trials a run has."""
    return _given(options, ("repeats", *SELECTING_OPTIONS))


def lasting_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that still hold when a group is resumed. A run stands as its id."""
    return {
        name: getattr(value, "run_id", value)
        for name, value in options.items()
        if name not in _PASSING
    }


def rules_with(gate: Gate, options: Mapping[str, Any]) -> Gate:
    """The gate, with the options that change it."""
    changes = _given(options, _RULING)
    if options.get("run_baseline") and not changes.get("baseline", gate.baseline):
        changes["baseline"] = "main"
    if "baseline" in changes:
        given = getattr(changes["baseline"], "run_id", changes["baseline"])
        changes["baseline"] = Gate(baseline=given).baseline
    if gate.tolerance is None and options.get("default_tolerance") is not None:
        changes.setdefault("tolerance", options["default_tolerance"])
    if "tolerance" in changes:
        gate = gate.with_tolerance(changes.pop("tolerance"))
    return replace(gate, **changes)


def _given(options: Mapping[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    return {name: options[name] for name in names if options.get(name) is not None}

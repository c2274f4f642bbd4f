"""What a gate's settings mean for one eval: which metrics and slices are held, and how tightly."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from math import isfinite

from msgspec import Struct
from msgspec.structs import replace

from assay.core.measures import MAX_SLICES, slice_prefix
from assay.core.policy import AMOUNTS, Gate, Tolerance, percentage
from assay.core.roster import Roster
from assay.gate.metrics import Amount, MeanScore, Metric

DEFAULT_TOLERANCE = 0.03
"""For one of `Gate.metrics` that a dict of tolerances leaves out."""
STATISTICS = ("median", "p95")


class Target(Struct, frozen=True):
    """What a name in a gate stands for: a metric, on all cases or on one slice."""

    metric: str
    slice: str | None = None
    statistic: str = "mean"


class Limit(Struct, frozen=True, kw_only=True):
    """How much worse than the baseline a metric may get."""

    amount: float
    is_relative: bool
    """Whether `amount` is a share of the baseline's figure, and not in the metric's own unit."""
    must_pass: bool
    """Whether it must be shown to be within the limit, or only must not be found beyond it."""
    is_named: bool = True
    """False where a default or a whole field brought it in, so that it may well have no cases."""

    def tolerance(self, baseline: float) -> float:
        """In the metric's own unit."""
        return self.amount * abs(baseline) if self.is_relative else self.amount


def target_of(name: str, metrics: Collection[str]) -> Target:
    """Reads "tokens", "latency_ms.p95", "helpful.score[lang:es]", or "lang:es" for a pass rate."""
    if name in metrics:
        return Target(name)
    for metric in metrics:
        if name.startswith(f"{metric}[") and name.endswith("]"):
            return Target(metric, name[len(metric) + 1 : -1])
    metric, _, statistic = name.rpartition(".")
    if metric in metrics and statistic in STATISTICS:
        return Target(metric, None, statistic)
    return Target("pass", name) if ":" in name and "[" not in name else Target(name)


def unchanged_in(slice: str | None) -> str:
    """The name of a slice's cases, or the whole run's, that the merge-base has just as they are."""
    return "unchanged cases" if slice is None else f"unchanged cases of {slice}"


def named_by(gate: Gate, metrics: Collection[str]) -> list[Target]:
    """All that the gate's thresholds, metrics and tolerances name."""
    names = (*gate.thresholds, *gate.compared)
    return list(dict.fromkeys(target_of(name, metrics) for name in names))


def limits_of(gate: Gate, metrics: Mapping[str, Metric], roster: Roster) -> dict[Target, Limit]:
    """Everything that a comparison gates, the whole run's metrics first."""
    limits = dict(_named_limits(gate, metrics))
    if limits and all(name.startswith(AMOUNTS) for name in gate.compared):
        # Any answer is cheap and quick enough if it need not be right.
        limits[Target("pass")] = Limit(
            amount=DEFAULT_TOLERANCE, is_relative=False, must_pass=False, is_named=False
        )
    for name, metric in metrics.items():
        # A mean score may fall by the same share of its scale as the pass rate that it decides.
        rate = limits.get(Target(metric.check or "")) or limits.get(Target("pass"))
        if isinstance(metric, MeanScore) and rate is not None:
            amount = rate.amount if rate.is_relative else rate.amount * metric.span
            guard = replace(rate, amount=amount, must_pass=False, is_named=False)
            limits.setdefault(Target(name), guard)
    whole = {target: limit for target, limit in limits.items() if target.slice is None}
    for name in gated_slices(gate, roster):
        named = not isinstance(gate.slices, bool) and name in gate.slices
        for target, limit in whole.items():
            on_slice = replace(limit, is_named=limit.is_named and named)
            limits.setdefault(Target(target.metric, name), on_slice)
    return whole | limits


def tolerance_of_pass(gate: Gate, baseline: float) -> float:
    """The most that the pass rate may fall from the baseline's."""
    given = gate.tolerance.get("pass") if isinstance(gate.tolerance, Mapping) else gate.tolerance
    return _limit(DEFAULT_TOLERANCE if given is None else given, None, True).tolerance(baseline)


def gated_slices(gate: Gate, roster: Roster) -> list[str]:
    """The slices that `Gate.slices` names, singly or by their field."""
    if isinstance(gate.slices, bool):
        return list(roster.slices) if gate.slices else []
    fields = tuple(slice_prefix(name) for name in gate.slices if name in roster.by_value)
    return [name for name in roster.slices if name in gate.slices or name.startswith(fields)]


def reported_slices(
    gate: Gate, metrics: Collection[str], roster: Roster
) -> dict[str, Sequence[int]]:
    """Each field's largest slices, and all that the gate depends on."""
    kept = {target.slice for target in named_by(gate, metrics)}.union(gated_slices(gate, roster))
    for field, cases in roster.by_value.items():
        largest = sorted(cases, key=lambda value: (-len(cases[value]), value))[:MAX_SLICES]
        kept.update(slice_prefix(field) + value for value in largest)
    return {name: cases for name, cases in roster.slices.items() if name in kept}


def _named_limits(gate: Gate, metrics: Mapping[str, Metric]) -> Iterator[tuple[Target, Limit]]:
    if gate.tolerance is None:
        return
    own = gate.tolerance if isinstance(gate.tolerance, Mapping) else {}
    shared = DEFAULT_TOLERANCE if isinstance(gate.tolerance, Mapping) else gate.tolerance
    for name in gate.compared:
        target = target_of(name, metrics)
        if name in own:
            yield target, _limit(own[name], None, must_pass=True)
        else:
            yield target, _limit(shared, metrics.get(target.metric), must_pass=not own)


def _limit(given: Tolerance, share_of: Metric | None, must_pass: bool) -> Limit:
    """A number for all metrics is a share: of the scale, or of the baseline where there is none."""
    if isinstance(given, str):
        return Limit(amount=percentage(given), is_relative=True, must_pass=must_pass)
    span = share_of.span if share_of is not None and isfinite(share_of.span) else 1.0
    return Limit(amount=given * span, is_relative=isinstance(share_of, Amount), must_pass=must_pass)

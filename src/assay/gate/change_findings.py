"""What a comparison with the baseline finds, in sentences."""

from collections.abc import Iterator, Mapping

from assay.core.results import ROUNDING, MetricChange
from assay.core.text import counted
from assay.gate.findings import Finding
from assay.gate.limits import Limit, Target
from assay.gate.settling_words import Resources, on_these_cases, ways_to_settle
from assay.gate.wording import (
    figure,
    hundredths,
    in_brief,
    listed,
    p_value,
    setting,
    size_of,
    subject,
)
from assay.stats.proportions import ALPHA

_SLICES_SPELT_OUT = 3

Changes = Mapping[Target, MetricChange]


def check_changes(
    limits: Mapping[Target, Limit], changes: Changes, resources: Resources
) -> Iterator[Finding]:
    """Among findings of one verdict, the slices that fell come first."""
    if not limits:
        yield Finding("inconclusive", "No tolerance is set, so the comparison decides nothing.")
    regressed = _on_slices({at: x for at, x in changes.items() if x.verdict == "regressed"})
    for target in regressed[:_SLICES_SPELT_OUT]:
        yield _explained(target, changes[target], limits[target], resources)
    for target in _flagged(changes):
        change = changes[target]
        if target.slice is not None or change.verdict is None:
            caveat = "" if change.comparable else f" {change.caveat}"
            note = f"That is significant ({p_value(change.adjusted_p)})"
            note += "." if change.gated else ", though not gated."
            note = note if change.adjusted_p < ALPHA else "That is all of its cases."
            yield Finding("pass", f"{_movement(target, change)} {note}{caveat}")
    for target, limit in limits.items():
        found = changes.get(target)
        if found is None:
            if limit.must_pass and limit.is_named:
                where = "" if target.slice is None else f" in {target.slice!r}"
                why = f"No case{where} has a result for {target.metric!r} in both runs."
                yield Finding("error", why)
        elif target.slice is None and (limit.must_pass or found.verdict not in ("pass", None)):
            yield _explained(target, found, limit, resources)
    if rest := _slice_names(regressed[_SLICES_SPELT_OUT:]):
        yield Finding("regressed", f"{counted(len(rest), 'more slice')} regressed: {listed(rest)}.")
    yield from _other_slices(limits, changes, resources)


def alerts(changes: Changes) -> tuple[str, ...]:
    """A few words on each flagged change, for a headline."""
    return tuple(in_brief(at.metric, at.slice, changes[at]) for at in _flagged(changes))


def _flagged(changes: Changes) -> list[Target]:
    """The worst few slices that stand out from the whole run, and then its own metrics."""
    flagged = {
        at: change
        for at, change in changes.items()
        if change.flagged and not (at.slice and change.only_follows(changes[Target(at.metric)]))
    }
    return [*_on_slices(flagged)[:_SLICES_SPELT_OUT], *(x for x in flagged if x.slice is None)]


def _on_slices(changes: Changes) -> list[Target]:
    """Each slice's clearest change, the clearest first."""
    clearest: dict[str, Target] = {}
    for target in sorted(changes, key=lambda at: changes[at].p):
        if target.slice is not None:
            clearest.setdefault(target.slice, target)
    return list(clearest.values())


def _slice_names(targets: list[Target]) -> list[str]:
    return [target.slice for target in targets if target.slice is not None]


def _other_slices(
    limits: Mapping[Target, Limit], changes: Changes, resources: Resources
) -> Iterator[Finding]:
    """One sentence for all gated slices in doubt, or else for all that pass."""
    gated = {at: change for at, change in changes.items() if at.slice is not None and change.gated}
    doubtful = {at: change for at, change in gated.items() if change.verdict == "inconclusive"}
    worse = _on_slices({at: change for at, change in doubtful.items() if _blocks(change)})
    for target in worse[:_SLICES_SPELT_OUT]:
        yield _explained(target, doubtful[target], limits[target], resources)
    unsettled = [
        target for target in _on_slices(doubtful) if target not in worse[:_SLICES_SPELT_OUT]
    ]
    if len(unsettled) == 1:
        yield _explained(unsettled[0], doubtful[unsettled[0]], limits[unsettled[0]], resources)
    elif names := _slice_names(unsettled):
        yield Finding(
            "inconclusive",
            f"{len(names):,} gated slices have too few cases to rule out a change beyond the "
            f"tolerance: {listed(names)}.",
        )
    elif gated and all(change.verdict == "pass" for change in gated.values()):
        slices = counted(len(_on_slices(gated)), "gated slice")
        yield Finding("pass", f"A change beyond the tolerance is ruled out in {slices}.")


def _explained(target: Target, change: MetricChange, limit: Limit, resources: Resources) -> Finding:
    reason = f"{_movement(target, change)} {_meaning(change, limit, resources)}"
    if change.verdict == "inconclusive" and not change.worse + change.better:
        reason = f"No case changed. {reason}"
    return Finding(change.verdict or "pass", reason, _blocks(change))


def _blocks(change: MetricChange) -> bool:
    return change.verdict == "inconclusive" and change.looks_worse


def _movement(target: Target, change: MetricChange) -> str:
    unit, tolerance = change.unit, change.tolerance
    before, after = figure(change.baseline, unit), figure(change.candidate, unit)
    moved = f"stayed at {after}"
    if abs(change.diff) > ROUNDING:
        moved = (
            f"{'fell' if change.diff < 0 else 'rose'} {size_of(change)}, from {before} to {after},"
        )
    if unit == "share":
        low = hundredths(change.ci_lo, None if tolerance is None else -tolerance)
        interval = f"{low} to {hundredths(change.ci_hi)} points"
    else:
        interval = f"{figure(change.ci_lo, unit)} to {figure(change.ci_hi, unit)}"
    return (
        f"{subject(target.metric, unit, target.slice)} {moved} on "
        f"{counted(change.cases, 'paired case')} (95% interval of the change: {interval})."
    )


def _meaning(change: MetricChange, limit: Limit, resources: Resources) -> str:
    loss = "drop" if change.higher_is_better else "rise"
    if limit.is_relative:
        tolerance = f"the {setting(limit.amount)}% tolerance"
    elif change.unit == "share":
        tolerance = f"the {setting(limit.amount)}-point tolerance"
    else:
        tolerance = f"the tolerance of {figure(limit.amount, change.unit)}"
    found = change.these_cases
    if found is not None and found.verdict != "inconclusive":
        return on_these_cases(change, found, tolerance, resources)
    if change.verdict == "pass":
        return f"That rules out a {loss} beyond {tolerance} on cases like these."
    if change.verdict == "regressed":
        significant = f"significant ({p_value(change.adjusted_p)})"
        return f"The {loss} is beyond {tolerance}, and {significant} on cases like these."
    doubt = f"That cannot rule out a {loss} beyond {tolerance} on cases like these."
    if found is not None and resources.extra_trials:
        doubt = on_these_cases(change, found, tolerance, resources)
    elif change.looks_worse:
        doubt = f"The {loss} is beyond {tolerance}, though not yet significant."
    elif change.assured is not None and change.ci_lo >= -(change.tolerance or 0):
        doubt = (
            f"On so few cases that interval is too rough to rule out a {loss} beyond {tolerance}."
        )
    if change.caveat:
        return f"That cannot rule out a {loss} beyond {tolerance}. {change.caveat}"
    return f"{doubt.removesuffix('.')}; {ways_to_settle(change, resources)}."

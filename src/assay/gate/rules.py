"""What can be checked before any call is made."""

from collections.abc import Collection, Mapping
from typing import Literal

from msgspec import Struct

from assay.core.errors import UsageError, did_you_mean
from assay.core.measures import MAX_SLICES, TAGS, Measures
from assay.core.policy import Gate, percentage
from assay.core.results import CaseHistory, Doubt, TheseCases
from assay.core.roster import Roster
from assay.core.tally import ERROR, NOT_RUN, Tally
from assay.gate.limits import Target, named_by, target_of
from assay.gate.metrics import Amount, MeanScore, Metric, PassRate
from assay.gate.run_metrics import possible_metrics
from assay.gate.wording import listed

NotPaired = Literal["added", "edited", "errored in the baseline"]
_NO_RESULT = bytes((NOT_RUN, ERROR))
_MOST_CLASSES = 100
"""For a user's aggregate, which is called once for each kind of mistake."""


class Baseline(Struct, frozen=True):
    """An earlier run to compare with."""

    run_id: str
    tally: Tally
    versions: dict[str, str]
    """Each check's version, by name."""
    archived: Collection[str] = ()
    """The ids that are archived in today's dataset."""
    unselected: Collection[str] = ()
    """The ids that are still in the dataset, but outside this run's selection."""
    doubts: Collection[Doubt] = ()
    """Why it may hold some of the candidate's change. It can show a drop, and not rule one out."""
    held_gains: Mapping[str, "Baseline"] = {}
    """By metric, another run that did better on it, and that the candidate is held to as well."""
    edited: Collection[str] = ()
    """The ids of the cases that pair though they differ: the merge-base ran its own version."""
    borrowed: Collection[str] = ()
    """The ids of those that the merge-base ran though it does not have them."""
    rechecked: Collection[str] = ()
    """The ids of those whose own checks, or a field that a check reads, have been edited."""
    kept_checks: Collection[str] = ()
    """Where a new or edited check has lowered its pass rate, the others, which are gated too."""
    unrun: Collection[str] = ()
    """The ids of those that the merge-base has, and that neither side ran."""
    unrun_tags: Mapping[str, Collection[str]] = {}
    vanished: Collection[str] = ()
    """The ids of its cases, run or not, that the system's code took out of the eval."""
    relabelled: Collection[str] = ()
    """The ids of the candidate's cases in which the system's code changed what is expected."""
    unnamed: Collection[str] = ()
    """The ids, on either side, that an edit may change, as it does those that pytest makes up."""
    lacks_only_new_cases: bool = False
    """Whether it is known to have had all of its commit's, and cannot be run on the others."""


class ExtraEvidence(Struct, frozen=True):
    """What trials beyond the plan showed."""

    answers: Mapping[Target, TheseCases] = {}
    baseline_trials: int = 0
    """How many of the baseline's this run paid for."""
    histories: tuple[CaseHistory, ...] | None = None


class Pairing(Struct, frozen=True):
    """Which of a run's cases the baseline has a result for, unchanged."""

    here: list[int]
    there: list[int]
    """For each position in `here`, the same case's position in the baseline."""
    left_out: dict[int, NotPaired]


def check_rules(
    gate: Gate,
    checks: Collection[str],
    measures: Measures | None = None,
    set_tolerance: str = "Gate(tolerance=0.03) or --tolerance 0.03",
) -> None:
    """Refuse a gate that an eval with these checks cannot be held to."""
    metrics = possible_metrics(checks, measures or Measures())
    tolerances = gate.tolerance if isinstance(gate.tolerance, Mapping) else {}
    settings = {"threshold": gate.thresholds, "metrics": gate.metrics, "tolerance": tolerances}
    for setting, names in settings.items():
        for name in names:
            _check_name(setting, name, metrics)
    for name, threshold in gate.thresholds.items():
        low, high = metrics[target_of(name, metrics).metric].bounds
        if not low <= threshold <= high:
            raise UsageError(
                f"The threshold of {name!r} is {threshold:g}, outside its scale of {low:g} to "
                f"{high:g}. Declare another with @scored(scale=...), or a judge's scale=."
            )
    for name, limit in tolerances.items():
        metric = metrics[target_of(name, metrics).metric]
        widest = metric.span if isinstance(limit, float) else 1.0
        if (
            metric.higher_is_better
            and (limit if isinstance(limit, float) else percentage(limit)) >= widest
        ):
            raise UsageError(
                f"A tolerance of {limit} would accept every drop of {name!r}. Lower it."
            )
    if gate.baseline is not None and gate.tolerance is None:
        raise UsageError(
            "A baseline needs a tolerance: the largest drop that does not matter. For 3 points, "
            f"use {set_tolerance}. `assay calibrate` helps to choose one."
        )


def _check_name(setting: str, name: str, metrics: Mapping[str, Metric]) -> None:
    target, known = target_of(name, metrics), list(metrics)
    if target.metric not in metrics:
        named = name.rpartition(".")[0] in metrics
        raise UsageError(
            f"The gate's {setting} names {name!r}, which is not a metric of this eval. "
            f"Its metrics are {listed(known, limit=20)}.{did_you_mean(name, known)}"
            + " To gate one of a check's named scores, list it in @scored(names=[...])."
            * named
        )
    if target.statistic != "mean" and (
        setting != "threshold" or not isinstance(metrics[target.metric], Amount)
    ):
        raise UsageError(
            f"The gate's {setting} names {name!r}. The median and the 95th percentile can only "
            f"have a threshold, and only for cost, tokens and latency. Name {target.metric!r}."
        )


def check_cases(gate: Gate, roster: Roster, checks: Collection[str], is_whole: bool) -> list[str]:
    """Refuse slices and classes that these cases cannot give. Returns any warnings.

    `is_whole` says that they are the whole dataset, so that a field which none has is misspelt.
    """
    warnings = []
    for field, values in roster.by_value.items():
        if field != TAGS and is_whole and not values:
            raise UsageError(
                f"No case has the field {field!r} that slices= names. "
                "Name a key of the cases, or of their inputs."
            )
        if len(values) > MAX_SLICES:
            many = f"The cases have {len(values):,} different values of {field!r}"
            if field != TAGS or gate.slices is True or field in (gate.slices or ()):
                raise UsageError(
                    f"{many}, and a field can have at most {MAX_SLICES} slices. "
                    "Slice by a field with fewer, such as one that groups these values."
                )
            warnings.append(f"{many}, so only the {MAX_SLICES} commonest are shown as slices.")
    metrics = possible_metrics(checks, roster.measures)
    named = [target.slice for target in named_by(gate, metrics) if target.slice is not None]
    named += [] if isinstance(gate.slices, bool) else gate.slices
    for name in named:
        if name not in roster.slices and not roster.by_value.get(name):
            raise UsageError(_no_such_slice(name, list(roster.slices)))
    if gate.slices is True and is_whole and not roster.slices:
        raise UsageError(
            "The gate has slices=True, and the cases fall into no slice. Tag them, or name a "
            "field of theirs, as in Eval(slices=['lang'])."
        )
    for check, classes in roster.classes.items():
        if roster.measures.checks[check].aggregates and len(set(classes)) > _MOST_CLASSES:
            raise UsageError(
                f"The check {check!r} has {len(set(classes)):,} classes, and aggregates serve at "
                f"most {_MOST_CLASSES}. Leave them out; macro F1 has no such limit."
            )
    if gate.stop_early and (
        others := beyond_pass_rates(gate, checks, roster.measures, or_scores=True)
    ):
        warnings.append(
            "The run does not stop early, because only pass rates and mean scores can be "
            f"forecast, and the gate also holds {listed(others)}."
        )
    return warnings


def _no_such_slice(name: str, known: list[str]) -> str:
    slices = f"Their slices are {listed(known, limit=20)}." if known else "They have none."
    return (
        f"The gate names {name!r}, which is no slice of the selected cases. {slices}"
        f"{did_you_mean(name, known)} To slice by a field, add it to Eval(slices=[...])."
    )


def beyond_pass_rates(
    gate: Gate, checks: Collection[str], measures: Measures, *, or_scores: bool = False
) -> list[str]:
    """What the gate holds that is no whole run's pass rate nor, with `or_scores`, mean score."""
    metrics = possible_metrics(checks, measures)
    served = (PassRate, MeanScore) if or_scores else PassRate
    names = (*gate.compared, *gate.thresholds) if or_scores else gate.compared
    others = [name for name in dict.fromkeys(names) if not isinstance(metrics.get(name), served)]
    return [*others, *(["slices"] if gate.slices else [])]


def why_not_comparable(
    gate: Gate, roster: Roster, versions: Mapping[str, str], baseline: Baseline
) -> str | None:
    """A sentence on why a run of these cases and checks cannot be gated on the baseline."""
    metrics = possible_metrics(versions, roster.measures)
    named = [target_of(name, metrics).metric for name in gate.compared]
    gated = [metrics[name].check if name in metrics else name for name in named]
    for name in {**versions, **baseline.versions} if "pass" in gated else filter(None, gated):
        if name not in baseline.versions:
            return f"The check {name!r} is gated, and run {baseline.run_id} does not have it."
        if name not in versions:
            return f"The check {name!r} counted in run {baseline.run_id}, and is now gone."
        if versions[name] != baseline.versions[name]:
            return f"The check {name!r} is gated, and has changed since run {baseline.run_id}."
    if gate.baseline == "latest":
        return None
    return why_too_few_pair(pair_cases(roster, baseline.tally), baseline)


def why_too_few_pair(pairing: Pairing, baseline: Baseline) -> str | None:
    paired, reasons = len(pairing.here), list(pairing.left_out.values())
    lost = len(baseline.tally.roster) - paired
    if paired >= len(reasons) or (baseline.lacks_only_new_cases and paired > lost):
        return None
    causes = ", ".join(f"{reasons.count(why):,} {why}" for why in dict.fromkeys(reasons))
    return (
        f"Only {paired:,} of the {paired + len(reasons):,} selected cases pair with run "
        f"{baseline.run_id} ({causes}), and at least half must."
    )


def pair_cases(roster: Roster, earlier: Tally) -> Pairing:
    old, statuses = earlier.roster, earlier.statuses
    gaps = ERROR in statuses or NOT_RUN in statuses
    if not gaps and roster.ids == old.ids and roster.hashes == old.hashes:
        positions = list(range(len(roster)))
        return Pairing(positions, positions, {})
    pairing = Pairing([], [], {})
    for here, there in enumerate(map(old.positions.get, roster.ids)):
        if there is None:
            pairing.left_out[here] = "added"
        elif roster.hashes[here] != old.hashes[there]:
            pairing.left_out[here] = "edited"
        elif gaps and not earlier.statuses_of(there).strip(_NO_RESULT):
            pairing.left_out[here] = "errored in the baseline"
        else:
            pairing.here.append(here)
            pairing.there.append(there)
    return pairing

"""Pairs people's labels with one version of a judge's verdicts. It needs only a score store."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from msgspec import Struct

from assay.core.experiments import Experiment
from assay.core.jsonform import digest
from assay.core.results import ROUNDING
from assay.core.scores import MIN_KAPPA, MIN_LABELS, Alignment, Score
from assay.stats import Agreement, agreement
from assay.stores import ExperimentFilter, Item, ScoreStore
from assay.workflows.catalog.run import Run, TrialKey
from assay.workflows.labelling.labels import Vote, labels_by_run, people_pass, review_of, votes_in
from assay.workflows.labelling.trace_labels import judged_traces, labels_by_trace

MIN_PER_CLASS = 10
"""Of the labels, this many must be passes and this many fails."""
_MOST_RUNS_SEARCHED = 20
"""For copies of labelled outputs, among a version's first runs."""


class Disagreement(Struct, frozen=True):
    item: Item
    judge_passed: bool
    reason: str | None
    """The judge's."""
    comment: str | None
    """A person's."""


@dataclass(frozen=True)
class LabelStore:
    """The setting of a score store, which may hold a password."""

    setting: Any = field(default=None, repr=False)


class AlignmentResult(Struct, frozen=True, kw_only=True):
    """How one version of a judge agrees with people, over all that they labelled."""

    judge: str
    version: str
    agreement: Agreement | None
    """None when no label could be paired with a verdict."""
    disagreements: tuple[Disagreement, ...] = ()
    repeated: int = 0
    """Labelled trials whose output was already counted."""
    unpaired: int = 0
    """Labelled trials with no verdict of this version, or no label that means pass or fail."""
    unjudged_runs: tuple[str, ...] = ()
    """The labelled runs with outputs that this version has not scored."""
    measured_in: LabelStore = LabelStore()

    @property
    def kappa(self) -> float | None:
        return self.agreement.kappa if self.agreement else None

    @property
    def classes(self) -> tuple[int, int]:
        """How many of the paired outputs people passed, and how many they failed."""
        if (found := self.agreement) is None:
            return 0, 0
        return found.true_pass + found.false_fail, found.true_fail + found.false_pass

    @property
    def shortfalls(self) -> list[str]:
        """A sentence on each thing that keeps the judge from being validated."""
        (passes, fails), missing = self.classes, []
        if self.kappa is not None and self.kappa < MIN_KAPPA - ROUNDING:
            missing.append(f"Kappa is under {MIN_KAPPA}.")
        if passes + fails < MIN_LABELS or min(passes, fails) < MIN_PER_CLASS:
            missing.append(
                f"Validation needs {MIN_LABELS} labelled outputs, of which {MIN_PER_CLASS} pass "
                f"and {MIN_PER_CLASS} fail. So far {passes:,} pass and {fails:,} fail."
            )
        return missing

    @property
    def validated(self) -> bool:
        return not self.shortfalls

    @property
    def exit_code(self) -> int:
        return 2 if self.agreement is None else 0 if self.validated else 1

    def as_record(self) -> Alignment | None:
        """What `store.put_alignment` takes; None when nothing was paired."""
        if (found := self.agreement) is None:
            return None
        return Alignment(
            judge=self.judge,
            version=self.version,
            kappa=found.kappa,
            kappa_lo=found.kappa_lo,
            kappa_hi=found.kappa_hi,
            true_positives=found.true_pass,
            false_positives=found.false_pass,
            false_negatives=found.false_fail,
            true_negatives=found.true_fail,
            validated=self.validated,
        )


View = Callable[[Experiment, ScoreStore], Run]
"""Opens one of a store's runs."""


class Labelled(Struct):
    """One distinct output, with the first verdict met on it and the labels of all its copies."""

    item: Item
    scores: list[Score]
    categories: Mapping[str, bool]

    @property
    def votes(self) -> list[Vote]:
        return votes_in(self.scores, self.categories)

    @property
    def passed(self) -> bool:
        return bool(people_pass(self.scores, self.categories))

    @property
    def is_disputed(self) -> bool:
        return len({vote.passed for vote in self.votes}) > 1


def output_key(item: Item) -> str:
    """What the copies of an output share."""
    return digest([item.case.input, item.case.row().get("expected"), item.trial.whole_output])


def measure_alignment(
    store: ScoreStore, judge: str, version: str, view: View = Run.in_store
) -> AlignmentResult:
    """An output counts once, however often it was judged and labelled, in runs or traces."""
    return pair_labels(store, judge, version, view)[0]


def pair_labels(
    store: ScoreStore, judge: str, version: str, view: View = Run.in_store
) -> tuple[AlignmentResult, dict[str, Labelled]]:
    """The alignment, and the outputs that it was measured on, by `output_key`."""
    outputs: dict[str, Labelled] = {}
    on_traces = labels_by_trace(store, judge)
    pairs: list[Labelled] = []
    unjudged, labelled = [], len(on_traces)
    for source, labels in sorted(labels_by_run(store, judge).items()):
        labelled += len(labels)
        runs = [
            view(run, store)
            for run in _family(store, source)
            if run.fingerprint.evaluators.get(judge) == version and run.status != "running"
        ]
        if runs:
            pairs += _verdicts_on(labels, runs, judge)
            continue
        copies = list(_verdicts_on_copies(labels, source, store, judge, version, view))
        pairs += copies
        if len(copies) < len(labels):
            unjudged.append(source)
    pairs += _verdicts_on_traces(on_traces, store, judge, version)
    for found in pairs:
        if (first := outputs.setdefault(output_key(found.item), found)) is not found:
            first.scores += found.scores
    said = [output.item.trial.checks[judge].passed for output in outputs.values()]
    people = [output.passed for output in outputs.values()]
    result = AlignmentResult(
        judge=judge,
        version=version,
        agreement=agreement(said, people) if outputs else None,
        disagreements=tuple(
            _disagreement(output, judge)
            for output, one, other in zip(outputs.values(), said, people, strict=True)
            if one != other
        ),
        repeated=len(pairs) - len(outputs),
        unpaired=labelled - len(pairs),
        unjudged_runs=tuple(unjudged),
    )
    return result, outputs


def _family(store: ScoreStore, source: str) -> list[Experiment]:
    """A run and its rescores, oldest first, so that asking again cannot improve on a verdict."""
    original = store.find_experiment(source)
    rescores = store.list_experiments(ExperimentFilter(rescored_from=source))
    return [*([original] if original else []), *reversed(rescores)]


def _verdicts_on(
    labels: Mapping[TrialKey, list[Score]], runs: list[Run], judge: str
) -> Iterator[Labelled]:
    waiting = dict(sorted(labels.items()))
    for run in runs:
        if not waiting:
            return
        categories = review_of(run, judge).categories
        for trial, item in run.stored_items(waiting).items():
            if _has_verdict(item, judge) and people_pass(waiting[trial], categories) is not None:
                yield Labelled(item, waiting.pop(trial), categories)


def _verdicts_on_copies(
    labels: Mapping[TrialKey, list[Score]],
    source: str,
    store: ScoreStore,
    judge: str,
    version: str,
    view: View,
) -> Iterator[Labelled]:
    """A label is about an output, so it holds in any run where its case gave the same one."""
    if (labelled := store.find_experiment(source)) is None:
        return
    others = [
        run
        for run in store.list_experiments(ExperimentFilter(dataset=labelled.dataset))
        if run.fingerprint.evaluators.get(judge) == version and run.status != "running"
    ]
    if not others:
        return
    items = view(labelled, store).stored_items(sorted(labels))
    waiting = {trial: output_key(item) for trial, item in items.items()}
    for other in others[::-1][:_MOST_RUNS_SEARCHED]:
        run, cases = view(other, store), sorted({case for case, _ in waiting})
        copies: dict[str, Item] = {}
        for item in run.stored_items(product(cases, range(other.repeats))).values():
            if _has_verdict(item, judge):
                copies.setdefault(output_key(item), item)
        for trial in [trial for trial, key in waiting.items() if key in copies]:
            item, categories = copies[waiting.pop(trial)], review_of(run, judge).categories
            if people_pass(labels[trial], categories) is not None:
                yield Labelled(item, labels[trial], categories)


def _has_verdict(item: Item, judge: str) -> bool:
    verdict = item.trial.checks.get(judge)
    return verdict is not None and verdict.status in ("pass", "fail")


def _verdicts_on_traces(
    labels: Mapping[str, list[Score]], store: ScoreStore, judge: str, version: str
) -> list[Labelled]:
    items = list(judged_traces(store, sorted(labels), judge, version))
    verdicts = (item.trial.checks[judge] for item in items)
    categories = {v.label.strip().casefold(): v.passed for v in verdicts if v.label is not None}
    outputs = (Labelled(item, labels[item.trace_id], categories) for item in items)
    return [output for output in outputs if people_pass(output.scores, categories) is not None]


def _disagreement(output: Labelled, judge: str) -> Disagreement:
    verdict = output.item.trial.checks[judge]
    comment = next((score.comment for score in output.scores if score.comment), None)
    return Disagreement(output.item, verdict.passed, verdict.reason, comment)

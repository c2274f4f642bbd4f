"""Asks judges which of two runs gave the better output, case by case."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from msgspec import UNSET

from assay.config import Project, current_project
from assay.core.errors import UsageError
from assay.core.importing import load_object
from assay.core.trials import Verdict
from assay.evaluators.evaluator import Evaluator
from assay.evaluators.judges.pairs import PairwiseJudge
from assay.runner.interrupt import Interrupt
from assay.runner.outputs import TargetResult
from assay.runner.pending import PendingTrial
from assay.runner.sampler import ReadCase
from assay.runner.setup import TrialSetup
from assay.stores.record import Record
from assay.tracing.capture import current_capture
from assay.workflows.catalog.run_catalog import RunCatalog, RunReference, scores_of
from assay.workflows.pairwise.preferences import PairwiseResult, Preferences
from assay.workflows.project.definition import require_count, require_positive
from assay.workflows.runs.context import open_context
from assay.workflows.runs.judge_summaries import self_preference

_WORTH = {"b": 1.0, "tie": 0.5, "a": 0.0}


async def compare_pairwise(
    a: RunReference,
    b: RunReference,
    judges: Iterable[PairwiseJudge | str] | PairwiseJudge | str,
    *,
    concurrency: int = 8,
    timeout: float = 300,
    cache: bool = True,
    max_cost: float | None = None,
    store: Any = None,
    progress: bool | None = None,
    interrupt: Interrupt | None = None,
) -> PairwiseResult:
    """Judge the outputs that two runs gave for the same cases, repeat against repeat.

    `concurrency` bounds the pairs in flight; each asks every judge in both orders. The store is
    by default that of `b`'s eval, and False uses none.
    """
    require_count("concurrency", concurrency)
    project = current_project()
    with RunCatalog(project, store) as catalog:
        old, new = catalog.find(a), catalog.find(b)
    scores = scores_of(new.experiment.eval, b) if store is None else store
    shared = {"max_cost": max_cost, "interrupt": interrupt, "progress": progress}
    async with open_context(scores, **shared) as context:
        chosen, rivals = _named(judges, project), _rival_outputs(old, new)
        setup = TrialSetup(
            evaluators={name: _as_check(judge, rivals) for name, judge in chosen.items()},
            evaluator_timeout=require_positive("timeout", timeout),
            concurrency=concurrency,
            caches_verdicts=cache,
        )
        context.prepare(setup, [model for judge in chosen.values() for model in judge.models])
        with new.case_reader() as read:
            outputs = _outputs_with_a_rival(new, rivals, read)
            pairs = Preferences(
                old, new, setup.evaluators, context.catalog.store, outputs, len(rivals)
            )
            scheduler = context.scheduler(setup, pairs, "pairwise")
            try:
                async with scheduler:
                    cut_short = await scheduler.run(pairs) or context.allowance.exhausted
            finally:
                pairs.flush()
    systems = {*old.experiment.fingerprint.models, *new.experiment.fingerprint.models}
    warnings = list(scheduler.warnings)
    for name, judge in chosen.items():
        warnings += self_preference(name, {model.name for model in judge.models}, systems)
    return pairs.result(cut_short, warnings)


def _named(judges: Any, project: Project) -> dict[str, PairwiseJudge]:
    named: dict[str, PairwiseJudge] = {}
    lone = isinstance(judges, str) or not isinstance(judges, Iterable)
    for given in [judges] if lone else judges:
        judge = load_object(given, project.root) if isinstance(given, str) else given
        if not isinstance(judge, PairwiseJudge):
            raise UsageError(f"{given!r} is not a pairwise judge. Make one with pairwise(...).")
        if named.setdefault(judge.name, judge) is not judge:
            raise UsageError(f"Two pairwise judges are named {judge.name!r}. Rename one.")
    if not named:
        raise UsageError("Give at least one judge, made with pairwise(...).")
    return named


def _as_check(judge: PairwiseJudge, rivals: Mapping[tuple[str, int], Any]) -> Evaluator:
    """A check that scores an output against its rival, the same trial's in the other run."""

    async def prefer(input: Any, output: Any, expected: Any = UNSET) -> Verdict:
        trial = current_capture()
        assert trial is not None
        found = await judge.compare(input, rivals[trial.case, trial.repeat], output, expected)
        reason = "With a first: {}\nWith b first: {}".format(*found.reasons)
        label = "inconsistent" if found.inconsistent else found.winner
        worth = _WORTH[found.winner]
        return Verdict("pass", worth, reason, label, judged=True, cached=found.cached)

    return Evaluator(
        prefer, name=judge.name, version=judge.version, mode="async", models=judge.models
    )


def _rival_outputs(old: Record, new: Record) -> dict[tuple[str, int], Any]:
    """The output in `old` of every trial that can be paired."""
    for record in (old, new):
        record.require_ended()
        _ = record.tally  # Refuses a damaged record before any judge is paid.
    hashes = {(t.case, t.repeat): t.case_hash for t in new.trials() if t.checks}
    outputs = {
        (trial.case, trial.repeat): trial.whole_output
        for trial in old.trials()
        if trial.checks and hashes.get((trial.case, trial.repeat)) == trial.case_hash
    }
    if not outputs:
        raise UsageError(
            f"Runs {old.experiment.run_id} and {new.experiment.run_id} have no unchanged case "
            "with an output in both."
        )
    return outputs


def _outputs_with_a_rival(
    new: Record, rivals: Mapping[tuple[str, int], Any], read: ReadCase
) -> Iterator[PendingTrial]:
    for trial in new.trials():
        if (trial.case, trial.repeat) in rivals:
            case = read(new.roster.positions[trial.case])
            result = TargetResult(trial.whole_output, trial.start, trial.duration_ms)
            yield PendingTrial(case, trial.repeat, result=result)

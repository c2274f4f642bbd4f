"""The one ending of every run: its numbers, its verdict, its cost and its judges."""

import time
from collections.abc import Iterable, Mapping

from msgspec.structs import asdict, replace

from assay.config import current_project
from assay.core.experiments import Experiment
from assay.core.measures import AggregateFunction
from assay.core.results import Doubt, EarlyStop, GateResult
from assay.core.store_timeout import StoreTimeout
from assay.core.tally import Tally
from assay.core.text import counted
from assay.evaluators.evaluator import Evaluator, aggregates_of
from assay.gate import conclude
from assay.gate.rules import ExtraEvidence
from assay.stores import ScoreStore
from assay.tracing.programs import doubts_of_programs
from assay.workflows.baselines.search import NO_BASELINE, ChosenBaseline
from assay.workflows.runs.judge_summaries import summarize_judges


def conclude_run(
    run: Experiment,
    tally: Tally,
    store: ScoreStore | None,
    *,
    chosen: ChosenBaseline = NO_BASELINE,
    cut_short: str | None = None,
    early_stop: EarlyStop | None = None,
    extra: ExtraEvidence | None = None,
    can_repeat: bool = False,
    evaluators: Mapping[str, Evaluator] | None = None,
    aggregates: Mapping[str, AggregateFunction] | None = None,
    warnings: Iterable[str] = (),
    doubts: Iterable[Doubt] = (),
    store_timeout: StoreTimeout | None = None,
) -> Experiment:
    """The run as it ends. `cut_short` says why it ended before its time, if it did."""
    early_stop = None if cut_short else early_stop
    if run.rules.holds_cost:
        doubts = [*doubts, *doubts_of_programs(tally.programs | tally.extra.programs)]
    conclusion = conclude(
        tally,
        run.rules,
        baseline=chosen.baseline,
        versions=run.fingerprint.evaluators,
        aggregates=aggregates or aggregates_of(evaluators or {}),
        cut_short=cut_short,
        stopped_early=early_stop,
        is_merge_base=chosen.is_merge_base or run.only_supplies_numbers,
        only_supplies_numbers=run.only_supplies_numbers,
        extra=extra,
        can_repeat=can_repeat,
        doubts=doubts,
    )
    if run.extends is not None and cut_short is None:
        note = f"It holds {counted(len(tally.extra.statuses), 'extra trial')} of run {run.extends}."
        conclusion = replace(conclusion, gate=GateResult("pass", 0, (note,)))
    may_drift = tuple(name for name, check in (evaluators or {}).items() if check.may_drift)
    fingerprint = replace(tally.spending.with_seen(run.fingerprint), may_drift=may_drift)
    run = replace(run, fingerprint=fingerprint)
    judges, judge_warnings = summarize_judges(
        run, tally.spending, evaluators or {}, store, store_timeout or StoreTimeout()
    )
    run = replace(
        run,
        **asdict(conclusion),
        status="interrupted" if cut_short else "finished",
        finished_at=time.time(),
        cost=tally.spending.cost,
        judges=judges,
        stopped_early=early_stop,
        retries=tally.retries,
        warnings=tuple(dict.fromkeys([*run.warnings, *run.caveats, *warnings, *judge_warnings])),
    )
    if chosen.record is None:
        return run
    from assay.workflows.baselines.differences import with_differences

    return with_differences(run, chosen.record.experiment, current_project().root)

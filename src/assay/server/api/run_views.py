"""A run, as the API shows it."""

from pydantic import Field

from assay.core.results import GateVerdict
from assay.server.api.wire import Dated, View, moment
from assay.server.catalog.runs import Outcome, RunRow, Status
from assay.server.paging import ROWS_AT_ONCE
from assay.server.runs.hosting import item_score
from assay.stores import Item, ItemFilter, ScoreStore


class Run(Dated):
    id: str
    experiment_id: str = Field(
        description="Its id in the score store. Its page is `/ui/runs/` and this id."
    )
    status: Status
    dataset: str
    run_name: str
    model: str
    judge_model: str
    items: int
    scored: int
    errored: int
    avg_score: float | None = Field(description="Over the scored items.")
    avg_score_ci_lo: float | None
    avg_score_ci_hi: float | None
    pass_rate: float | None = Field(description="Over the items that ran, errored ones too.")
    ci_lo: float | None
    ci_hi: float | None
    verdict: GateVerdict | None
    reasons: list[str]
    warnings: list[str]
    cost_usd: float | None


class Result(View):
    item_id: str
    trace_id: str
    score: float | None = Field(description="The mean of `scores`; null with any error.")
    scores: dict[str, float]
    passed: bool
    output: str | None
    error: str | None


class RunSummary(Run):
    results: list[Result]


def run_view(store: ScoreStore, run: RunRow) -> Run:
    plan, outcome = run.plan, run.outcome or _so_far(store, run)
    rate, gate = outcome.pass_rate, outcome.gate
    return Run(
        id=run.id,
        experiment_id=run.experiment_id,
        status=run.status,
        dataset=plan.dataset,
        run_name=plan.name,
        model=plan.model,
        judge_model=plan.judges[0].model,
        items=outcome.items,
        scored=outcome.scored,
        errored=outcome.errored,
        avg_score=outcome.avg_score,
        avg_score_ci_lo=outcome.avg_score_interval[0],
        avg_score_ci_hi=outcome.avg_score_interval[1],
        pass_rate=rate.mean if rate else None,
        ci_lo=rate.ci_lo if rate else None,
        ci_hi=rate.ci_hi if rate else None,
        verdict=gate.verdict if gate else None if run.status == "running" else "error",
        reasons=list(gate.reasons if gate else ()),
        warnings=list(outcome.warnings),
        cost_usd=outcome.cost_usd,
        created_at=moment(run.created / 1e6),
        updated_at=moment(run.updated / 1e6),
    )


def _so_far(store: ScoreStore, run: RunRow) -> Outcome:
    counts = store.count_items(ItemFilter(run_id=run.experiment_id))
    scored = counts.passed + counts.failed
    return Outcome(items=run.plan.items, scored=scored, errored=counts.errored)


def result_view(item: Item) -> Result:
    trial = item.trial
    return Result(
        item_id=trial.case,
        trace_id=item.trace_id,
        score=item_score(trial),
        scores={name: v.score for name, v in trial.checks.items() if v.score is not None},
        passed=trial.status == "pass",
        output=trial.output,
        error=trial.error,
    )


def summary_view(store: ScoreStore, run: RunRow) -> RunSummary:
    items = store.stream(ItemFilter(run_id=run.experiment_id), ROWS_AT_ONCE)
    return RunSummary(**dict(run_view(store, run)), results=list(map(result_view, items)))

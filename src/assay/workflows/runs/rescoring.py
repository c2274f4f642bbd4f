"""Scores a recorded run's outputs again, without running its target."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from assay.config import Project, current_project
from assay.core.arguments import option, resuming
from assay.core.cases import Case, without_checks
from assay.core.errors import ConfigError, RecordError, UsageError
from assay.core.experiments import Experiment
from assay.core.policy import Gate
from assay.core.results import Doubt
from assay.core.tally import FAIL
from assay.core.trials import Verdict
from assay.datasets import Dataset
from assay.evaluators.adapt import name_evaluators
from assay.evaluators.case_checks import case_evaluators, kinds_of
from assay.evaluators.evaluator import Evaluator, measures_of
from assay.gate.limits import target_of
from assay.gate.run_metrics import possible_metrics
from assay.runner.outputs import TargetResult
from assay.runner.pending import PendingTrial
from assay.runner.sampler import InOrder
from assay.runner.setup import TrialSetup
from assay.stores.record import Record
from assay.stores.record_writer import new_run_id
from assay.workflows.catalog.run import Run
from assay.workflows.catalog.run_catalog import RunCatalog, RunReference
from assay.workflows.project.definition import EvalDefinition
from assay.workflows.project.discovery import load_evals
from assay.workflows.project.fingerprint import System
from assay.workflows.project.tree import TreeState
from assay.workflows.runs.context import open_context
from assay.workflows.runs.lifecycle import OpenRun, open_run
from assay.workflows.runs.spec import RunSpec

_EDITED = "The case was edited after the run, so this output answers another question."
_MASKED = Verdict(
    "error",
    reason="A secret was masked in the record, so this is not what the target gave. "
    "Run the eval again to check it.",
)
_LOSSY = Verdict(
    "error",
    reason="The output cannot be rebuilt from its JSON. Run the eval again to check it, and have "
    "the target return JSON's own types, a dataclass or a pydantic model.",
)


async def rescore(
    run: RunReference,
    evaluators: Iterable[Callable[..., Any] | str] | None = None,
    *,
    judges: bool = False,
    scores: Any = None,
    store: Any = None,
    eval: EvalDefinition | None = None,
    cache: bool = True,
    max_cost: float | None = None,
    progress: bool | None = None,
) -> Run:
    """Make a new run from the outputs and traces of `run`. The original is left as it is.

    The evaluators are the eval's own unless given. Judges cost money, so they are left out, and
    named in the result's `skipped`, unless `judges` is true. `scores` is the store to write to, and
    `store` another to look for `run` in.
    """
    project = current_project()
    with RunCatalog(project, store or scores or (eval and eval.scores)) as catalog:
        first = source = _complete_record(catalog, run)
        with suppress(RecordError):
            if source.experiment.rescored_from:
                first = catalog.record(source.experiment.rescored_from)
    original = source.experiment
    eval = eval or _eval_named(project, original.eval, required=evaluators is None)
    defaults = eval or EvalDefinition(original.eval, "", [])
    scores = defaults.scores if scores is None else scores
    async with open_context(scores, max_cost=max_cost, progress=progress) as context:
        cases = _cases_now(source, eval.dataset if eval else None)
        own = case_evaluators({kind for case in cases if case.checks for kind in kinds_of(case)})
        chosen = name_evaluators(
            [*(defaults.evaluators if evaluators is None else evaluators), *own]
        )
        paid = (name for name, check in chosen.items() if check.is_judge or name in original.judges)
        skipped = () if judges else tuple(paid)
        chosen = {name: check for name, check in chosen.items() if name not in skipped}
        if not chosen:
            raise UsageError(
                "There is nothing to rescore with. "
                + (f"Judges cost money. {_ask_judges()}" if skipped else "Name a check.")
            )
        setup = TrialSetup(
            evaluators=chosen,
            evaluator_timeout=defaults.evaluator_timeout,
            concurrency=defaults.concurrency,
            judge_concurrency=defaults.judge_concurrency,
            caches_verdicts=cache and defaults.judge_cache,
        )
        context.prepare(setup, [model for check in chosen.values() for model in check.models])
        was, dataset = original.fingerprint, eval.dataset if eval else None
        spec = RunSpec(
            experiment=_new_experiment(original, chosen, skipped),
            cases=_cases_now(source, dataset),
            cases_are_objects=dataset is not None and dataset.in_memory,
            system=System(
                was.graph_hash, was.config_hash, was.models, was.endpoints, was.user_version
            ),
            tree=TreeState(was.code_version, was.version_dirty, was.branch),
            versions={name: check.version for name, check in chosen.items()},
            setup=setup,
            scores_timeout=defaults.scores_timeout,
        )
        with open_run(context, spec) as new:
            new.doubts += _unanswered_findings(first, skipped)
            async with new.recording():
                await new.run(InOrder(new.tally, _recorded_outputs(source, new, chosen)))
    new.result.skipped = skipped
    return new.result


def _unanswered_findings(source: Record, skipped: tuple[str, ...]) -> Iterator[Doubt]:
    """Why a run was red, where a rescore does not look again."""
    run, checks = source.experiment, source.tally.checks
    if run.gate is not None and run.gate.verdict == "regressed":
        yield Doubt(
            f"Run {run.run_id} regressed, and a rescore makes no comparison. Run the eval against "
            "its baseline, which scores both sides with today's checks."
        )
    elif run.gate is not None and run.gate.verdict == "failed":
        for name in (name for name in skipped if FAIL in checks.get(name, b"")):
            yield Doubt(f"Run {run.run_id} failed {name!r}, which was left out. {_ask_judges()}")


def _ask_judges() -> str:
    return f"To ask them, add {option('judges', True)}."


def _complete_record(catalog: RunCatalog, run: RunReference) -> Record:
    record = catalog.find(run)
    experiment = record.experiment
    if not experiment.is_complete:
        or_resume = "" if experiment.stopped_early else f", or finish it with {resuming()}"
        raise RecordError(
            f"Run {experiment.run_id} did not run all of its cases, so it cannot be rescored. "
            f"Run the eval again{or_resume}."
        )
    _ = record.tally  # Refuses a damaged record before any judge is paid.
    return record


def _eval_named(project: Project, name: str, *, required: bool) -> EvalDefinition | None:
    with suppress(*([] if required else [ConfigError])):
        if eval := load_evals(project).get(name):
            return eval
    if required:
        raise UsageError(
            f"The project has no eval {name!r}. Name the checks with {option('evaluators')}."
        )
    return None


def _new_experiment(
    original: Experiment, evaluators: Mapping[str, Evaluator], skipped: tuple[str, ...]
) -> Experiment:
    rules = original.rules
    threshold = rules.threshold
    measures = replace(original.measures, checks=measures_of(evaluators))
    if isinstance(threshold, Mapping):
        known = possible_metrics(evaluators, measures)
        threshold = {m: at for m, at in threshold.items() if target_of(m, known).metric in known}
    left_out = f"These judges were left out: {', '.join(skipped)}. {_ask_judges()}"
    return Experiment(
        run_id=new_run_id(),
        eval=original.eval,
        origin="rescore",
        started_at=time.time(),
        dataset=original.dataset,
        selection=original.selection,
        repeats=original.repeats,
        cluster=original.cluster,
        measures=measures,
        rules=Gate(
            threshold=None if threshold == {} else threshold,
            must_pass_tag=rules.must_pass_tag,
            max_error_rate=rules.max_error_rate,
        ),
        rescored_from=original.rescored_from or original.run_id,
        warnings=(left_out,) if skipped else (),
    )


def _cases_now(source: Record, dataset: Dataset | None) -> Iterator[Case]:
    """The run's cases as the dataset has them today; those it no longer has, as they were."""
    missing = set(source.roster.ids)
    for cases in (dataset.all_cases() if dataset else (), source.cases()):
        for case in cases if missing else ():
            if case.id in missing:
                missing.remove(case.id)
                yield case


def _recorded_outputs(
    source: Record, new: OpenRun, checks: Mapping[str, Evaluator]
) -> Iterator[PendingTrial]:
    marks_masking = source.experiment.fingerprint.hash_revision > 0
    for trial in source.trials():
        position = new.tally.roster.positions[trial.case]
        case = new.read_case(position)
        result = TargetResult.of_trial(trial, marks_masking=marks_masking)
        altered = _LOSSY if result.lossy else _MASKED
        result.verdicts = {name: altered for name in checks if result.is_altered_for(checks[name])}
        if without_checks(case.case_hash) != without_checks(trial.case_hash):
            result.error, result.failed = _EDITED, False
        result.infrastructure = False
        yield PendingTrial(case, trial.repeat, position, result=result)

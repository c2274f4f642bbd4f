"""The one converter from a journal's trial to its scores and traces."""

from collections.abc import Container, Iterator
from typing import Any

from msgspec.structs import replace

from assay.core.cases import Case
from assay.core.experiments import Experiment
from assay.core.measures import UNIT_SCALE
from assay.core.scores import Score
from assay.core.spans import Span, elapsed_ms
from assay.core.trials import Trial, Verdict, judge_trace_id, trace_id
from assay.stores.shapes import Trace


def annotation(experiment: Experiment, name: str) -> str | None:
    """`run_name`, `model` or `user`, which a run may give in its metadata."""
    value = experiment.metadata.get(name)
    return value if isinstance(value, str) else None


def verdict_scores(
    check: str,
    verdict: Verdict,
    scale: tuple[float, float] | None,
    checks: Container[str],
    **subject: Any,
) -> list[Score]:
    """A check's own score, then each named one as CHECK.NAME, unless that is among `checks`."""
    passed = verdict.status == "pass"
    value = (scale or UNIT_SCALE)[passed] if verdict.score is None else verdict.score
    kind = "boolean" if value == passed and scale is None else "numeric"
    own = Score(
        name=check,
        value=value,
        label=verdict.label,
        passed=passed,
        data_type=kind if verdict.label is None else "categorical",  # type: ignore[arg-type]
        source="judge" if verdict.judged else "code",
        op_id=verdict.op,
        comment=verdict.reason,
        metadata=None if scale in (None, UNIT_SCALE) else {"scale": scale},
        **subject,
    )
    if not verdict.scores:
        return [own]
    bare = replace(own, label=None, passed=None, data_type="numeric", comment=None)
    return [own] + [
        replace(bare, name=name, value=value)
        for part, value in verdict.scores.items()
        if (name := f"{check}.{part}") not in checks
    ]


def judge_trace(trace_id: str, check: str, verdict: Verdict, judged_trace: str) -> Trace:
    return Trace(
        trace_id=trace_id,
        timestamp=min(span.start for span in verdict.spans),
        name=check,
        role="judge",
        output={"status": verdict.status, "score": verdict.score, "reason": verdict.reason},
        error=verdict.reason if verdict.status == "error" else None,
        duration_ms=elapsed_ms(verdict.spans),
        model=_first_model(verdict.spans),
        judged_trace=judged_trace,
        spans=_as_shown(verdict.spans),
    )


class Converter:
    def __init__(self, experiment: Experiment) -> None:
        self._experiment = experiment
        self._dataset = experiment.dataset or None
        self._run_name = annotation(experiment, "run_name")
        self._model = annotation(experiment, "model")
        self._user = annotation(experiment, "user")
        self._scales = {name: check.scale for name, check in experiment.measures.checks.items()}

    def scores(self, trial: Trial, check: str, verdict: Verdict) -> list[Score]:
        """Of a check that passed or failed. A rescore's are on the original's trace."""
        experiment = self._experiment
        return verdict_scores(
            check,
            verdict,
            self._scales.get(check),
            experiment.fingerprint.evaluators,
            target="trace" if experiment.rescored_from else "op" if verdict.op else "item",
            trace_id=self._system_trace_id(trial),
            run_id=experiment.run_id,
            case=trial.case,
            repeat=trial.repeat,
            evaluator_version=experiment.fingerprint.evaluators.get(check),
            judge_trace_id=self._judge_trace_id(trial, check) if verdict.spans else None,
            run_name=self._run_name,
            dataset=self._dataset,
            timestamp=experiment.started_at if experiment.rescored_from else trial.start,
        )

    def traces(self, case: Case, trial: Trial) -> Iterator[Trace]:
        """The system's trace, unless it is the original run's, and each judge's."""
        experiment = self._experiment
        if not experiment.rescored_from:
            yield Trace(
                trace_id=self._system_trace_id(trial),
                timestamp=trial.start,
                name=experiment.eval,
                input=case.input,
                output=trial.whole_output,
                error=trial.error,
                duration_ms=trial.duration_ms,
                model=self._model or _first_model(trial.spans),
                user=self._user,
                run_id=experiment.run_id,
                run_name=self._run_name,
                dataset=self._dataset,
                case=trial.case,
                repeat=trial.repeat,
                spans=_as_shown(trial.spans),
            )
            if trial.dialogue is not None and trial.dialogue.user_spans:
                # As a judge's, so that no total counts it as the system's.
                heard = Verdict("skip", spans=trial.dialogue.user_spans)
                trace = self._judge_trace(trial, "simulated user", heard)
                yield replace(trace, output=trial.dialogue.ending)
        for check, verdict in trial.checks.items():
            if verdict.spans:
                yield self._judge_trace(trial, check, verdict)

    def _judge_trace(self, trial: Trial, check: str, verdict: Verdict) -> Trace:
        own_id, judged = self._judge_trace_id(trial, check), self._system_trace_id(trial)
        return replace(
            judge_trace(own_id, check, verdict, judged),
            user=self._user,
            run_id=self._experiment.run_id,
            run_name=self._run_name,
            dataset=self._dataset,
            case=trial.case,
            repeat=trial.repeat,
        )

    def _system_trace_id(self, trial: Trial) -> str:
        run_id = self._experiment.rescored_from or self._experiment.run_id
        return trace_id(run_id, trial.case, trial.repeat)

    def _judge_trace_id(self, trial: Trial, check: str) -> str:
        return judge_trace_id(trace_id(self._experiment.run_id, trial.case, trial.repeat), check)


def _as_shown(spans: tuple[Span, ...]) -> tuple[Span, ...]:
    """Replies are replayed from the journal, so a trace does without its copy."""
    return tuple(replace(span, recording=None) if span.recording else span for span in spans)


def _first_model(spans: tuple[Span, ...]) -> str | None:
    return next((span.model for span in spans if span.model), None) if spans else None

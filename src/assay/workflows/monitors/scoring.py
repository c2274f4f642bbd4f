"""Puts a batch of traces to a monitor's evaluators, and writes the scores."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from hashlib import blake2b

from msgspec import Struct
from msgspec.structs import replace

from assay.core.cases import Case
from assay.core.errors import UsageError
from assay.core.failures import describe_failure
from assay.core.scores import Score
from assay.core.spans import LLM
from assay.core.trials import UNTIMED, Verdict, judge_trace_id
from assay.evaluators.adapt import name_evaluators
from assay.evaluators.evaluator import measures_of
from assay.evaluators.judges.session import JudgeSession
from assay.models.allowance import LocalAllowance
from assay.models.pool import ConnectionPool
from assay.models.session import ModelSession
from assay.runner.outputs import TargetResult
from assay.runner.pending import PendingTrial
from assay.runner.setup import Sessions, TrialSetup
from assay.runner.trials import TrialRunner
from assay.stores import ScoreStore, Trace
from assay.stores.arrivals import Arrival
from assay.stores.derive import judge_trace, verdict_scores
from assay.tracing.capture import exports_spans
from assay.workflows.datasets.from_trace import Served, served_in
from assay.workflows.monitors.definition import MonitorDefinition

_NO_OUTPUT = Verdict(
    "error", reason="The trace has no output. Have the application's tracing record its content."
)
_OVER_BUDGET = Verdict("skip", reason="The day's budget is spent.")


class Request(Struct, gc=False):
    """One trace that the monitor takes, and what its checks have said of it."""

    arrival: Arrival
    trace: Trace
    served: Served
    verdicts: dict[str, Verdict]
    stored: dict[str, Score]
    """The scores that it had before, by check."""
    fresh: tuple[str, ...] = ()
    """The checks whose verdict is new."""

    @property
    def is_complete(self) -> bool:
        """A span is sent when it ends, so one that is still running shows as a missing parent."""
        known = {None, *(span.op_id for span in self.trace.spans)}
        return all(span.parent_id in known for span in self.trace.spans)

    @property
    def unanswered(self) -> dict[str, Verdict]:
        """The errors that trying again may mend."""
        return {name: verdict for name, verdict in self.verdicts.items() if _is_outage(verdict)}

    @property
    def is_over_budget(self) -> bool:
        return any(verdict is _OVER_BUDGET for verdict in self.verdicts.values())

    def first_verdicts(self) -> Iterator[tuple[str, Verdict]]:
        """Those that came of this arrival, now or before a kill, and not of an earlier one."""
        for name, verdict in self.verdicts.items():
            earlier = self.stored.get(name)
            if earlier is None or earlier.timestamp == self.arrival.time / 1e6:
                yield name, verdict


def _is_outage(verdict: Verdict) -> bool:
    was_answered = verdict.usage is not None and verdict.usage.tokens > 0
    return verdict.status == "error" and (
        verdict.infrastructure or (verdict.judged and not was_answered)
    )


class TraceScorer:
    def __init__(self, monitor: MonitorDefinition, store: ScoreStore, pool: ConnectionPool) -> None:
        self._monitor, self._store, self._pool = monitor, store, pool
        self._checks = checks = name_evaluators(monitor.evaluators)
        for name, check in checks.items():
            if check.needs_expected:
                raise UsageError(
                    f"The check {name!r} takes `expected`, which a live trace does not have. "
                    f"Take it out of the monitor {monitor.name!r}, or give it a default."
                )
        self.versions = {name: check.version for name, check in checks.items()}
        self.judges = [name for name, check in checks.items() if check.is_judge]
        self.setup = TrialSetup(
            evaluators=checks,
            evaluator_timeout=monitor.evaluator_timeout,
            concurrency=monitor.concurrency,
        )
        self._scales = {name: measures.scale for name, measures in measures_of(checks).items()}
        models = (model for check in checks.values() for model in check.models)
        ModelSession(monitor.daily_budget).require_prices(models)

    def load(self, arrivals: Sequence[Arrival]) -> list[Request]:
        """The traces that the monitor takes, each with the verdicts that need no asking."""
        by_id = {arrival.trace_id: arrival for arrival in arrivals}
        found = (self._request(by_id[t.trace_id], t) for t in self._store.get_traces(list(by_id)))
        requests = {request.trace.trace_id: request for request in found if request}
        ids = [self._score_id(trace_id, name) for trace_id in requests for name in self._checks]
        for score in self._store.online_scores(ids):
            request = requests[score.trace_id or ""]
            request.stored[score.name] = score
            saw_all = (score.metadata or {}).get("spans", 0) >= len(request.trace.spans)
            if saw_all and score.evaluator_version == self.versions[score.name]:
                status = "pass" if score.passed else "fail"
                request.verdicts[score.name] = Verdict(status, reason=score.comment)  # type: ignore[arg-type]
        return list(requests.values())

    def _request(self, arrival: Arrival, trace: Trace) -> Request | None:
        served = served_in(trace)
        is_bare = served.input is None and served.output is None and trace.error is None
        if is_bare and not any(span.op_type == LLM for span in trace.spans):
            return None  # Such as a web framework's span of a health check.
        verdicts = {}
        try:
            if not self._monitor.matches(trace):
                return None
        except Exception as error:
            reason = f"The monitor's `where` failed: {describe_failure(error)}"
            verdicts = dict.fromkeys(self._checks, Verdict("error", reason=reason))
        return Request(arrival, trace, served, verdicts, {})

    async def score(self, requests: Sequence[Request], allowance: LocalAllowance) -> None:
        """Fill in the verdicts that are missing, and store the new ones."""
        unsettled = [request for request in requests if len(request.verdicts) < len(self._checks)]
        if not unsettled:
            return
        sessions = Sessions(
            ModelSession(pool=self._pool, allowance=allowance),
            JudgeSession(self._store if self._monitor.judge_cache else None),
        )
        waiting = iter(unsettled)

        async def work(runner: TrialRunner) -> None:
            for request in waiting:
                await self._ask(runner, request, allowance)

        # The application's exporter would send the judges' own calls back here to be judged.
        exporting = exports_spans.set(False)
        try:
            async with TrialRunner(self.setup, sessions) as runner:
                await asyncio.gather(*(work(runner) for _ in range(self._monitor.concurrency)))
        finally:
            exports_spans.reset(exporting)
        await asyncio.to_thread(self._write, unsettled)

    async def _ask(self, runner: TrialRunner, request: Request, allowance: LocalAllowance) -> None:
        trace, served = request.trace, request.served
        request.fresh = tuple(name for name in self._checks if name not in request.verdicts)
        result = TargetResult(
            served.output,
            trace.timestamp,
            trace.duration_ms or UNTIMED,
            trace.spans,
            verdicts={**self._without_asking(request, allowance), **request.verdicts},
        )
        trial = await runner.score(PendingTrial(Case(trace.trace_id, served.input, "")), result)
        request.verdicts = trial.checks
        if allowance.exhausted:
            for name, verdict in request.unanswered.items():
                if not verdict.usage:
                    request.verdicts[name] = _OVER_BUDGET

    def _without_asking(self, request: Request, allowance: LocalAllowance) -> Mapping[str, Verdict]:
        if (error := request.trace.error) is not None:
            # Left out, it would let an application that mostly crashes keep its pass rate.
            failed = Verdict("fail", reason=f"The application failed: {error}")
            return dict.fromkeys(self._checks, failed)
        verdicts = dict.fromkeys(self.judges if allowance.exhausted else (), _OVER_BUDGET)
        if request.served.output is None:
            verdicts |= {name: _NO_OUTPUT for name, c in self._checks.items() if c.reads_output}
        return verdicts

    def _write(self, requests: Sequence[Request]) -> None:
        scores: list[Score] = []
        judgements = []
        for request in requests:
            trace = request.trace
            for name in request.fresh:
                verdict, judgement = request.verdicts[name], None
                if verdict.spans:
                    judgement = judge_trace_id(f"{trace.trace_id}/{self._monitor.name}", name)
                    about = judge_trace(judgement, name, verdict, trace.trace_id)
                    judgements.append(replace(about, user=trace.user))
                if verdict.status in ("pass", "fail"):
                    scores += self._scores(request, name, judgement)
        if judgements:
            self._store.put_traces(judgements)
        self._store.put_scores(scores)

    def _scores(self, request: Request, check: str, judgement: str | None) -> list[Score]:
        trace, earlier = request.trace, request.stored.get(check)
        scores = verdict_scores(
            check,
            request.verdicts[check],
            self._scales.get(check),
            self._checks,
            target="trace",
            trace_id=trace.trace_id,
            session_id=trace.session_id,
            evaluator_version=self.versions[check],
            judge_trace_id=judgement,
            rule=self._monitor.name,
            timestamp=request.arrival.time / 1e6 if earlier is None else earlier.timestamp,
        )
        seen = {**(scores[0].metadata or {}), "spans": len(trace.spans)}
        return [
            replace(score, id=self._score_id(trace.trace_id, score.name), metadata=seen)
            for score in scores
        ]

    def _score_id(self, trace_id: str, name: str) -> str:
        """One for each monitor, trace and name, so that scoring again can only replace."""
        named = f"{self._monitor.name}\0{name}\0{trace_id}"
        return blake2b(named.encode(), digest_size=16).hexdigest()

"""The first half of a trial: the target is called on a case."""

import time
from collections.abc import Callable
from typing import Any

from assay.core.copying import own_copy
from assay.core.failures import describe_failure, is_infrastructure
from assay.core.recordings import seconds_saved
from assay.core.trials import UNTIMED, Yielded
from assay.models.session import ModelSession
from assay.runner.calls import Call, Caller, TimedOut
from assay.runner.outputs import TargetResult
from assay.runner.pending import PendingTrial
from assay.runner.replies import answered_from, first_token_if_live
from assay.targets.target import Target
from assay.tracing.ownership import unplaced
from assay.tracing.processes import children

Produced = Callable[[PendingTrial, TargetResult], None]


class Producer:
    def __init__(
        self, target: Target, timeout: float, caller: Caller, models: ModelSession
    ) -> None:
        self._target = target
        self._keywords = target.arguments or {}
        self._timeout = timeout
        self._call = caller.on_loop if target.is_async else caller.in_thread
        self._models = models
        self._epoch = time.time() - time.perf_counter()
        self._stray_calls = unplaced.stray_calls

    def start(self, pending: PendingTrial, done: Produced) -> None:
        """`done` is called once, on the loop, however the target ends."""
        case, function = pending.case, self._target.function
        if pending.replies is not None:
            function = answered_from(pending.replies.target, function, pending.replies.is_paced)
        given = (case.input if type(case.input) is str else own_copy(case.input),)
        timeout, key, keywords = self._timeout, (pending, done), self._keywords
        self._call(
            Call(function, given, keywords, case.id, pending.repeat, timeout, self._ended, key)
        )

    def _ended(self, call: Call, value: Any, error: BaseException | None) -> None:
        pending, done = call.key
        yielded = None
        if type(value) is Yielded:
            yielded = len(value)
            value = value[0] if yielded == 1 else (value or None)
        start = self._epoch + call.started
        capture = call.capture
        assert capture is not None
        if spans := capture.finish(value, pending.case.input):
            spans = self._models.settle(spans)
        duration_ms = (int(call.elapsed * 1e6) or 1) / 1000 if self._target.is_timed else UNTIMED
        # A check of the time must not pass for want of calls.
        saved = 0 if pending.replies is None else seconds_saved(span.recording for span in spans)
        if saved:
            duration_ms += round(saved * 1000, 3)
        result = TargetResult(value, start, duration_ms, spans, yielded)
        if capture.first_token_at is not None and not saved:
            result.first_token_ms = round((capture.first_token_at - call.started) * 1000, 3)
        if type(error) is TimedOut:
            result.error = f"The target did not finish within {call.timeout:g} s."
        elif error is not None:
            result.error = describe_failure(error)
            result.failed = isinstance(error, AssertionError)
            result.infrastructure = is_infrastructure(error)
        if capture.turns is not None:
            from assay.runner.dialogues import add_dialogue

            add_dialogue(result, capture.turns, timed_out=isinstance(error, TimedOut))
        if pending.replies is not None:
            yielded_at = capture.first_token_at and self._epoch + capture.first_token_at
            if at := first_token_if_live(spans, yielded_at):
                result.live_first_token_ms = round((at - result.start) * 1000, 3)
        if spans and (error is None or result.failed) and any(span.unanswered for span in spans):
            from assay.runner.outages import note_caught_outage

            note_caught_outage(result)
        has_strays = self._stray_calls != unplaced.stray_calls or (spans and children.called_models)
        if has_strays and result.error is None:
            self._stray_calls, result.stray_calls = unplaced.stray_calls, True
        done(pending, result)

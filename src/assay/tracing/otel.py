"""Records the OpenTelemetry spans that start during a trial.

The hooks are on the tracer classes, not on a provider. So they see every provider, whenever it is
made, and the application's own provider, processors and exporters are never touched.
"""

from collections.abc import Mapping
from contextvars import Context, copy_context
from functools import wraps
from time import perf_counter, time_ns
from types import SimpleNamespace
from typing import Any

from msgspec.structs import replace
from opentelemetry import trace

from assay.core.spans import EMBEDDING, LLM, Span
from assay.tracing.capture import (
    Capture,
    ModelCall,
    Step,
    capture_var,
    claim_model_call,
    claim_step,
    exports_spans,
    step_var,
    thread_var,
)
from assay.tracing.conventions import OTHER, step_type, to_span
from assay.tracing.ownership import unproven_task
from assay.tracing.threads import Function, Patch


def follow_api(patch: Patch) -> None:
    patch(trace.ProxyTracer, "start_span", _until_provider)
    patch(trace.ProxyTracer, "start_as_current_span", _until_provider)
    patch(Step, "enclosing", lambda _: staticmethod(_enclosing))


def follow_sdk(patch: Patch) -> None:
    from opentelemetry.sdk import trace as sdk

    patch(sdk.Tracer, "start_span", _observe_start)
    patch(sdk.Span, "end", _observe_end)


def follow_langfuse(client: type, patch: Patch) -> None:
    for method in ("start_observation", "start_as_current_observation"):
        patch(client, method, _without_keys)


def _without_keys(start: Function) -> Function:
    """A Langfuse client that has no keys, as in CI, would start spans that record nothing."""

    @wraps(start)
    def observed(client: Any, *args: Any, **kwargs: Any) -> Any:
        is_idle = type(getattr(client, "_otel_tracer", None)) is trace.NoOpTracer
        if is_idle and getattr(client, "_tracing_enabled", False):
            client._otel_tracer = _UnexportedTracer("langfuse-sdk")
        return start(client, *args, **kwargs)

    return observed


class _ReportedStep(Step):
    """An OpenTelemetry span as a step. Attributes keep arriving, so are read at the trial's end."""

    __slots__ = ("may_be_free", "opened", "reported", "source")

    def __init__(self, capture: Capture, reported: Any, source: str) -> None:
        self.reported = reported
        self.source = source
        self.may_be_free = False
        super().__init__(capture, "", OTHER, None)
        self.opened = self.start

    def note_free_request(self) -> None:
        self.may_be_free = True

    def close(self, end_time: int | None) -> None:
        """A model's span lasts until now if a request began after the end that it states.

        LlamaIndex dates a stream's end to when its generator was made, before the request is sent.
        """
        now = perf_counter()
        end = max(self.start, now - _seconds_since(end_time))
        if end_time and step_type(self.reported.attributes or {}) == LLM:
            since, steps = max(end, self.opened), self.capture.steps or ()
            if any(isinstance(step, ModelCall) and step.start > since for step in steps):
                end = now
        self.end = end

    def span(self, op_id: str, parent: Span | None) -> Span | None:
        reported = self.reported
        attributes = dict(reported.attributes or {})
        timed = super().span(op_id, parent)
        if timed is None or step_type(attributes) == OTHER:
            return None
        span = to_span(
            name=reported.name,
            attributes=attributes,
            events=[(event.name, event.attributes or {}) for event in reported.events],
            failed=reported.status.status_code is trace.StatusCode.ERROR,
            status_message=reported.status.description,
            start_ns=0,
            end_ns=0,
            span_id=op_id,
            parent_id=timed.parent_id,
            source=self.source,
        )
        if self.may_be_free and span.usage and not span.usage.tokens:
            return None  # Anthropic's SDK reports counting tokens as a call to the model.
        # Its times come from the clock of the steps around it, so that their order holds.
        span = replace(span, start=timed.start, duration_ms=timed.duration_ms)
        return (
            span if self.end is not None else replace(span, status="cancelled", error=timed.error)
        )


def _step_of(span: Any) -> _ReportedStep | None:
    step: _ReportedStep | None = getattr(span, "_assay_step", None)
    return step


def _enclosing(context: Any = None) -> Step | None:
    """Steps and spans nest in each other, so the innermost is whichever started last."""
    own, reported = step_var.get(), _step_of(trace.get_current_span(context))
    capture = capture_var.get()
    steps = [step for step in (own, reported) if step is not None and step.capture is capture]
    return max(steps, key=lambda step: step.start, default=None)


def _observe_start(start_span: Function) -> Function:
    @wraps(start_span)
    def observed(tracer: Any, *args: Any, **kwargs: Any) -> Any:
        span: Any = trace.INVALID_SPAN
        if exports_spans.get():
            span = start_span(tracer, *args, **kwargs)
        if hasattr(span, "_assay_step"):
            return span
        given = dict(zip(_START_PARAMETERS, args, strict=False)) | kwargs
        capture = capture_var.get()
        if not span.is_recording():
            span = _UnexportedSpan(span.get_span_context(), given["name"], given.get("attributes"))
        step = None
        if capture is not None and capture.steps is not None:
            step = _ReportedStep(capture, span, tracer._instrumentation_scope.name)
            step.parent = _enclosing(given.get("context"))
            step.start -= _seconds_since(given.get("start_time"))
            if step.parent is not None:
                step.start = max(step.start, step.parent.start)
        span._assay_step = step
        # Whether it is a step, and so can be lost, is known only when it ends.
        may_be_unplaced = (
            step is None or thread_var.get() is not None or unproven_task() is not None
        )
        span._assay_place = copy_context() if may_be_unplaced else None
        return span

    return observed


_START_PARAMETERS = ("name", "context", "kind", "attributes", "links", "start_time")


def _observe_end(end: Function) -> Function:
    @wraps(end)
    def observed(span: Any, end_time: int | None = None) -> None:
        _ended(span, end_time)
        end(span, end_time)

    return observed


def _ended(span: Any, end_time: int | None) -> None:
    step = _step_of(span)
    if step is not None and step.end is None:
        step.close(end_time)
    place: Context | None = vars(span).pop("_assay_place", None)
    if place is not None and (kind := step_type(span.attributes or {})) != OTHER:
        # A call that began in a trace is in it, however late it ends.
        place.run(claim_model_call if step is None and kind in (LLM, EMBEDDING) else claim_step)


def _seconds_since(moment_ns: int | None) -> float:
    return 0.0 if moment_ns is None else (time_ns() - moment_ns) / 1e9


def _until_provider(start: Function) -> Function:
    @wraps(start)
    def observed(proxy: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
            return start(proxy, *args, **kwargs)
        tracer = _UnexportedTracer(getattr(proxy, "_instrumenting_module_name", ""))
        return getattr(tracer, start.__name__)(*args, **kwargs)

    return observed


class _UnexportedTracer(trace.NoOpTracer):
    """Stands in while the application has no provider, which it stays free to set."""

    def __init__(self, name: str) -> None:
        self._instrumentation_scope = SimpleNamespace(name=name)

    start_span = _observe_start(trace.NoOpTracer.start_span)


class _UnexportedSpan(trace.Span):
    """Takes the place of a span that no provider wants, or that its sampler dropped."""

    def __init__(
        self, context: trace.SpanContext, name: str, attributes: Mapping[str, Any] | None
    ) -> None:
        self._context = context
        self.end_time: int | None = None
        """As on the SDK's spans. OpenLLMetry ends only a span that has it."""
        self.name = name
        self.attributes = dict(attributes or {})
        self.events: list[SimpleNamespace] = []
        self.status = trace.Status()

    def get_span_context(self) -> trace.SpanContext:
        return self._context

    def is_recording(self) -> bool:
        return self.end_time is None

    def update_name(self, name: str) -> None:
        self.name = name

    def set_attribute(self, key: str, value: Any) -> None:
        self.attributes[key] = value

    def set_attributes(self, attributes: Mapping[str, Any]) -> None:
        self.attributes.update(attributes)

    def add_event(self, name: str, attributes: Any = None, *args: Any, **kwargs: Any) -> None:
        self.events.append(SimpleNamespace(name=name, attributes=attributes))

    def add_link(self, *args: Any, **kwargs: Any) -> None:
        """A trace has no place for links."""

    def set_status(
        self, status: trace.Status | trace.StatusCode, description: str | None = None
    ) -> None:
        self.status = (
            status if isinstance(status, trace.Status) else trace.Status(status, description)
        )

    def record_exception(self, exception: BaseException, *args: Any, **kwargs: Any) -> None:
        details = {"exception.type": type(exception).__name__, "exception.message": str(exception)}
        self.add_event("exception", details)

    def end(self, end_time: int | None = None) -> None:
        self.end_time = end_time or time_ns()
        _ended(self, end_time)

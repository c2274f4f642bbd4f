"""Records what an application does during a trial, and reads it back."""

from typing import TYPE_CHECKING

from assay.core.lazy import lazy_exports

if TYPE_CHECKING:
    from assay.tracing.calls import ToolCall
    from assay.tracing.capture import record_model_call
    from assay.tracing.decorators import graph, op
    from assay.tracing.hooks import watching
    from assay.tracing.view import OpRow, TraceView

__all__ = ["OpRow", "ToolCall", "TraceView", "graph", "op", "record_model_call", "watching"]

__getattr__ = lazy_exports(
    __name__,
    {
        "OpRow": "assay.tracing.view",
        "ToolCall": "assay.tracing.calls",
        "TraceView": "assay.tracing.view",
        "graph": "assay.tracing.decorators",
        "op": "assay.tracing.decorators",
        "record_model_call": "assay.tracing.capture",
        "watching": "assay.tracing.hooks",
    },
)

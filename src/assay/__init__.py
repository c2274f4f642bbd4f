"""Find out whether a change made your LLM application worse."""

from typing import TYPE_CHECKING

from assay.core.lazy import lazy_exports
from assay.core.version import __version__ as __version__

if TYPE_CHECKING:
    from assay.core.policy import Gate
    from assay.core.trials import skip
    from assay.datasets.dataset import Dataset
    from assay.tracing.decorators import graph, op
    from assay.tracing.view import TraceView

__all__ = [
    "Dataset",
    "Gate",
    "TraceView",
    "graph",
    "op",
    "skip",
]

__getattr__ = lazy_exports(
    __name__,
    {
        "Dataset": "assay.datasets.dataset",
        "Gate": "assay.core.policy",
        "TraceView": "assay.tracing.view",
        "graph": "assay.tracing.decorators",
        "op": "assay.tracing.decorators",
        "skip": "assay.core.trials",
    },
)

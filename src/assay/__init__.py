"""Find out whether a change made your LLM application worse."""

from typing import TYPE_CHECKING

from assay.core.lazy import lazy_exports
from assay.core.version import __version__ as __version__

if TYPE_CHECKING:
    from assay.core.policy import Gate
    from assay.core.trials import skip
    from assay.datasets.dataset import Dataset

__all__ = [
    "Dataset",
    "Gate",
    "skip",
]

__getattr__ = lazy_exports(
    __name__,
    {
        "Dataset": "assay.datasets.dataset",
        "Gate": "assay.core.policy",
        "skip": "assay.core.trials",
    },
)

"""Case files, and choosing cases from them."""

from assay.datasets.dataset import Dataset
from assay.datasets.rows import case_from_row

__all__ = ["Dataset", "case_from_row"]

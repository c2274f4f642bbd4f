"""`--run-baseline`: the merge-base's target, on this branch's cases, scored by its evaluators."""

from typing import TYPE_CHECKING

from assay.core.lazy import lazy_exports

if TYPE_CHECKING:
    from assay.workflows.merge_base.parent import run_merge_base

__all__ = ["run_merge_base"]

__getattr__ = lazy_exports(__name__, {"run_merge_base": "assay.workflows.merge_base.parent"})

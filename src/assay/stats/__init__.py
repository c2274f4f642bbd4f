"""Intervals and tests, as pure functions."""

from typing import TYPE_CHECKING

from assay.core.lazy import lazy_exports

if TYPE_CHECKING:
    from assay.stats.judging import Agreement, agreement, corrected_rate, win_rate
    from assay.stats.multiplicity import benjamini_hochberg, holm
    from assay.stats.power import PowerPlan, cases_for_power, plan_power, power_at, smallest_drop
    from assay.stats.reliability import pass_hat_k
    from assay.stats.shares import Difference, compare, estimate

__all__ = [
    "Agreement",
    "Difference",
    "PowerPlan",
    "agreement",
    "benjamini_hochberg",
    "cases_for_power",
    "compare",
    "corrected_rate",
    "estimate",
    "holm",
    "pass_hat_k",
    "plan_power",
    "power_at",
    "smallest_drop",
    "win_rate",
]

__getattr__ = lazy_exports(
    __name__,
    {
        "Agreement": "assay.stats.judging",
        "Difference": "assay.stats.shares",
        "PowerPlan": "assay.stats.power",
        "agreement": "assay.stats.judging",
        "benjamini_hochberg": "assay.stats.multiplicity",
        "cases_for_power": "assay.stats.power",
        "compare": "assay.stats.shares",
        "corrected_rate": "assay.stats.judging",
        "estimate": "assay.stats.shares",
        "holm": "assay.stats.multiplicity",
        "pass_hat_k": "assay.stats.reliability",
        "plan_power": "assay.stats.power",
        "power_at": "assay.stats.power",
        "smallest_drop": "assay.stats.power",
        "win_rate": "assay.stats.judging",
    },
)

"""From a run's numbers to a verdict, with no I/O."""

from typing import TYPE_CHECKING

from assay.core.lazy import lazy_exports

if TYPE_CHECKING:
    from assay.gate.calibration import Calibration, CalibrationRow, calibrate
    from assay.gate.conclusion import Conclusion, conclude
    from assay.gate.rules import Baseline, check_rules, why_not_comparable
    from assay.gate.stopping import EarlyStopper

__all__ = [
    "Baseline",
    "Calibration",
    "CalibrationRow",
    "Conclusion",
    "EarlyStopper",
    "calibrate",
    "check_rules",
    "conclude",
    "why_not_comparable",
]

__getattr__ = lazy_exports(
    __name__,
    {
        "Baseline": "assay.gate.rules",
        "Calibration": "assay.gate.calibration",
        "CalibrationRow": "assay.gate.calibration",
        "Conclusion": "assay.gate.conclusion",
        "EarlyStopper": "assay.gate.stopping",
        "calibrate": "assay.gate.calibration",
        "check_rules": "assay.gate.rules",
        "conclude": "assay.gate.conclusion",
        "why_not_comparable": "assay.gate.rules",
    },
)

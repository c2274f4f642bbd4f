"""The rules that a run is held to."""

from collections.abc import Mapping, Sequence

from msgspec import Struct


class Gate(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """When a run passes. With no threshold and no baseline, every trial must pass."""

    threshold: float | Mapping[str, float] | None = None
    baseline: str | None = None
    tolerance: float | None = None
    metrics: Sequence[str] = ("pass",)
    must_pass_tag: str | None = "critical"
    max_error_rate: float = 0.05
    strict: bool = False
    stop_early: bool = False

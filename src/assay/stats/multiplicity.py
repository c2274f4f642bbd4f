"""Corrections for testing several metrics at once. Both keep the order that they are given."""

from collections.abc import Iterable

from assay.core.policy import as_share


def holm(p_values: Iterable[float]) -> list[float]:
    """Adjusted p-values that bound the chance of any false alarm."""
    ranked = _ranked(p_values)
    adjusted, highest = [0.0] * len(ranked), 0.0
    for rank, (p, position) in enumerate(ranked):
        highest = adjusted[position] = min(max(highest, p * (len(ranked) - rank)), 1.0)
    return adjusted


def benjamini_hochberg(p_values: Iterable[float]) -> list[float]:
    """q-values, which bound the expected share of false alarms among the alarms."""
    ranked = _ranked(p_values)
    adjusted, lowest = [0.0] * len(ranked), 1.0
    for rank, (p, position) in reversed(list(enumerate(ranked, 1))):
        lowest = adjusted[position] = min(lowest, p * len(ranked) / rank)
    return adjusted


def _ranked(p_values: Iterable[float]) -> list[tuple[float, int]]:
    return sorted((as_share("A p-value", p), position) for position, p in enumerate(p_values))

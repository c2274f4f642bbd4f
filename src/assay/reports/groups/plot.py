"""Where each variant goes in the plot of quality against cost."""

from collections.abc import Callable

from msgspec import Struct

from assay.core.groups import RankedVariant, Ranking
from assay.reports import wording as say
from assay.reports.groups.report import GroupReport
from assay.reports.html.charts import Axis, rate_axis


class PlotPoint(Struct, frozen=True):
    """Places are percentages, from the top left."""

    number: int
    """Its place in the ranking, which the plot shows in place of a long name."""
    variant: RankedVariant
    amount: str
    x: float
    y: float
    top: float
    bottom: float


class Plot(Struct, frozen=True):
    across: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    points: list[PlotPoint]


def quality_plot(group: GroupReport, ranking: Ranking) -> Plot | None:
    """Against latency where the costs are not all known or are all zero. None if neither serves."""
    measured = {n: one for n, one in enumerate(ranking.variants, 1) if one.quality}
    runs = {n: group.by_run_id[one.run_id].experiment for n, one in measured.items()}
    choices: list[tuple[str, str, Callable[[float], str]]] = [
        ("cost_usd", "cost per trial", say.dollars),
        ("latency_ms", "mean latency", say.duration),
    ]
    for metric, title, written in choices:
        if runs and all(metric in run.metrics for run in runs.values()):
            amounts = {n: run.metrics[metric].mean for n, run in runs.items()}
            if any(amounts.values()):
                return _plot(measured, amounts, title, written)
    return None


def _plot(
    variants: dict[int, RankedVariant],
    amounts: dict[int, float],
    title: str,
    written: Callable[[float], str],
) -> Plot:
    qualities = {n: one.quality for n, one in variants.items() if one.quality}
    most = max(amounts.values())
    across, up = Axis.around([0.0, most * 1.05], most), rate_axis(qualities.values())
    is_share = all(quality.unit == "share" for quality in qualities.values())
    points = [
        PlotPoint(
            n,
            variants[n],
            written(amounts[n]),
            across.at(amounts[n]),
            *(100 - up.at(value) for value in (quality.mean, quality.ci_hi, quality.ci_lo)),
        )
        for n, quality in qualities.items()
    ]
    return Plot(
        title,
        [(across.at(tick), written(tick) if tick else "0") for tick in across.ticks],
        [(100 - up.at(x), f"{x * 100:g}%" if is_share else f"{x:g}") for x in up.ticks],
        points,
    )

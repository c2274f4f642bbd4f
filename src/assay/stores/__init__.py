"""Run records, and the score stores that share them."""

from typing import TYPE_CHECKING

from assay.core.lazy import lazy_exports

if TYPE_CHECKING:
    from assay.stores.contract import ScoreStore
    from assay.stores.filters import (
        ExperimentFilter,
        ItemFilter,
        ObservationFilter,
        ScoreFilter,
        TraceFilter,
    )
    from assay.stores.opening import open_store
    from assay.stores.publishing import Publisher, download, publish_record
    from assay.stores.shapes import Item, Observation, Page, Trace

__all__ = [
    "ExperimentFilter",
    "Item",
    "ItemFilter",
    "Observation",
    "ObservationFilter",
    "Page",
    "Publisher",
    "ScoreFilter",
    "ScoreStore",
    "Trace",
    "TraceFilter",
    "download",
    "open_store",
    "publish_record",
]

__getattr__ = lazy_exports(
    __name__,
    {
        "ExperimentFilter": "assay.stores.filters",
        "Item": "assay.stores.shapes",
        "ItemFilter": "assay.stores.filters",
        "Observation": "assay.stores.shapes",
        "ObservationFilter": "assay.stores.filters",
        "Page": "assay.stores.shapes",
        "Publisher": "assay.stores.publishing",
        "ScoreFilter": "assay.stores.filters",
        "ScoreStore": "assay.stores.contract",
        "Trace": "assay.stores.shapes",
        "TraceFilter": "assay.stores.filters",
        "download": "assay.stores.publishing",
        "open_store": "assay.stores.opening",
        "publish_record": "assay.stores.publishing",
    },
)

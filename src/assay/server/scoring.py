"""Score configs: the one place where a score is held to its name's rules."""

from collections.abc import Collection, Mapping, Sequence
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from assay.core.errors import UsageError
from assay.core.jsonform import preview
from assay.core.scores import DataType, Score
from assay.server.catalog.definitions import Definitions
from assay.stores import ScoreStore

WireType = Literal["NUMERIC", "CATEGORICAL", "BOOLEAN"]

DATA_TYPES: dict[WireType, DataType] = {
    "NUMERIC": "numeric",
    "CATEGORICAL": "categorical",
    "BOOLEAN": "boolean",
}


class ScoreConfig(Struct, frozen=True, rename="camel"):
    name: str
    data_type: WireType = "NUMERIC"
    min_value: float | None = None
    max_value: float | None = None
    categories: tuple[str, ...] | None = None

    def check(self, value: float | None, label: str | None) -> None:
        if self.data_type == "CATEGORICAL":
            if label not in (self.categories or ()):
                raise self._refusal(f"one of {preview(self.categories)}", label or value)
        elif self.data_type == "BOOLEAN":
            if value not in (0, 1):
                raise self._refusal("0 or 1", label if value is None else value)
        elif value is None:
            raise self._refusal("a number", label)
        elif self.min_value is not None and value < self.min_value:
            raise self._refusal(f"at least {self.min_value:g}", value)
        elif self.max_value is not None and value > self.max_value:
            raise self._refusal(f"at most {self.max_value:g}", value)

    def _refusal(self, rule: str, given: object) -> UsageError:
        return UsageError(
            f"By its score config, {self.name!r} must be {rule}, not {preview(given, 60)}."
        )


def configs_for(definitions: Definitions, names: Collection[str]) -> dict[str, ScoreConfig]:
    return msgspec.convert(definitions.among("score config", names), dict[str, ScoreConfig])


def write_scores(
    definitions: Definitions, store: ScoreStore, batches: Sequence[Sequence[Score]]
) -> list[list[Score] | Exception]:
    """Store several callers' scores in one write. A caller with a bad one has none stored."""
    configs = configs_for(definitions, {score.name for batch in batches for score in batch})
    results: list[list[Score] | Exception] = []
    accepted: list[Score] = []
    for batch in batches:
        try:
            bound = [_bound(score, configs) for score in batch]
        except UsageError as error:
            results.append(error)
        else:
            results.append(bound)
            accepted += bound
    store.put_scores(accepted)
    return results


def _bound(score: Score, configs: Mapping[str, ScoreConfig]) -> Score:
    config = configs.get(score.name)
    if config is None:
        return score
    config.check(score.value, score.label)
    data_type = DATA_TYPES[config.data_type]
    if data_type == score.data_type:
        return score
    passed = bool(score.value) if data_type == "boolean" else score.passed
    return replace(score, data_type=data_type, passed=passed)

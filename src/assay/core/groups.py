"""Runs that were made together: an eval's variants, or several evals."""

from typing import Literal

from msgspec import Struct

from assay.core.results import Estimate

Place = Literal["best", "tied", "worse", "dropped", "error"]
"""One variant is `best` only if every other was shown to be worse. Otherwise some are `tied`."""


class Variant(Struct, frozen=True):
    """Which variant of which eval a run is of."""

    of: str
    name: str
    values: dict[str, str]
    """The label of each value. A named target is under "graph"."""


class Membership(Struct, frozen=True):
    """The group that a run was made in."""

    id: str
    siblings: tuple[str, ...]
    """The names that the runs of this eval's variants are kept under, its own among them."""
    is_chosen: bool = False
    """Whether an option chose the variants, so that the eval may not define them."""


class Refusal(Struct, frozen=True):
    """An eval, a variant or a module of evals that gave no run."""

    name: str
    reason: str
    exit_code: int


class RankedVariant(Struct, frozen=True, kw_only=True):
    name: str
    run_id: str
    place: Place
    quality: Estimate | None = None
    """None for a run that ended in `error`, whose quality is unknown."""
    behind: float | None = None
    """How far it is below the leader, on the cases that have a value in both."""
    adjusted_p: float | None = None
    """For that gap, allowing for every pair of variants that could have been compared."""
    usd_per_trial: float | None = None


class Ranking(Struct, frozen=True, kw_only=True):
    """An eval's variants, the leader first. Those in `error` follow, and have no rank."""

    eval: str
    metric: str
    variants: tuple[RankedVariant, ...]

    @property
    def best(self) -> list[RankedVariant]:
        """The leader, and those that cannot be told from it."""
        return [variant for variant in self.variants if variant.place in ("best", "tied")]

    @property
    def cheapest(self) -> RankedVariant | None:
        """Of the best. None unless the cost of each is known."""
        if any(variant.usd_per_trial is None for variant in self.best):
            return None
        return min(self.best, key=lambda variant: variant.usd_per_trial or 0, default=None)

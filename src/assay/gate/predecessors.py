"""Traces the cases that do not pair to those that they may have been in the baseline."""

from msgspec import Struct

from assay.core.cases import has_hashed_id, without_checks
from assay.core.roster import Roster
from assay.gate.rules import Baseline, Pairing


class Predecessors(Struct, frozen=True):
    known: dict[int, int]
    """The baseline's position of each case that was edited or renamed, by its position now."""
    arrived: list[int]
    departed: list[int]
    """Cases without ids that are only in this run, and only in the baseline."""


def find_predecessors(roster: Roster, baseline: Baseline, pairing: Pairing) -> Predecessors:
    old, left_out = baseline.tally.roster, pairing.left_out
    known = {at: old.positions[roster.ids[at]] for at, why in left_out.items() if why == "edited"}
    known |= {roster.positions[case]: old.positions[case] for case in baseline.edited}
    added = [at for at, why in left_out.items() if why == "added"]
    added += sorted(roster.positions[case] for case in baseline.borrowed)
    if not added:
        return Predecessors(known, [], [])
    remaining = {*roster.ids, *baseline.unselected}
    gone = [at for at, case in enumerate(old.ids) if case not in remaining]
    by_content = {without_checks(old.hashes[at]): at for at in gone}
    for at in added:
        if (there := by_content.get(without_checks(roster.hashes[at]))) is not None:
            known[at] = there
    traced = set(known.values())

    def is_unnamed(id: str) -> bool:
        return id in baseline.unnamed or has_hashed_id(id)

    return Predecessors(
        known,
        [at for at in added if at not in known and is_unnamed(roster.ids[at])],
        [at for at in gone if at not in traced and is_unnamed(old.ids[at])],
    )

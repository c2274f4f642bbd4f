"""The groups of cases that a gate holds by themselves: its slices, and the critical cases."""

from collections.abc import Iterable, Sequence
from typing import Self

from msgspec import Struct

from assay.core.cases import Case
from assay.core.measures import Measures
from assay.core.policy import Gate
from assay.core.roster import Roster
from assay.gate.limits import gated_slices


class Groups(Struct, frozen=True):
    """A run's, to set another version of its cases against."""

    gate: Gate
    measures: Measures
    ids: frozenset[str]
    members: dict[str, frozenset[str]]

    @classmethod
    def of(cls, gate: Gate, roster: Roster) -> Self:
        return cls(gate, roster.measures, frozenset(roster.ids), _members(gate, roster))

    def left_by(self, earlier: Iterable[Case]) -> dict[str, str]:
        """By id, a group that each of the run's cases was in, and is in no longer."""
        roster = Roster(None, self.gate.must_pass_tag, self.measures)
        for case in earlier:
            roster.add(case)
        return {
            id: name
            for name, ids in _members(self.gate, roster).items()
            for id in (ids & self.ids).difference(self.members.get(name, ()))
        }


def _members(gate: Gate, roster: Roster) -> dict[str, frozenset[str]]:
    named = [x for x in roster.slices if any(y == x or y.endswith(f"[{x}]") for y in gate.named)]
    groups: dict[str, Sequence[int]] = {gate.must_pass_tag or "": roster.critical}
    groups |= {name: roster.slices[name] for name in (*gated_slices(gate, roster), *named)}
    return {name: frozenset(roster.ids[at] for at in cases) for name, cases in groups.items()}

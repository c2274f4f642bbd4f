"""Compares the steps that were taken with a reference, and says how they differ."""

from collections.abc import Callable, Iterator, Sequence
from typing import Literal, TypeVar

from msgspec import Struct

Mode = Literal["strict", "unordered", "subset", "superset"]
Wanted = TypeVar("Wanted")
Taken = TypeVar("Taken")


class Mismatch(Struct, frozen=True):
    """Positions, from 0. It is false when the steps match."""

    missing: Sequence[int] = ()
    """In the reference."""
    extra: Sequence[int] = ()
    """Among the steps taken."""
    misplaced: int | None = None
    """The first position that is wrong, when the right steps came in another order."""

    def __bool__(self) -> bool:
        return bool(self.missing or self.extra) or self.misplaced is not None


def compare(
    reference: Sequence[Wanted],
    taken: Sequence[Taken],
    fits: Callable[[Wanted, Taken], bool],
    mode: Mode,
) -> Mismatch:
    """Each step answers for at most one step of the reference, so repeats count."""
    pairs = enumerate(zip(reference, taken, strict=False))
    first_wrong = next((index for index, pair in pairs if not fits(*pair)), None)
    if first_wrong is None and len(reference) == len(taken):
        return Mismatch()
    options = [
        sum(1 << index for index, step in enumerate(taken) if fits(wanted, step))
        for wanted in reference
    ]
    owners = _maximum_matching(options)
    missing = sorted(set(range(len(reference))) - set(owners.values()))
    extra = [index for index in range(len(taken)) if index not in owners]
    if mode == "strict" and not missing and not extra:
        return Mismatch(misplaced=first_wrong)
    return Mismatch(() if mode == "subset" else missing, () if mode == "superset" else extra)


def _maximum_matching(options: list[int]) -> dict[int, int]:
    """Which row gets each column, where bit `c` of `options[r]` allows row `r` column `c`.

    First fit is not enough, since a loose row can take the one column that a strict row needs. So
    each row searches for a chain of exchanges that frees a column (an augmenting path).
    """
    owners: dict[int, int] = {}
    held: dict[int, int] = {}
    taken = 0
    for newcomer in range(len(options)):
        reached_from: dict[int, int] = {}
        rows, seen = [newcomer], 0
        for row in rows:
            if free := options[row] & ~taken:
                column = next(_bits(free))
                taken |= 1 << column
                while row != newcomer:
                    owners[column] = row
                    held[row], column = column, held[row]
                    row = reached_from[column]
                owners[column], held[row] = row, column
                break
            for column in _bits(options[row] & ~seen):
                reached_from[column] = row
                rows.append(owners[column])
            seen |= options[row]
    return owners


def _bits(mask: int) -> Iterator[int]:
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest

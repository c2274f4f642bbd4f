"""A tally's columns as arrays, by trial or by case. NaN stands for no result."""

from collections.abc import Iterator, Sequence
from weakref import WeakKeyDictionary

import numpy as np

from assay.core.roster import Roster
from assay.core.tally import ERROR, FAIL, PASS, SKIP, Columns, Tally
from assay.stats.bounded import Codes, Values
from assay.stats.shares import cluster_codes

_CLUSTER_CODES: WeakKeyDictionary[Roster, Codes] = WeakKeyDictionary()
_SHARES: Values = np.full((SKIP + 1, SKIP + 1), np.nan)
_SHARES[:, [PASS, FAIL, ERROR]] = 0.0
np.fill_diagonal(_SHARES, 1.0)


def shares_with(status: int, column: bytearray) -> Values:
    """1 for each trial with the status, and 0 for each other that ran and was not skipped."""
    shares: Values = _SHARES[status].take(np.frombuffer(column, np.uint8))
    return shares


def without_errors(columns: Columns, values: Values) -> Values:
    """For a baseline, since an outage then must not make today look better."""
    return np.where(np.frombuffer(columns.statuses, np.uint8) == ERROR, np.nan, values)


def case_totals(tally: Tally, values: Values) -> tuple[Values, Codes]:
    """The sum and the number of each case's values, given one for each planned trial."""
    rows, cases = with_result(values), len(tally.roster)
    positions = tally.case_at(rows)
    sums = np.bincount(positions, values[rows], cases).astype(np.float64)
    return sums, np.bincount(positions, minlength=cases)


def case_means(tally: Tally, values: Values) -> Values:
    if tally.repeats == 1:
        return values
    sums, counts = case_totals(tally, values)
    means: Values = np.divide(sums, counts, out=np.full(len(sums), np.nan), where=counts > 0)
    return means


def grouped_means(
    tally: Tally, values: Values, groups: Sequence[Sequence[int] | None]
) -> Iterator[tuple[Values, Codes | None]]:
    """The case means that each group of positions has, and their clusters. None is all cases."""
    means, clusters = case_means(tally, values), clusters_of(tally.roster)
    for group in groups:
        cases = with_result(means) if group is None else np.asarray(group, np.intp)
        cases = cases[~np.isnan(means[cases])]
        yield means[cases], pick(clusters, cases)


def case_counts(tally: Tally, name: str) -> tuple[Codes, Codes]:
    """Each case's passes, and its trials that ran and were not skipped."""
    passes, trials = case_totals(tally, shares_with(PASS, tally.outcomes[name]))
    return passes.astype(np.intp), trials


def case_shares(tally: Tally, name: str, status: int = PASS) -> Values:
    return case_means(tally, shares_with(status, tally.outcomes[name]))


def clusters_of(roster: Roster) -> Codes | None:
    if roster.clusters and roster not in _CLUSTER_CODES:
        _CLUSTER_CODES[roster] = cluster_codes(map(roster.clusters.get, range(len(roster))))
    return _CLUSTER_CODES.get(roster)


def pick(clusters: Codes | None, cases: Codes) -> Codes | None:
    return None if clusters is None else clusters[cases]


def with_result(values: Values) -> Codes:
    return np.flatnonzero(~np.isnan(values))


def cases_by_passes(tally: Tally) -> dict[tuple[int, int], int]:
    """How many cases had each number of passes and of trials."""
    passes, trials = case_counts(tally, "pass")
    base = tally.repeats + 1
    keys, counts = np.unique((passes * base + trials)[trials > 0], return_counts=True)
    return {divmod(int(key), base): int(count) for key, count in zip(keys, counts, strict=True)}

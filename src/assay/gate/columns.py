"""A tally's columns as arrays with one entry per case. NaN stands for no result."""

import numpy as np
from numpy.typing import NDArray

from assay.core.results import Estimate
from assay.core.tally import ERROR, FAIL, PASS, Roster, Tally
from assay.stats.bounded import Codes, Values
from assay.stats.shares import cluster_codes, estimate_shares


def grid(tally: Tally, metric: str) -> NDArray[np.uint8]:
    """A row per repeat and a column per case."""
    codes = np.frombuffer(tally.metrics[metric], np.uint8)
    return codes.reshape(len(tally.roster), tally.repeats).T.copy()


def case_counts(tally: Tally, metric: str, status: int = PASS) -> tuple[Codes, Codes]:
    """Each case's trials with `status`, and its trials that ran and were not skipped."""
    codes = grid(tally, metric)
    return (codes == status).sum(0), ((codes == PASS) | (codes == FAIL) | (codes == ERROR)).sum(0)


def case_shares(tally: Tally, metric: str, status: int = PASS) -> Values:
    return _ratio(*case_counts(tally, metric, status))


def baseline_shares(tally: Tally, metric: str) -> Values:
    """Without the errored trials, since an outage then must not make today look better."""
    codes, sound = grid(tally, metric), grid(tally, "pass") != ERROR
    passes = ((codes == PASS) & sound).sum(0)
    return _ratio(passes, passes + ((codes == FAIL) & sound).sum(0))


def clusters_of(roster: Roster) -> Codes | None:
    return cluster_codes(map(roster.clusters.get, range(len(roster)))) if roster.clusters else None


def pick(clusters: Codes | None, cases: Codes) -> Codes | None:
    return None if clusters is None else clusters[cases]


def with_result(values: Values) -> Codes:
    return np.flatnonzero(~np.isnan(values))


def estimate_columns(tally: Tally) -> dict[str, Estimate]:
    clusters, estimates = clusters_of(tally.roster), {}
    for name in tally.metrics:
        shares = case_shares(tally, name)
        cases = with_result(shares)
        if len(cases):
            binary = tally.repeats == 1
            estimates[name] = estimate_shares(shares[cases], pick(clusters, cases), binary)
    return estimates


def count_outcomes(tally: Tally) -> dict[tuple[int, int], int]:
    """How many cases had each number of passes and of trials."""
    passes, trials = case_counts(tally, "pass")
    base = tally.repeats + 1
    outcomes, counts = np.unique((passes * base + trials)[trials > 0], return_counts=True)
    return {divmod(int(key), base): int(count) for key, count in zip(outcomes, counts, strict=True)}


def _ratio(part: Codes, whole: Codes) -> Values:
    shares: Values = np.divide(part, whole, out=np.full(len(part), np.nan), where=whole > 0)
    return shares

"""The rules for critical cases, which no tolerance covers."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from assay.core.policy import Gate
from assay.core.results import ROUNDING, GateVerdict
from assay.core.tally import ERROR, NOT_RUN, PASS, Tally
from assay.core.text import counted
from assay.gate.findings import Finding
from assay.gate.metrics import PassRate
from assay.gate.wording import listed
from assay.stats.proportions import ALPHA

if TYPE_CHECKING:
    from assay.gate.comparison import Comparer


def check_critical(tally: Tally, gate: Gate, comparer: "Comparer | None") -> Iterator[Finding]:
    """Each must pass a trial, and together they must not pass clearly less often than before."""
    critical, groups = tally.roster.critical, dict[tuple[GateVerdict, str], list[int]]()
    before = comparer.before(PassRate("pass")) if comparer and critical else None
    for position in critical:
        trials = tally.statuses_of(position)
        if PASS not in trials or ERROR in trials:
            passed_before = before is not None and before[position] == 1
            groups.setdefault(_problem(trials, passed_before), []).append(position)
    if comparer and before is not None and not groups:
        shares = {at: tally.statuses_of(at).count(PASS) / tally.repeats for at in critical}
        fell = [at for at in critical if shares[at] < before[at] - ROUNDING]
        if fell and comparer.chance_of_drop(tally, critical) < ALPHA / 2:
            groups["regressed", "passed significantly less often than in the baseline"] = fell
    for (verdict, what), positions in groups.items():
        cases, ids = counted(len(positions), "case"), [tally.roster.ids[at] for at in positions]
        yield Finding(verdict, f"{cases} tagged {gate.must_pass_tag!r} {what}: {listed(ids)}.")


def _problem(trials: bytearray, passed_before: bool) -> tuple[GateVerdict, str]:
    if ERROR in trials:
        return "error", "errored"
    if NOT_RUN in trials:
        return "error", "did not finish"
    failed = "failed" if len(trials) == 1 else "failed every repeat"
    if passed_before:
        return "regressed", f"passed in the baseline and {failed} now"
    return "failed", failed

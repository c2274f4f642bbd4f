"""Holds a run to a gain that `latest` keeps apart, since another metric dipped with it."""

from collections.abc import Iterator, Mapping

from assay.core.policy import Gate
from assay.core.tally import Tally
from assay.gate.comparison import Comparer
from assay.gate.findings import Finding
from assay.gate.limits import Target
from assay.gate.rules import Baseline
from assay.gate.run_metrics import Aggregates
from assay.gate.wording import in_brief


def check_held_gains(
    tally: Tally,
    gate: Gate,
    held: Mapping[str, Baseline],
    versions: Mapping[str, str] | None,
    aggregates: Aggregates | None,
) -> Iterator[Finding]:
    for metric, best in held.items():
        change = (
            Comparer(tally, gate, best, versions, aggregates).changes(tally).get(Target(metric))
        )
        if change is None or not change.comparable or change.verdict in (None, "pass"):
            continue
        if change.verdict == "regressed" or change.looks_worse:
            reason = (
                f"Against run {best.run_id}, whose gain `latest` holds, "
                f"{in_brief(metric, None, change)}. That is beyond the tolerance. To take the "
                "drop, give this run to `assay accept`."
            )
            yield Finding(change.verdict or "inconclusive", reason, blocks=True)

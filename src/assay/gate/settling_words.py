"""What extra trials showed of a change, and the cheapest way to settle one, in sentences."""

from msgspec import Struct

from assay.core.results import MetricChange, TheseCases
from assay.core.text import counted
from assay.gate.wording import figure, hundredths, p_value


class Resources(Struct, frozen=True, kw_only=True):
    """What a run has to settle a doubt with, and has spent on it."""

    can_repeat: bool = False
    has_git_baseline: bool = False
    usd_per_trial: float | None = None
    extra_trials: int = 0
    settles: bool = False
    repeats: int = 1


def on_these_cases(
    change: MetricChange, found: TheseCases, tolerance: str, resources: Resources
) -> str:
    after = "On these cases"
    if resources.extra_trials:
        after += f", after {counted(resources.extra_trials, 'extra trial')}"
    if found.verdict == "pass":
        return f"{after}, a drop beyond {tolerance} is ruled out."
    size = abs(found.diff)
    amount = f"{hundredths(size)} points" if change.unit == "share" else figure(size, change.unit)
    if found.verdict == "regressed":
        significant = f"significant ({p_value(found.p or 0)})"
        return f"{after}, the drop is {amount}: beyond {tolerance}, and {significant}."
    if found.looks_worse:
        return f"{after}, the drop is {amount}: beyond {tolerance}, though not yet significant."
    moved = f"a {'drop' if found.diff < 0 else 'rise'} of {amount}" if size > 1e-9 else "no change"
    return f"{after}, there is {moved}, but a drop beyond {tolerance} is not ruled out."


def ways_to_settle(change: MetricChange, resources: Resources) -> str:
    """The cheaper way comes first."""
    ways = []
    if cases := change.cases_needed:
        text = f"about {counted(cases, 'more case')} would settle it"
        ways.append(
            (
                2 * cases * resources.repeats,
                text + _price(cases * resources.repeats, resources, " a run"),
            )
        )
    obstacle = change.these_cases and change.these_cases.obstacle
    # A run that is red anyway gets no extra trials, so `--settle` would do no more than it did.
    was_declined = resources.settles and not (obstacle or resources.extra_trials)
    if obstacle == "trials":
        ways.append((0, "a higher limit, as in `--settle 10000`, would let the trials go on"))
    elif (trials := change.trials_needed) and resources.can_repeat and not was_declined:
        how = "`--run-baseline --settle`"
        if not resources.has_git_baseline:
            how = "`--settle`, on the baseline's run and then on this one,"
        elif obstacle == "baseline":  # The old code may have been refused.
            how += ", or `--settle` on the merge-base first,"
        text = f"{how} would settle it on these cases, in about {counted(trials, 'trial')}"
        ways.append((trials, text + _price(trials, resources)))
    if not ways:
        return "the change is too close to it for more cases to settle"
    return ", or ".join(text for _, text in sorted(ways))


def _price(trials: int, resources: Resources, per: str = "") -> str:
    usd = resources.usd_per_trial
    return f" ({figure(trials * usd, 'usd')}{per})" if usd else ""

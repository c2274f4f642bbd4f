"""Finds what got worse between paired trials while their verdicts stayed as they were."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import islice
from random import Random

import numpy as np

from assay.core.errors import EvaluatorError
from assay.core.jsonform import as_text, canonical
from assay.core.lazy import late_pattern
from assay.core.policy import Gate
from assay.core.results import ROUNDING, Doubt
from assay.core.roster import Roster
from assay.core.tally import Tally
from assay.core.text import counted
from assay.core.thinking import without_thinking
from assay.core.trials import FAILED, Trial
from assay.evaluators.evaluator import Evaluator
from assay.evaluators.fields import reading_by
from assay.gate.columns import case_means
from assay.gate.limits import tolerance_of_pass
from assay.gate.rules import pair_cases
from assay.stats.bounded import Values
from assay.stats.proportions import ALPHA
from assay.stats.signs import sign_test
from assay.stores.record import Record
from assay.stores.trial_index import TrialIndex
from assay.tracing.calls import ToolCall
from assay.tracing.view import TraceView

Losses = Callable[[Trial, Trial], Iterator[str]]
"""From one trial to another, a sentence on each loss, with {} for the number of trials."""

_ERROR_TEXT = late_pattern(
    r"(?i)^[^{\w]*(\w*error|\w*exception|traceback)\b"
    r'|"error": ?(?!null|false|"")\S|"(ok|success)": ?false'
)
_IF_MEANT = "If that is meant, gate this change with a threshold and no baseline."
_SAMPLE = 50
_MOST_PAIRS = 3000


def doubts_of_losses(
    baseline: Record, paired: Roster, run: Record, tally: Tally, gate: Gate
) -> Iterator[Doubt]:
    """About the commonest loss of each kind, if it is commoner than chance would have it.

    `paired` is the baseline's roster, with today's hash for each case that pairs.
    """
    kinds: list[Losses] = [_lost_tools, _lost_turns] if tally.has_steps else []
    if any(name.startswith("first_token_ms") for name in gate.named):
        kinds.append(_lost_first_tokens)
    versions, today = (side.experiment.fingerprint.evaluators for side in (baseline, run))
    lost_parts = partial(_lost_parts, [name for name in today if versions.get(name) == today[name]])
    if tally.has_parts:
        kinds.append(lost_parts)
    lost, gained = ({kind: Counter[str]() for kind in kinds} for _ in range(2))
    pairs = 0
    for then, now in _pairs(baseline, paired, run, tally.planned) if kinds else ():
        pairs += 1
        for kind in kinds:
            lost[kind].update(kind(then, now))
            gained[kind].update(kind(now, then))
    # A part is a check of its own in all but name, so it has the same room.
    allowed: dict[Losses, float] = {lost_parts: tolerance_of_pass(gate, 1.0) * pairs + ROUNDING}
    for kind in kinds:
        for said, count in lost[kind].most_common():
            undone = gained[kind][said]
            if count - undone > allowed.get(kind, 0) and sign_test(count, undone) < ALPHA:
                yield Doubt(f"{said.replace('{}', counted(count, 'trial'))} {_IF_MEANT}")
                break


def doubts_of_shapes(
    baseline: Record, run: Record, checks: Mapping[str, Evaluator] | None = None
) -> Iterator[Doubt]:
    """About a check that reads something else than it did, since the output has another shape.

    Without the `checks` themselves, those that have a built-in one's name are taken for it.
    """
    versions, today = (side.experiment.fingerprint.evaluators for side in (baseline, run))
    readings = {name: reading_by(name) for name in today}
    readings |= {name: check.reading_of for name, check in (checks or {}).items()}
    kept = {name: x for name, x in readings.items() if x and versions.get(name) == today[name]}
    for name, reading_of in kept.items():
        then, now = (
            [reading_of(x.whole_output) for x in islice(side.attempts(), _SAMPLE) if x.checks]
            for side in (baseline, run)
        )
        if 2 * then.count(None) > len(then) and 2 * now.count(None) < len(now):
            how = next(filter(None, now))
            yield Doubt(f"The output has another shape, so the check {name!r} now {how}")


def doubts_of_spared_calls(baseline: Tally, run: Tally, fix: str) -> Iterator[Doubt]:
    """About cases that were answered without a model, where a cache cannot be looked for."""
    pairing = pair_cases(run.roster, baseline)
    then, now = _called_model(baseline)[pairing.there], _called_model(run)[pairing.here]
    spared, added = (int(np.count_nonzero(a > b)) for a, b in ((then, now), (now, then)))
    is_all = baseline.spending.system.calls and not run.spending.system.calls
    if is_all or (spared > added and sign_test(spared, added) < ALPHA):
        where = "" if is_all else f" on {counted(spared, 'case')}"
        said = f"It made no model call{where} where the baseline did"
        yield Doubt(f"{said}, so a cache may have answered. {fix}")


def _called_model(tally: Tally) -> Values:
    """1 or 0 for each case. NaN where it gave no output."""
    tokens = np.nan_to_num(tally.amounts.get("tokens", 0.0), posinf=1.0)
    values = np.where(np.isnan(tally.durations_ms), np.nan, tokens)
    return np.sign(case_means(tally, values))


def _pairs(
    baseline: Record, paired: Roster, run: Record, planned: int
) -> Iterator[tuple[Trial, Trial]]:
    """Of a large run, a random sample, in which a loss of one point is still dozens of trials."""
    earlier, chance = TrialIndex(baseline), Random(0).random
    for now in (trial for trial in run.trials() if chance() * planned < _MOST_PAIRS):
        then = None if now.extra else earlier.planned(now.case, now.repeat)
        is_paired = then and paired.hashes[paired.positions[now.case]] == now.case_hash
        if then and is_paired and then.checks and now.checks:
            yield then, now


def _lost_tools(then: Trial, now: Trial) -> Iterator[str]:
    """A check of the trajectory sees what was asked for, and not whether it worked."""
    if then.status == now.status == "pass" and (before := _last_calls(then)):
        after = _last_calls(now)
        broken = {after[x].name for x in after if x in before and _has_broken(before[x], after[x])}
        how = "failed or never ran in {} that passed, where it worked for the baseline."
        yield from (f"The tool {tool!r} {how}" for tool in sorted(broken))
        if broken:
            yield f"One tool or another {how}"


def _last_calls(trial: Trial) -> dict[tuple[str, bytes], ToolCall]:
    """Of each tool, and of each with the same arguments."""
    with suppress(EvaluatorError):  # An incomplete trace has failed its checks already.
        calls = TraceView(trial.spans).tool_calls()
        return {(x.name, args): x for x in calls for args in (b"", canonical(x.args))}
    return {}


def _has_broken(then: ToolCall, now: ToolCall) -> bool:
    """An agent's own loop tells the model of an exception in the result."""
    was_error, is_error = (_ERROR_TEXT.search(as_text(call.result)) for call in (then, now))
    says_less = bool(then.result) and as_text(then.result) not in as_text(now.result)
    is_lost = now.status != "ok" or bool(is_error and says_less)
    return then.status == "ok" and not was_error and is_lost


def _lost_turns(then: Trial, now: Trial) -> Iterator[str]:
    if then.dialogue is None or now.dialogue is None:
        return
    if now.status == "pass" and (then.dialogue.ending, now.dialogue.ending) == (
        "goal_met",
        "gave_up",
    ):
        yield "The user gave up in {} that passed, where the goal was met for the baseline."
    for name, verdict in now.checks.items():
        if name in then.checks and 0 < (verdict.turn or 0) < (then.checks[name].turn or 0):
            yield f"The check {name!r} fails at an earlier turn in {{}} that failed it before."


def _lost_parts(checks: Collection[str], then: Trial, now: Trial) -> Iterator[str]:
    for name in checks:
        old, new = then.checks.get(name, FAILED), now.checks.get(name, FAILED)
        if not (old.parts and new.parts and old.status == new.status):
            continue
        if new.parts[0] < old.parts[0] and new.parts[1] > old.parts[1]:
            yield f"Fewer parts of the check {name!r} pass in {{}}, behind the same verdict."


def _lost_first_tokens(then: Trial, now: Trial) -> Iterator[str]:
    """The first token that is timed may no longer be the answer's."""
    before, after = (sum(x.first_token_ms is not None for x in side.spans) for side in (then, now))
    if now.first_token_ms is None and after > before > 0:
        yield "More model calls streamed in {}, so the first token may not be the answer's."
    if _thinks_first(now) and not _thinks_first(then):
        yield "The first token is now of the model's thinking in {}, and not of its answer."


def _thinks_first(trial: Trial) -> bool:
    return isinstance(text := trial.whole_output, str) and without_thinking(text) != text

"""Refuses to compare conversations that were held with different users."""

from collections.abc import Iterable, Iterator

from assay.core.conversations import steps_of_turn
from assay.core.experiments import Experiment
from assay.core.jsonform import digest
from assay.core.spans import FUNCTION
from assay.core.trials import Trial
from assay.stores.record import Record


def why_another_user(baseline: Experiment, run: Experiment) -> str | None:
    """Outputs can be scored again with today's checks, but a talk cannot be had again."""
    if baseline.fingerprint.user_version == run.fingerprint.user_version:
        return None
    return (
        f"Run {baseline.run_id} had another simulated user or max_turns, so it was another test, "
        "and an easier one now would hide a drop."
    )


def why_user_drifted(baseline: Record, trials: Iterable[Trial]) -> str | None:
    """A sentence on a user that did something else at the very same point of a conversation."""
    before = dict(moment for trial in baseline.trials() for moment in _moments(trial))
    for trial in trials:
        if any(before.get(heard, done) != done for heard, done in _moments(trial)):
            return (
                f"The simulated user shows no change, yet on the case {trial.case!r} it acted "
                f"differently than in run {baseline.experiment.run_id}, where it had heard the "
                "same. Give simulated() a `version`, change that whenever the user changes, and "
                "make a new baseline."
            )
    return None


def _moments(trial: Trial) -> Iterator[tuple[str, str]]:
    """Hashes of what the user had heard, and of what it then asked a model or said by itself."""
    if trial.dialogue is None or trial.dialogue.ending == "user_failed":
        return
    from assay.conversations.transcripts import turns_of

    heard = digest([trial.case, trial.repeat, trial.case_hash])
    turns = [turn for turn in turns_of(trial.output) if turn.number]
    for number, turn in enumerate((*turns, None), 1):
        steps = steps_of_turn(trial.dialogue.user_spans, number)
        calls = [step for step in steps if step.usage is not None and step.status == "ok"]
        if calls:
            # Later calls may follow from what a model happened to answer.
            first = calls[0]
            yield heard, digest(first.outputs if first.provider == FUNCTION else first.inputs)
        if turn is not None:
            heard = digest([heard, turn.lines[0].text, turn.reply])

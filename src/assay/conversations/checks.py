"""Checks on conversations. They read any list of messages, not only `conversation`'s."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import UNSET
from msgspec.structs import replace

from assay.conversations.transcripts import Turn, messages_of, turns_of
from assay.core.conversations import Transcript, steps_of_turn
from assay.core.copying import own_copy
from assay.core.errors import EvaluatorError, UsageError
from assay.core.jsonform import digest, preview, to_json
from assay.core.spans import GAP, PROGRAM, UNREAD
from assay.core.text import counted
from assay.core.trials import PASSED, Verdict, count_parts, skip
from assay.evaluators.adapt import adapt
from assay.evaluators.evaluator import CheckWrapper, Evaluator, builtin
from assay.evaluators.verdicts import to_verdict, verdict_of_exception
from assay.tracing.view import TraceView

_WORST_FIRST = ("error", "fail", "pass", "skip")


def each_turn(check: Any, *, name: str | None = None) -> Evaluator:
    """Passes when `check` passes on every reply, with the messages before it as `input`.

    A list in `expected` has an entry for each turn, where null skips that turn. The score is the
    worst turn's.
    """
    return _TurnCheck(check, "each_turn", name)


def last_turn(check: Any, *, name: str | None = None) -> Evaluator:
    """Passes when `check` passes on the last reply, with the messages before it as `input`."""
    return _TurnCheck(check, "last_turn", name)


def turn_limit(turns: int, *, name: str | None = None) -> Evaluator:
    """Passes when the conversation came to its own end within this many turns."""
    if type(turns) is not int or turns < 1:
        raise UsageError(f"turn_limit takes a whole number of at least 1, not {turns!r}.")

    def check(output: Any) -> Verdict:
        taken = answered_turns(output)[-1].number
        if taken > turns:
            reason = f"Turn {turns + 1}: over the limit of {turns}. It took {taken} turns."
            return Verdict("fail", 0.0, reason, turn=turns + 1)
        if isinstance(output, Transcript) and output.dialogue.ending == "max_turns":
            reason = f"Turn {taken}: it was stopped at max_turns, and the user had more to say."
            return Verdict("fail", 0.0, reason, turn=taken)
        return PASSED

    return builtin(check, "turn_limit", name, turns=turns)


def answered_turns(output: Any) -> list[Turn]:
    """Raises where there is none, since no check of them could then fail."""
    turns = [turn for turn in turns_of(_plain(output)) if turn.is_answered]
    if not turns:
        raise EvaluatorError(
            f"This check reads a conversation, and the output is {preview(output, 80)}. Use "
            "graph=conversation(agent), or return the user's and the assistant's messages."
        )
    return turns


def _plain(output: Any) -> Any:
    return output if isinstance(output, Transcript) else to_json(output)


class _TurnCheck(CheckWrapper):
    """Checks each reply of a conversation, or the last."""

    def __init__(self, check: Any, kind: str, name: str | None) -> None:
        inner = adapt(check)
        self._kind = kind
        super().__init__(self._evaluate, inner, name or f"{kind}({inner.name})")
        from_case = (name for name in inner.arguments if name in ("expected", "row"))
        self.arguments = ("output", *from_case, *(["trace"] if inner.reads_trace else []))
        self.expected_may_be_none = inner.expected_may_be_none
        self.reads_steps, self.reads_step_values = inner.reads_steps, inner.reads_step_values
        self.counts_calls = inner.counts_calls
        if kind == "each_turn" and inner.measures and inner.measures.classifies:
            raise UsageError("A trial has one class, so classification() goes in last_turn().")

    @property
    def version(self) -> str:
        return digest([self._kind, self._check.version])

    def _evaluate(self, output: Any, **given: Any) -> Any:
        turns, messages = answered_turns(output), messages_of(_plain(output))
        asked: Sequence[tuple[Turn, Any]]
        if self._kind == "last_turn":
            asked = [(turns[-1], given.get("expected", UNSET))]
        else:
            asked = self._with_expected(turns, given.get("expected", UNSET))
        answers = {}
        for turn, expected in asked:
            offered = given | {"output": turn.reply, "outputs": [turn.reply], "expected": expected}
            if "input" in self._check.arguments:
                offered["input"] = own_copy(messages[: turn.start + 1])
            if self._check.reads_trace:
                trace = offered["trace"] = _trace_of(output, turn.number)
                if "trace_summary" in self._check.arguments:
                    offered["trace_summary"] = trace.summary()
            answers[turn.number] = self._ask(offered)
        if any(map(inspect.isawaitable, answers.values())):
            return self._awaited(answers)
        return self._worst(answers)

    def _with_expected(self, turns: list[Turn], expected: Any) -> Sequence[tuple[Turn, Any]]:
        if not isinstance(expected, list):
            return [(turn, expected) for turn in turns]
        needed = self._check.needs_expected
        if len(expected) == len(turns):
            pairs = zip(turns, expected, strict=True)
            return [(t, UNSET if e is None else e) for t, e in pairs if e is not None or not needed]
        if needed:
            raise EvaluatorError(
                f"`expected` lists {counted(len(expected), 'value')}, and the conversation had "
                f"{counted(len(turns), 'turn')}. each_turn needs one for each turn, or null."
            )
        return [(turn, UNSET) for turn in turns]

    def _ask(self, offered: Mapping[str, Any]) -> Any:
        names = (name for name in self._check.arguments if offered.get(name, UNSET) is not UNSET)
        try:
            return self._check.function(**{name: offered[name] for name in names})
        except Exception as error:
            return verdict_of_exception(error)

    async def _awaited(self, answers: dict[int, Any]) -> Verdict:
        """One at a time, so that `judge_concurrency` holds."""
        try:
            for number, answer in answers.items():
                if inspect.isawaitable(answer):
                    try:
                        answers[number] = await answer
                    except Exception as error:
                        answers[number] = verdict_of_exception(error)
        finally:
            for unasked in filter(inspect.iscoroutine, answers.values()):
                unasked.close()
        return self._worst(answers)

    def _worst(self, answers: Mapping[int, Any]) -> Verdict:
        verdicts = {turn: to_verdict(answer, self.grading) for turn, answer in answers.items()}
        if not verdicts:
            return skip("`expected` has nothing for any turn.")
        status = min((verdict.status for verdict in verdicts.values()), key=_WORST_FIRST.index)
        alike = [turn for turn, verdict in verdicts.items() if verdict.status == status]
        worst = min((verdicts[turn] for turn in alike), key=lambda verdict: verdict.score or 0.0)
        worst = replace(worst, parts=count_parts(verdicts.values()))
        if judged := [verdict for verdict in verdicts.values() if verdict.judged]:
            worst = replace(worst, judged=True, cached=all(verdict.cached for verdict in judged))
        if status in ("pass", "skip"):
            return worst
        first, *others = alike
        also = f" (and {', '.join(map(str, others))})" if others else ""
        reason = verdicts[first].reason or f"failed with score {verdicts[first].score or 0:g}"
        return replace(worst, reason=f"Turn {first}{also}: {reason}", turn=first)


def _trace_of(output: Any, turn: int) -> TraceView:
    if not isinstance(output, Transcript):
        raise EvaluatorError(
            "Only a conversation() has a trace for each turn. Use this check on the whole trial."
        )
    doubts = [span for span in output.spans if span.op_type in (GAP, PROGRAM, UNREAD)]
    steps = steps_of_turn(output.spans, turn)
    return TraceView([*steps, *doubts], output.dialogue.turns_ms[turn - 1] or 0.001)

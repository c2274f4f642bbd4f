"""Checks on the steps that a trial took: `ops`, `tool_calls` and `op_output`."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, Literal, TypeVar, get_args

from msgspec import Struct

from assay.core.errors import EvaluatorError, UsageError, did_you_mean
from assay.core.jsonform import preview, to_json
from assay.core.text import counted
from assay.core.trials import PASSED, Verdict, fail
from assay.evaluators.alternatives import ONE_OF, accepts, closest, validate
from assay.evaluators.evaluator import Evaluator, builtin
from assay.evaluators.matching import Features, Mismatch, Mode, compare
from assay.evaluators.reading import normal_value
from assay.evaluators.step_output import At, StepOutput
from assay.evaluators.structure import differences
from assay.tracing.view import TraceView

__all__ = ["op_output", "ops", "tool_calls"]

ArgsMode = Literal["exact", "subset", "ignore"]
T = TypeVar("T")

_SHOWN = 5
_CHOICE = object()


class _Call(Struct, frozen=True):
    """`args` is None where any fit, or the trace lacks them, and text where they are not JSON."""

    name: str
    args: Any = None

    def __str__(self) -> str:
        if self.args is None:
            return self.name
        if not isinstance(self.args, dict):
            return f"{self.name} with arguments that are not a JSON object: {self.args!r:.200}"
        return f"{self.name}({preview(self.args) if self.args else ''})"


def ops(
    reference: Sequence[str] | None = None,
    mode: Mode = "strict",
    types: Iterable[str] | str | None = None,
    *,
    name: str | None = None,
) -> Evaluator:
    """Passes when `trace.path(types)` matches `reference`, or else the case's `trajectory.ops`."""
    _require(mode, Mode, "mode")
    given = _given(reference, _read_names)
    kinds = None if types is None else sorted({types} if isinstance(types, str) else set(types))
    if kinds == []:
        raise UsageError("`types` is empty, so no step would be checked. Name a type, or omit it.")

    def check(trace: TraceView, row: Mapping[str, Any]) -> Verdict:
        wanted = _of_case(row, "ops", _read_names) if given is None else given
        path = trace.path(kinds)
        mismatch = compare(wanted, path, str.__eq__, mode, _named, _named)
        if not mismatch:
            return PASSED
        return fail(f"{_explain(mismatch, wanted, path, 'step')} The path was {preview(path)}.")

    evaluator = builtin(check, "trajectory.ops", name, reference=given, mode=mode, types=kinds)
    evaluator.reads_step_values = False
    return evaluator


def tool_calls(
    reference: Sequence[Mapping[str, Any] | str] | None = None,
    mode: Mode = "strict",
    args: ArgsMode = "exact",
    *,
    name: str | None = None,
) -> Evaluator:
    """Passes when the tool calls match `reference`, or else the case's `trajectory.tool_calls`.

    An entry is `{"name": ..., "args": {...}}`, or a bare name, which fits any arguments. At
    any depth of `args`, `{"$one_of": [...]}` lists the accepted values, and `"$optional": true`
    beside it lets the value be absent.
    """
    _require(mode, Mode, "mode")
    _require(args, ArgsMode, "args")
    given = _given(reference, _read_calls)

    def fits(wanted: _Call, made: _Call) -> bool:
        if wanted.name != made.name:
            return False
        if args == "ignore" or wanted.args is None:
            return True
        if made.args is None:
            raise EvaluatorError(
                f"The trace does not hold the arguments of {made.name!r}. Have the "
                'instrumentation record them, or compare with args="ignore".'
            )
        return accepts(wanted.args, made.args, extra_keys=args == "subset")

    def needs(call: _Call) -> Features:
        if args == "ignore" or call.args is None or ONE_OF in call.args:
            return _named(call.name)
        return {key: value for key, value in _features(call).items() if not _has_choice(value)}

    def has(call: _Call) -> Features | None:
        if args == "ignore":
            return _named(call.name)
        return None if call.args is None else _features(call)

    def compared(wanted: Sequence[_Call], made: Sequence[_Call], mode: Mode) -> Mismatch:
        return compare(wanted, made, fits, mode, needs, has)

    def check(trace: TraceView, row: Mapping[str, Any]) -> Verdict:
        wanted = _of_case(row, "tool_calls", _read_calls) if given is None else given
        made = [_Call(call.name, normal_value(call.args)) for call in trace.tool_calls()]
        mismatch = compared(wanted, made, mode)
        if not mismatch:
            return PASSED
        hints = () if args == "ignore" else _near_misses(mismatch, wanted, made, args, compared)
        return fail(" ".join([_explain(mismatch, wanted, made, "call"), *islice(hints, 2)]))

    settings = {"reference": to_json(reference), "mode": mode, "args": args, "revision": 2}
    return builtin(check, "trajectory.tool_calls", name, **settings)


def op_output(op: str, check: Any, at: At = "last", *, name: str | None = None) -> Evaluator:
    """Passes when the evaluator `check` passes with that step's outputs as its `output`."""
    _require(at, At, "at")
    if not isinstance(op, str) or not op:
        raise UsageError(f"op_output takes the name of a step, not {op!r}.")
    return StepOutput(op, check, at, name)


def _named(name: str) -> dict[Hashable, Hashable]:
    return {None: name}


def _features(call: _Call) -> dict[Hashable, Hashable]:
    given = call.args if isinstance(call.args, dict) else {}
    return _named(call.name) | {key: _frozen(value) for key, value in given.items()}


def _frozen(value: Any) -> Hashable:
    """Equal for equal JSON values. Alternatives become a mark."""
    if isinstance(value, dict):
        return _CHOICE if ONE_OF in value else frozenset((k, _frozen(v)) for k, v in value.items())
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


def _has_choice(frozen: Hashable) -> bool:
    return frozen is _CHOICE or (
        isinstance(frozen, tuple | frozenset) and any(map(_has_choice, frozen))
    )


def _require(value: Any, allowed: Any, setting: str) -> None:
    choices = get_args(allowed)
    if value not in choices:
        raise UsageError(
            f"`{setting}` is one of {', '.join(choices)}, not {value!r}."
            + did_you_mean(str(value), choices)
        )


def _given(reference: Any, read: Callable[[Any], T]) -> T | None:
    try:
        return None if reference is None else read(to_json(reference))
    except EvaluatorError as error:
        raise UsageError(str(error)) from None


def _of_case(row: Mapping[str, Any], key: str, read: Callable[[Any], T]) -> T:
    trajectory = row.get("trajectory")
    reference = trajectory.get(key) if isinstance(trajectory, Mapping) else None
    if reference is None:
        raise EvaluatorError(
            f"The case has no `trajectory.{key}`, and the check has no reference of its own. "
            "Give one; an empty list means that nothing may be called."
        )
    return read(reference)


def _read_names(reference: Any) -> list[str]:
    if not isinstance(reference, list) or not all(isinstance(name, str) for name in reference):
        raise EvaluatorError(f"A reference is a list of step names, not {preview(reference)}.")
    return reference


def _read_calls(reference: Any) -> list[_Call]:
    if not isinstance(reference, list):
        raise EvaluatorError(f"A reference is a list of tool calls, not {preview(reference)}.")
    return [_read_call(entry) for entry in reference]


def _read_call(entry: Any) -> _Call:
    if isinstance(entry, str):
        return _Call(entry)
    if isinstance(entry, dict) and isinstance(entry.get("name"), str):
        # Another key in place of "args" is a misspelling, which must not read as no arguments.
        args = entry.get("args", {} if len(entry) == 1 else None)
        if isinstance(args, dict):
            validate(args)
            return _Call(entry["name"], normal_value(args))
    raise EvaluatorError(
        f'A reference\'s tool call is a name or {{"name": …, "args": {{…}}}}, not {preview(entry)}.'
    )


def _explain(mismatch: Mismatch, wanted: Sequence[Any], taken: Sequence[Any], noun: str) -> str:
    if (place := mismatch.misplaced) is not None:
        return f"Out of order: {noun} {place + 1} was {taken[place]}, expected {wanted[place]}."
    groups = (("missing", mismatch.missing, wanted), ("extra", mismatch.extra, taken))
    sentences = []
    for label, places, steps in groups:
        if places:
            listed = [str(steps[place]) for place in places[:_SHOWN]]
            more = ["…"] if len(places) > _SHOWN else []
            count = counted(len(places), f"{label} {noun}")
            sentences.append(f"{count}: {', '.join(listed + more)}.")
    return " ".join(sentences)


def _near_misses(
    mismatch: Mismatch,
    wanted: Sequence[_Call],
    made: Sequence[_Call],
    args: ArgsMode,
    compared: Callable[[Sequence[_Call], Sequence[_Call], Mode], Mismatch],
) -> Iterator[str]:
    """For each missing call that was made with other arguments, what differs."""
    # Superset mode reports no extra calls, but those are where a near miss is.
    spare: dict[str, deque[int]] = defaultdict(deque)
    for place in compared(wanted, made, "unordered").extra:
        spare[made[place].name].append(place)
    for call in (wanted[place] for place in mismatch.missing):
        if not spare[call.name]:
            continue
        place = spare[call.name].popleft()
        got = made[place].args
        if not isinstance(got, dict):
            if place not in mismatch.extra[:_SHOWN]:
                yield f"Call {place + 1} was {made[place]}."
            continue
        reference = closest(call.args, got)
        if args == "subset":
            got = {key: value for key, value in got.items() if key in reference}
        for difference in islice(differences(got, reference), 1):
            yield f"Call {place + 1}, {call.name}, differs {difference}."

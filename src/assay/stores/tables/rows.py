"""Turns records into the tables' rows."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from hashlib import blake2b

from msgspec.structs import replace

from assay.core.cases import Case
from assay.core.errors import UsageError
from assay.core.experiments import Experiment
from assay.core.jsonform import encode, valid_text
from assay.core.scores import LAST_TIMESTAMP, Score
from assay.core.spans import Span, Usage
from assay.core.trials import Trial
from assay.stores.activity import rough_ms
from assay.stores.arrivals import is_from_application
from assay.stores.derive import Converter, annotation
from assay.stores.searching import item_text
from assay.stores.shapes import Observation, Trace
from assay.stores.tables.schema import (
    ARRIVALS,
    EXPERIMENTS,
    ITEMS,
    REVISIONS,
    SCORES,
    SPANS,
    TRACES,
    TRIALS,
    Row,
    Table,
)

MAX_KEY_LENGTH = 200
"""PostgreSQL limits an index entry to about 2,700 bytes."""
# Columns that are summed are bounded, so that one absurd number cannot overflow every later sum.
_MAX_TOKENS = 1 << 40
_MAX_NUMBER = 1e290
_MAX_COUNTER = 1 << 31
_UNESCAPED = {"\1": "", "\1\2": "\0", "\1\3": "\1"}
_NO_USAGE = Usage()


def escape(text: str) -> str:
    """Text without NUL, which PostgreSQL refuses and SQLite stops at."""
    return valid_text(text).replace("\1", "\1\3").replace("\0", "\1\2")


def unescape(text: str) -> str:
    return re.sub("\1[\2\3]?", lambda found: _UNESCAPED[found[0]], text)


def key(text: str | None) -> str:
    """A name as a column holds it: short, safe, and equal only where the names are.

    None is the empty text, so that no column that is searched can be null.
    """
    if not text:
        return "" if text is None else "\1"
    if len(text) <= MAX_KEY_LENGTH and text.isprintable():
        return text
    text = escape(text)
    if len(text) <= MAX_KEY_LENGTH:
        return text
    return f"{text[:MAX_KEY_LENGTH]}…{blake2b(text.encode(), digest_size=16).hexdigest()}"


_recurring_key = lru_cache(maxsize=1024)(key)


def micros(seconds: float) -> int:
    if 0 <= seconds <= LAST_TIMESTAMP:
        return round(seconds * 1e6)
    return (LAST_TIMESTAMP + 1) * 10**6 if seconds > 0 else 0


@lru_cache(maxsize=4096)
def token(*words: str) -> str:
    """One member of a set that is kept as text. JSON has no bare newline to confuse it with."""
    return f"\n{encode([valid_text(word) for word in words]).decode()}\n"


def _summable(number: float) -> float:
    return float(number) if abs(number) <= _MAX_NUMBER else math.copysign(_MAX_NUMBER, number)


class Rows:
    """Collects one write's rows for one org."""

    def __init__(self, org: str) -> None:
        self.org = key(org)
        self.writes: dict[Table, list[Row]] = defaultdict(list)

    def add_experiment(self, experiment: Experiment, body: bytes) -> None:
        fingerprint = experiment.fingerprint
        row = (
            *(self.org, key(experiment.run_id), 0, micros(experiment.started_at)),
            *(key(experiment.eval), experiment.status, experiment.origin),
            *(key(fingerprint.code_version), int(fingerprint.version_dirty is False)),
            *(key(experiment.dataset), key(fingerprint.dataset_version)),
            key(fingerprint.evaluators_hash),
            experiment.gate.verdict if experiment.gate else "",
            *(key(experiment.rescored_from), key(annotation(experiment, "run_name")), body),
        )
        self.writes[EXPERIMENTS].append(row)

    def add_score(self, score: Score, body: bytes, version: int | None = None) -> None:
        score_id, time = key(score.score_id), micros(score.timestamp)
        row = (
            self.org,
            score_id,
            time if version is None else version,
            time,
            _recurring_key(score.name),
            None if score.value is None else _summable(score.value),
            None if score.passed is None else int(score.passed),
            _recurring_key(score.rule),
            score.source,
            score.target,
            _recurring_key(score.run_id),
            key(score.trace_id),
            key(score.case),
            _recurring_key(score.session_id),
            _recurring_key(score.evaluator_version),
            _recurring_key(score.author),
            _recurring_key(score.run_name),
            _recurring_key(score.dataset),
            body,
        )
        self.writes[SCORES].append(row)
        if score.source == "human":
            self.writes[REVISIONS].append((self.org, score_id, time, 0, body))

    def add_trace_part(self, trace: Trace) -> None:
        """A part with the root span outranks the others, and of those the earliest wins."""
        whole = not trace.spans or any(span.parent_id is None for span in trace.spans)
        time = micros(trace.timestamp)
        self._add_trace(trace, time if whole else -time, attempt=0)

    def add_arrival(self, trace: Trace, arrival: float) -> None:
        if is_from_application(trace):
            time = micros(arrival)
            self.writes[ARRIVALS].append((self.org, key(trace.trace_id), time, time))

    def _add_trace(self, trace: Trace, version: int, attempt: int) -> None:
        trace_id, live = key(trace.trace_id), int(is_from_application(trace))
        row = (
            self.org,
            trace_id,
            version,
            micros(trace.timestamp),
            attempt,
            _recurring_key(trace.name),
            trace.role,
            _recurring_key(trace.run_id),
            _recurring_key(trace.run_name),
            _recurring_key(trace.dataset),
            key(trace.case),
            _recurring_key(trace.session_id),
            _recurring_key(trace.user),
            encode(replace(trace, spans=(), span_users={}) if trace.spans else trace),
            live,
            int(trace.error is not None),
            rough_ms(trace.duration_ms) if live else 0.0,
        )
        self.writes[TRACES].append(row)
        for ordinal, span in enumerate(trace.spans):
            user = trace.span_users.get(span.op_id, trace.user)
            place = (self.org, trace_id, key(span.op_id), micros(span.start), attempt, ordinal)
            body = encode(Observation(trace.trace_id, span, user))
            self.writes[SPANS].append((*place, *_span_columns(span, user), body, live))

    def add_trials(
        self,
        experiment: Experiment,
        cases: dict[str, tuple[int, Case]],
        trials: Iterable[tuple[int, bytes, Trial]],
    ) -> None:
        """Journal lines and all that derives from them. A later attempt has a higher version."""
        converter, run_id = Converter(experiment), key(experiment.run_id)
        # Two rescores with one evaluator version share their scores; the later one's stand.
        first_version = micros(experiment.started_at)
        for offset, line, trial in trials:
            if not (0 <= trial.repeat < _MAX_COUNTER and 0 <= trial.attempt < _MAX_COUNTER):
                raise UsageError(f"The trial at byte {offset} has an impossible repeat or attempt.")
            case_offset, case = cases[trial.case]
            place = (self.org, run_id, case_offset, trial.repeat, trial.attempt, offset)
            self.writes[TRIALS].append((self.org, run_id, offset, 0, line))
            if not trial.extra:
                self.writes[ITEMS].append(place + _item_columns(experiment, case, trial))
            for check, verdict in trial.checks.items():
                if verdict.status == "pass" or verdict.status == "fail":
                    for score in converter.scores(trial, check, verdict):
                        self.add_score(score, encode(score), first_version + trial.attempt)
            for trace in converter.traces(case, trial):
                self._add_trace(trace, trial.attempt, trial.attempt)


def _item_columns(experiment: Experiment, case: Case, trial: Trial) -> Row:
    if trial.checks:
        checks = [token(name, verdict.status) for name, verdict in trial.checks.items()]
    else:
        checks = [token(name, trial.status) for name in experiment.fingerprint.evaluators]
    tags = "".join(map(token, case.tags))
    return trial.status, "".join(checks), tags, escape(item_text(case, trial))


def _span_columns(span: Span, user: str | None) -> Row:
    usage = span.usage or _NO_USAGE
    return (
        int(span.usage is not None or span.op_type == "llm"),
        key(span.model),
        key(span.provider),
        key(user),
        int(span.status == "error"),
        float(span.duration_ms),
        max(0, min(usage.tokens_in, _MAX_TOKENS)),
        max(0, min(usage.tokens_out, _MAX_TOKENS)),
        _summable(usage.priced_usd - usage.replayed_usd),
        int(usage.unpriced > 0),
    )

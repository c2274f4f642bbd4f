"""The few numbers per trial that stay in memory: all that summaries and the gate read."""

import math
from array import array
from collections.abc import Iterable, Iterator
from functools import cached_property

from msgspec import UNSET

from assay.core.cases import Case
from assay.core.errors import DatasetError
from assay.core.experiments import Cost
from assay.core.jsonform import as_text
from assay.core.spans import Usage
from assay.core.trials import Trial, Verdict

NOT_RUN, PASS, FAIL, ERROR, SKIP = range(5)
_CODES = {"pass": PASS, "fail": FAIL, "error": ERROR, "skip": SKIP}


class Roster:
    """The cases of a run, in columns. A case's position here is its position in a `Tally`."""

    def __init__(self, cluster_field: str | None = None, critical_tag: str | None = None) -> None:
        self._cluster_field = cluster_field
        self._critical_tag = critical_tag
        self.ids: list[str] = []
        self.hashes: list[str] = []
        self.clusters: dict[int, str] = {}
        """By position. A case that is absent is a cluster of its own."""
        self.critical: list[int] = []

    def __len__(self) -> int:
        return len(self.ids)

    def add(self, case: Case) -> None:
        cluster = case.cluster if self._cluster_field is None else self._cluster_of(case)
        if cluster is not None:
            self.clusters[len(self.ids)] = cluster
        if case.tags and self._critical_tag in case.tags:
            self.critical.append(len(self.ids))
        self.ids.append(case.id)
        self.hashes.append(case.case_hash)

    def enrol(self, cases: Iterable[Case]) -> Iterator[Case]:
        """Add cases as they pass through."""
        for case in cases:
            self.add(case)
            yield case

    def _cluster_of(self, case: Case) -> str | None:
        value = case.row().get(self._cluster_field or "", UNSET)
        if value is UNSET and isinstance(case.input, dict):
            value = case.input.get(self._cluster_field, UNSET)
        return None if value is UNSET or value is None else as_text(value)

    def require_cluster_field(self) -> None:
        """A misspelt field would silently give intervals that are too narrow."""
        if self._cluster_field is not None and not self.clusters:
            raise DatasetError(
                f"No selected case has the field {self._cluster_field!r} that cluster= names. "
                "Name a key of the cases, or of their inputs."
            )

    @cached_property
    def positions(self) -> dict[str, int]:
        """Each id's position. Read it only once the roster is complete."""
        return dict(zip(self.ids, range(len(self.ids)), strict=True))


class Tally:
    """A status code per trial and metric, at index `position * repeats + repeat`.

    The metric "pass" is the trial's own status. Where the target gave no output, every check
    has the trial's status, so that the trial stays in every denominator.
    """

    def __init__(self, roster: Roster, repeats: int, checks: Iterable[str]) -> None:
        self.roster = roster
        self.repeats = repeats
        self.planned = len(roster) * repeats
        self.statuses = bytearray(self.planned)
        self.checks = {name: bytearray(self.planned) for name in checks}
        self.durations_ms = array("f", [math.nan]) * self.planned
        """NaN where the trial has not run or its target gave no output."""
        self.retries = 0
        self.system_usage = Usage()
        self.replaced_usd = 0.0
        """The part of the system's cost that went on attempts which were run again."""
        self._fruitless_usd: dict[int, float] = {}
        self.system_models: set[str] = set()
        self.judge_usage: dict[str, Usage] = {}
        self.judge_models: dict[str, set[str]] = {}
        self.cache_hits: dict[str, int] = {}

    @property
    def metrics(self) -> dict[str, bytearray]:
        return {"pass": self.statuses, **self.checks}

    @property
    def cost(self) -> Cost:
        system, judges = self.system_usage, sum(self.judge_usage.values(), Usage())
        return Cost(
            # A target that showed no model call may still have made some, so its cost is unknown.
            system_usd=system.cost_usd if system.calls else None,
            judges_usd=judges.cost_usd,
            system=system,
            judges=judges,
        )

    def add(self, index: int, trial: Trial) -> None:
        """Count a trial, in place of any earlier attempt. Money spent on both stays counted."""
        rejudged = False
        if self.statuses[index]:
            self.retries += 1
            # Such a line repeats the output and the settled verdicts, which were paid for once.
            rejudged = not math.isnan(self.durations_ms[index])
            self.replaced_usd += self._fruitless_usd.pop(index, 0.0)
        status = self.statuses[index] = _CODES[trial.status]
        if trial.usage is not None and not rejudged:
            self.system_usage += trial.usage
            self.system_models.update(span.model for span in trial.spans if span.model)
        if not trial.checks:
            if trial.usage is not None and trial.usage.priced_usd:
                self._fruitless_usd[index] = trial.usage.priced_usd
            for column in self.checks.values():
                column[index] = status
            return
        self.durations_ms[index] = trial.duration_ms
        for name, verdict in trial.checks.items():
            column = self.checks[name]
            if verdict.judged and (not rejudged or column[index] == ERROR):
                self._add_judgement(name, verdict)
            column[index] = _CODES[verdict.status]

    def _add_judgement(self, name: str, verdict: Verdict) -> None:
        self.judge_usage[name] = self.judge_usage.get(name, Usage()) + (verdict.usage or Usage())
        self.cache_hits[name] = self.cache_hits.get(name, 0) + verdict.cached
        models = self.judge_models.setdefault(name, set())
        models.update(span.model for span in verdict.spans if span.model)

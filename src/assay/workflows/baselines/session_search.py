"""Chooses the baseline of a pytest session, whose checks live in its tests."""

from collections.abc import Mapping
from copy import copy
from fnmatch import fnmatch
from pathlib import PurePosixPath

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from assay.core.experiments import Experiment
from assay.core.policy import is_git_reference
from assay.core.roster import Roster
from assay.gate import Baseline, why_not_comparable
from assay.stores.record import Record
from assay.workflows.baselines.search import BaselineSearch
from assay.workflows.catalog.run_catalog import RunCatalog

LATE_CHECKS = "late_checks"
"""The field of a case that holds the versions of the checks that its test added."""

MIXED = "mixed-"
"""Starts the version of a check that tests use with several settings."""


class SearchedPaths(Struct, frozen=True, omit_defaults=True):
    """Where a session looked for tests: globs, from the folder that tests' ids start at."""

    paths: list[str] = []
    ignored: list[str] = []

    def covers(self, file: str) -> bool:
        def within(places: list[str]) -> bool:
            folders = [file, *map(str, PurePosixPath(file).parents)]
            return any(name == at or fnmatch(name, at) for name in folders for at in places)

        return within(self.paths) and not within(self.ignored)


class SessionSearch(BaselineSearch):
    """An edited check makes its cases edited ones, so a new test leaves the others comparable."""

    def __init__(
        self,
        catalog: RunCatalog,
        run: Experiment,
        roster: Roster,
        late: dict[str, dict[str, str]],
        former_hashes: Mapping[str, tuple[str, ...]],
    ) -> None:
        super().__init__(catalog, run, roster, None)
        self._late_checks, self._former_hashes = late, former_hashes

    def before_new_checks(self, record: Record) -> dict[str, str]:
        """The hash in a record of each test that has only gained checks since."""
        then = zip(record.roster.ids, record.roster.hashes, strict=True)
        return {id: hash for id, hash in then if hash in self._former_hashes.get(id, ())}

    def _baseline_of(self, record: Record) -> Baseline:
        """A test that has only gained checks still pairs, since those can only count against it."""
        baseline, mine = super()._baseline_of(record), self._roster
        stricter = {id: mine.hashes[mine.positions[id]] for id in self.before_new_checks(record)}
        tally = copy(baseline.tally)
        tally.roster = tally.roster.with_hashes(stricter)
        is_whole = is_git_reference(
            self._run.rules.baseline
        ) and not record.experiment.selection.get("cases")
        return replace(baseline, tally=tally, lacks_only_new_cases=is_whole)

    def _why_not(self, record: Record, baseline: Baseline) -> str | None:
        mine, theirs = self._run.fingerprint.evaluators, baseline.versions
        # A new test may add settings under a name, so then each case's own version is compared.
        same_tests = set(self._roster.hashes) == set(baseline.tally.roster.hashes)
        shared = [
            name
            for name in sorted(self._late_checks.keys() & theirs.keys())
            if same_tests
            or not (mine[name].startswith(MIXED) or theirs[name].startswith(MIXED))
            or self._differs_in_a_case(name, record)
        ]
        baseline = replace(baseline, versions={name: theirs[name] for name in shared})
        versions = {name: mine[name] for name in shared}
        objection = why_not_comparable(self._run.rules, self._roster, versions, baseline)
        return objection or self._why_too_narrow(record)

    def _differs_in_a_case(self, check: str, record: Record) -> bool:
        """Whether a test that was not edited has another version of it, for all that is known."""
        hashes = dict(zip(self._roster.ids, self._roster.hashes, strict=True))
        paired = self._baseline_of(record).tally.roster
        earlier = dict(zip(paired.ids, paired.hashes, strict=True))
        now = {id: v for id, v in self._late_checks[check].items() if earlier.get(id) == hashes[id]}
        then = {case.id: (case.extra or {}).get(LATE_CHECKS, {}) for case in record.cases()}
        if not any(then.values()):
            overall = record.experiment.fingerprint.evaluators[check]
            return any(version != overall for version in now.values())
        return any(then[id].get(check, version) != version for id, version in now.items())

    def _why_too_narrow(self, record: Record) -> str | None:
        """Tests that the baseline never looked for would pass for new ones, and go uncompared."""
        if self._run.rules.baseline == "latest":
            return None  # It has every case that any run had.
        searched = msgspec.convert(record.experiment.selection, SearchedPaths)
        new = set(self._roster.ids).difference(record.roster.ids)
        for file in sorted({id.partition("::")[0] for id in new}):
            if not searched.covers(file):
                return f"Run {record.experiment.run_id} did not look for tests in {file}."
        return None

"""Chooses the cases that the merge-base runs: its own version of each, where it has one.

An edit to a case may be part of the change. A new label would fail the old code, and a worse
prompt in the input would reach it too.
"""

from collections.abc import Iterator

from assay.core.cases import Case, has_hashed_id, without_checks
from assay.datasets import Dataset
from assay.stores.record import Record
from assay.workflows.runs.lifecycle import OpenRun
from assay.workflows.workers.old_eval import OldEval


class OldCases:
    """They come in the order of the run's, so that a position means the same on both sides.

    `stored` is a run of the merge-base, for where its checkout does not hold the dataset.
    """

    def __init__(self, run: OpenRun, dataset: Dataset, old: OldEval, stored: Record | None) -> None:
        self._run = run
        roster = run.tally.roster
        contents = dict(zip(roster.ids, map(without_checks, roster.hashes), strict=True))
        kept, versions = old.kept, list(old.cases())
        if not old.has_cases and stored is not None:
            kept, versions = _own_cases_of(stored, set(contents.values()))
        differing = [id for id, content in contents.items() if content not in kept]
        by_id = {case.id: case for case in versions}
        self._edited = {id: by_id[id] for id in differing if id in by_id}
        self.borrowed = tuple(id for id in differing if id not in by_id)
        """The ids of the cases that only the branch has."""
        self._replaced: list[Case] = []
        """Cases without ids that left as others came. The gate compares the two groups."""
        if any(map(has_hashed_id, self.borrowed)):
            active = {case.id for case in dataset.all_cases() if case.status == "active"}
            self._replaced = [x for x in versions if has_hashed_id(x.id) and x.id not in active]
        unrun = set(old.lacking).difference(case.id for case in self._replaced)
        if unrun:
            unrun.difference_update(case.id for case in dataset.cases())
        self.unrun = tuple(id for id in old.lacking if id in unrun)
        """The ids of the merge-base's cases that the branch's eval lacks."""

    def __iter__(self) -> Iterator[Case]:
        yield from (self._edited.get(case.id, case) for case in self._run.cases())
        yield from self._replaced


def _own_cases_of(stored: Record, contents: set[str]) -> tuple[set[str], list[Case]]:
    own = stored.experiment.own_eval
    borrowed, kept, others = set(own.borrowed if own else ()), set(), []
    for case in stored.cases():
        if case.id not in borrowed:
            kept.add(content := without_checks(case.case_hash))
            others += [] if content in contents else [case]
    return kept, others

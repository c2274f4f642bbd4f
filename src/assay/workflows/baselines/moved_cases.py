"""Finds the cases that moved with the system, since the eval takes them from it.

Both sides then meet a test that the change itself has weakened.
"""

import re
from collections.abc import Iterator

from assay.core.cases import Case, has_hashed_id, label_hash, without_checks
from assay.core.policy import Gate
from assay.core.results import Doubt
from assay.core.roster import Roster
from assay.core.text import counted
from assay.datasets import Dataset
from assay.gate import Baseline
from assay.gate.groups import Groups
from assay.stores.record import Record
from assay.workflows.baselines.edits import Edits
from assay.workflows.project.loading import LoadedEval

_ROW_ID = re.compile(r"""(?m)(?:^|\bid["']?: *)["']?([\w.-]+)""")
_APART = "Do that in a change of its own, apart from the system's."


class MovedCases:
    def __init__(self, loaded: LoadedEval, baseline: Record, edits: Edits) -> None:
        self._loaded, self._record, self._edits = loaded, baseline, edits
        self._own = baseline.experiment.own_eval

    def vanished_cases(self, baseline: Baseline, roster: Roster, selected: Dataset) -> list[str]:
        """The baseline's cases that the eval has lost, unless that was done on purpose."""
        old, dataset = self._record.roster, self._loaded.eval.dataset
        absent = {*old.ids, *baseline.unrun}.difference(roster.ids, baseline.archived)
        if absent and not self._edits.are_cases_built:
            absent.intersection_update(baseline.unselected)  # The others have left the file.
        if not absent or "ids" in selected.selection.keys() - dataset.selection.keys():
            return []
        if self._edits.files is not None and self._edits.are_cases_edited:
            has_new = bool(baseline.borrowed) or not set(old.ids).issuperset(roster.ids)
            absent = self._still_written(absent) if has_new and dataset.in_memory else set()
        if self._edits.files is None or not absent:
            return []
        contents = set()
        for case in dataset.cases():
            absent.discard(case.id)
            contents.add(without_checks(case.case_hash))
        hashes = zip(old.ids, map(without_checks, old.hashes), strict=True)
        absent.difference_update(id for id, content in hashes if content in contents)
        gone = [id for id in (*old.ids, *baseline.unrun) if id in absent]
        # Editing a case that has no id renames it, and the gate compares those as groups.
        arrived = set(roster.ids).difference(old.ids).union(baseline.borrowed)
        absent.difference_update([*filter(has_hashed_id, gone)][: sum(map(has_hashed_id, arrived))])
        return [id for id in gone if id in absent]

    def _still_written(self, ids: set[str]) -> set[str]:
        """New rows can push others past a limit in the eval's code, which nobody has edited."""
        files = self._edits.eval_files
        if not self._edits.is_system_edited or any(file.suffix == ".py" for file in files):
            return set()
        text = "".join(file.read_text(errors="replace") for file in files if file.is_file())
        return {id for id in ids.intersection(_ROW_ID.findall(text)) if not id.isdigit()}

    def relabelled_cases(self, roster: Roster, run: Record) -> list[str]:
        """The run's cases that expect something else, unless that was done on purpose.

        Both sides' cases are read from their records, where they have the same form.
        """
        if self._record.roster.hashes == roster.hashes and not (self._own and self._own.borrowed):
            return []
        old, borrowed = self._record.roster, set(self._own.borrowed if self._own else ())
        hashes = zip(old.ids, old.hashes, strict=True)
        contents = {without_checks(hash) for id, hash in hashes if id not in borrowed}
        if (
            contents.issuperset(map(without_checks, roster.hashes))
            or not self._edits.are_cases_built
        ):
            return []
        if not self._edits.files or self._edits.are_cases_edited:
            return []
        label_of = _content_hash if self._has_labels_in_inputs else label_hash
        before = {x.id: label_of(x) for x in self._record.cases() if x.id not in borrowed}
        now = {
            x.id: label_of(x) for x in run.cases() if without_checks(x.case_hash) not in contents
        }
        # A case that has no id gets another with its input, so only its label can trace it.
        gone = [x for id, x in before.items() if has_hashed_id(id) and id not in roster.positions]
        known = set(gone)
        arrived = [id for id in now if has_hashed_id(id) and id not in before]
        untraced = [id for id in arrived if now[id] not in known][: len(gone)]
        return [id for id, label in now.items() if before.get(id, label) != label] + untraced

    @property
    def _has_labels_in_inputs(self) -> bool:
        """Whether code of the user's may hold an output to a part of its input."""
        checks = self._loaded.evaluators.values()
        own = (x for x in checks if x.versioning != "complete" and not x.is_judge)
        return any("input" in check.arguments for check in own)

    def doubts_of_groups(self, gate: Gate, roster: Roster) -> Iterator[Doubt]:
        """A case that leaves a gated slice, or stops being critical, takes its loss with it."""
        if not (self._edits.files and self._edits.are_cases_built):
            return
        left = dict(self._own.regrouped) if self._own else {}
        left |= Groups.of(gate, roster).left_by(self._record.cases())
        if left and not self._edits.are_cases_edited:
            yield Doubt(
                f"The application's code took {counted(len(left), 'case')} out of a gated group, "
                f"such as {min(left)!r} out of {left[min(left)]!r}. Write their tags and fields "
                "in the eval, without that code."
            )

    def doubts_of_cases(self) -> Iterator[Doubt]:
        """A script's cases cannot be made again with the old code, to see which it has lost."""
        has_no_own = self._own is not None and self._own.checks is None
        if has_no_own and self._edits.files and self._loaded.eval.dataset.in_memory:
            data = self._edits.read_on_import & self._edits.files
            if what := self._edits.shared.changed_in_argument(2, "dataset", data):
                yield Doubt(
                    f"The cases are made with {what}, which has changed, and the merge-base has no "
                    "such eval to give its own. Define it in an evals module, or keep its cases in "
                    "a dataset's file."
                )

    def doubts_of_load(self) -> Iterator[Doubt]:
        """A race, or a system that sheds load, shows only among enough trials at once."""
        timing = self._record.experiment.measures.timing
        then = self._own.concurrency if self._own else timing and timing.concurrency
        now = (self._loaded.eval if self._own else self._loaded.setup).concurrency
        if not (then and 2 * now <= then and self._edits.is_system_edited):
            return
        # A stored run may have had an option.
        is_in_code = self._own or any(file.suffix == ".py" for file in self._edits.eval_files)
        if is_in_code or self._edits.traced_into(None, "concurrency"):
            yield Doubt(
                f"This branch lowers concurrency from {then} to {now}, which may hide a race. "
                + _APART
            )

    def doubts_of_lost_tests(self) -> Iterator[Doubt]:
        """The old code did not get to show what it could do, on a branch that also changes it."""
        if (own := self._own) is None or not self._edits.is_system_edited:
            return
        kept = len(self._record.roster) - len(own.borrowed)
        if own.borrowed and len(own.unrun) > kept:
            yield Doubt(f"This branch replaces most of the merge-base's cases. {_APART}")
        limits = [talk.max_turns for talk in self._loaded.conversations if talk.max_turns]
        endings = (x.dialogue.ending for x in self._record.trials() if x.dialogue)
        if limits and limits[0] < (own.max_turns or 0) and "max_turns" in endings:
            yield Doubt(f"This branch lowers max_turns, which cut the old code short. {_APART}")


def _content_hash(case: Case) -> str:
    return without_checks(case.case_hash)

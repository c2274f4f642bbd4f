"""Restates a record's results under today's checks, in a way that never flatters the candidate.

A check that is run again may read state that has moved on, or a copy that is not the output. So
its answer may always raise the record's verdict, and lowers it only with good cause.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping

from msgspec import Struct
from msgspec.structs import replace

from assay.core.tally import Tally
from assay.core.text import counted
from assay.core.trials import Trial, Verdict, skip
from assay.runner.scoring import trial_status
from assay.stores.record import Record

_NOT_SCORED = skip("The check is newer than this trial.")
# It has no score, since none was measured.
_ASSUMED = Verdict("pass")


class _Answer(Struct, gc=False):
    old: Verdict | None
    new: Verdict
    faithful: bool
    """Whether the record holds what the check reads, as it was."""
    changed: bool
    """Whether the check visibly differs from the recorded one, at least for this case."""


class Restatement:
    """Takes today's answers on a record's trials, and gives the tally that follows from them.

    `sources` maps each of today's checks to its name in the record, or to None if it is new.
    `changed` names those that are new, or visibly differ from the recorded ones.
    `new_hashes` has today's hash of each case in which only its own checks were edited.
    `own_versions` has it for each that pairs with the merge-base's own version.
    """

    def __init__(
        self,
        record: Record,
        sources: Mapping[str, str | None],
        changed: Collection[str] = (),
        new_hashes: Mapping[str, str] | None = None,
        own_versions: Mapping[str, str] | None = None,
    ) -> None:
        self._record = record
        self.sources = sources
        self._changed = changed
        self._answers: dict[str, dict[tuple[str, int], _Answer]] = {name: {} for name in sources}
        self.trusted: set[str] = set()
        """Checks that passed some output, or cannot be looking at anything else."""
        self.new_hashes = new_hashes or {}
        self.own_versions = own_versions or {}
        self.sharing_code: dict[str, str] = {}
        """Checks that take no pass away, each with changed code that the system uses too."""
        self.reading_state: dict[str, str] = {}
        """Changed checks that take no pass away after all, with a few words on what each reads."""

    def add(
        self, trial: Trial, check: str, new: Verdict, *, faithful: bool, edited: bool = False
    ) -> None:
        """Today's verdict on a recorded trial. Only one that may matter is kept in memory.

        `edited` says that the check has changed for this case alone.
        """
        changed = edited or check in self._changed
        old = trial.checks.get(self.sources[check] or "")
        if new.status == "pass":
            self.trusted.add(check)
        in_doubt = not faithful and changed and new.status != "pass"
        if old is not None and _says(old) == _says(new) and not in_doubt:
            return
        answer = _Answer(None if old is None else _bare(old), _bare(new), faithful, changed)
        self._answers[check][trial.case, trial.repeat] = answer

    def confirms_pass(self, trial: Trial, check: str, new: Verdict) -> bool:
        """Whether today's verdict is the recorded pass, which then stands whatever it read."""
        old = trial.checks.get(self.sources[check] or "")
        return new.status == "pass" and old is not None and _says(old) == _says(new)

    def tally(self) -> Tally:
        """The record's trials, planned and extra, with a column for each of today's checks."""
        record, recorded = self._record, self._record.tally
        same_checks = self.sources == {name: name for name in recorded.checks}
        hashes = {**self.new_hashes, **self.own_versions}
        if same_checks and not hashes and not any(self._answers.values()):
            return recorded
        tally = Tally(record.roster.with_hashes(hashes), recorded.repeats, self.sources)
        positions = record.roster.positions
        for trial in record.attempts():
            tally.add(positions[trial.case], self._restated(trial) if trial.checks else trial)
        return tally

    def marks_down(self, check: str) -> bool:
        """Whether today's check rates any trial lower than the record does."""
        return any(
            answer.new.status == "fail"
            if answer.old is None
            else (answer.new.passed, answer.new.score or 0)
            < (answer.old.passed, answer.old.score or 0)
            for answer in self._answers[check].values()
        )

    def notes(self) -> Iterator[str]:
        """A few sentences on each check that moved the record's verdicts, or would have."""
        run = f"the baseline {self._record.experiment.run_id}"
        if self.new_hashes:
            yield (
                f"The checks of {counted(len(self.new_hashes), 'case')}, such as "
                f"{min(self.new_hashes)!r}, were edited. The new ones count in {run} too."
            )
        for name, answers in self._answers.items():
            for changed in (True, False):
                alike = (answer for answer in answers.values() if answer.changed is changed)
                effects = Counter(self._effect(name, answer) for answer in alike)
                yield from self._describe(name, run, effects, changed=changed)
        for name in self._record.experiment.fingerprint.evaluators:
            if name not in self.sources.values():
                yield f"The check {name!r} is gone, so it no longer counts in {run} either."

    def _restated(self, trial: Trial) -> Trial:
        checks, key = {}, (trial.case, trial.repeat)
        for name, source in self.sources.items():
            if (answer := self._answers[name].get(key)) is not None:
                checks[name] = self._settled(name, answer)
            else:
                checks[name] = trial.checks.get(source or "", _NOT_SCORED)
        status = trial_status(checks)[0]
        if all(verdict.status == "skip" for verdict in checks.values()) and trial.status == "pass":
            status = "pass"
        return replace(trial, status=status, checks=checks)

    def _settled(self, name: str, answer: _Answer) -> Verdict:
        old, new = answer.old, answer.new
        changed, was = answer.changed, old.status if old is not None else None
        # A check that passes none of the outputs may be looking for something besides them.
        is_suspect = name in self.reading_state or name in self.sharing_code
        is_evidence = answer.faithful and name in self.trusted and not is_suspect
        if changed and is_evidence and new.status in ("pass", "fail"):
            return new
        in_doubt = changed and not answer.faithful and was == "fail"
        if old is not None and was == new.status and not in_doubt:
            return new if (new.score or 0) > (old.score or 0) else old
        if new.status == "pass":
            return new
        if old is not None and (was == "pass" or (new.status != "skip" and not changed)):
            return old
        if new.status == "skip" or was == "skip" or (old is None and name not in self.trusted):
            return _NOT_SCORED
        # What today's check would have said of the real output is unknown.
        return _ASSUMED

    def _effect(self, name: str, answer: _Answer) -> str:
        old, new, settled = answer.old, answer.new, self._settled(name, answer)
        was = old.status if old is not None else "skip"
        if settled is _ASSUMED or (settled is not new and new.status == "error"):
            return "unknown" if answer.changed or was == "pass" else ""
        if settled is not new and new.status == "fail" and was in ("pass", "skip"):
            return "kept"
        if settled.status != was:
            return "lost" if settled.status == "fail" else "gained" if old is not None else ""
        if old is not None and old.score != new.score:
            return "rescored" if settled is new else "kept"
        return ""

    def _describe(
        self, name: str, run: str, effects: Counter[str], *, changed: bool
    ) -> Iterator[str]:
        moves = {
            "gained": "no longer fails {}",
            "lost": "now fails {}",
            "rescored": "gives another score to {}",
        }
        moved = " and ".join(
            text.format(counted(effects[effect], "trial"))
            for effect, text in moves.items()
            if effects[effect]
        )
        kept = effects["kept"] + effects["unknown"]
        if kept and (code := self.sharing_code.get(name)):
            yield (
                f"The check {name!r} uses {code}, as the system does, and that may have changed. "
                f"So its answer on {counted(kept, 'trial')} of {run} is not counted against the "
                "baseline. To make the check stricter, do so in a change of its own."
            )
            is_faithful = all(answer.faithful for answer in self._answers[name].values())
            if is_faithful and name not in self.reading_state:
                kept = 0  # There is no other cause to give.
        if changed:
            how = "is new" if self.sources[name] is None else "has changed"
            if moved:
                yield f"The check {name!r} {how}, and {moved} of {run}."
            if kept and (state := self.reading_state.get(name)):
                yield (
                    f"The check {name!r} {how}, and {state}. So its answer on "
                    f"{counted(kept, 'trial')} of {run} is not counted against the baseline, which "
                    "may make this run look worse than it is. A new baseline settles that, as "
                    "does --run-baseline."
                )
            elif kept:
                yield (
                    f"The check {name!r} {how}, but its answer on {counted(kept, 'trial')} of "
                    f"{run} is no evidence: it errored, it passed none of them, or the record does "
                    "not hold what it reads. They are not counted against the baseline, which may "
                    "make this run look worse than it is. A new baseline settles that."
                )
        elif moved or kept:
            held = f"would mark down {counted(kept, 'trial')}" if kept else ""
            found = " and ".join(filter(None, [moved, held]))
            yield (
                f"The check {name!r} shows no change, yet it {found} of {run}. The baseline has "
                "the better of its two verdicts. If the check did change, or asks a model, give "
                "it a `version`, and a new one with each change."
            )


def _says(verdict: Verdict) -> tuple[object, ...]:
    return verdict.status, verdict.score, verdict.scores, verdict.label


def _bare(verdict: Verdict) -> Verdict:
    """Without what a tally does not read."""
    if verdict.reason is None and not verdict.spans:
        return verdict
    return replace(verdict, reason=None, spans=())

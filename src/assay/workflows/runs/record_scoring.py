"""Puts an earlier record's outputs to a run's checks, so that both are measured alike."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from copy import copy
from functools import cached_property
from itertools import islice

from msgspec.structs import replace

from assay.core.experiments import HASH_REVISION, Experiment
from assay.core.jsonform import to_json
from assay.core.roster import Roster
from assay.core.tally import FAIL, Tally
from assay.core.trials import Trial, Verdict
from assay.evaluators.evaluator import Evaluator
from assay.evaluators.reading import answer_of
from assay.models.allowance import LocalAllowance
from assay.runner.outputs import TargetResult
from assay.runner.pending import PendingTrial
from assay.runner.progress import Progress
from assay.runner.replies import Replies
from assay.runner.sampler import ReadCase
from assay.runner.setup import TrialSetup
from assay.stores.record import Record
from assay.workflows.baselines.at_commit import edited_since
from assay.workflows.baselines.check_inputs import (
    has_other_files,
    has_other_inputs,
    names_a_newer_file,
)
from assay.workflows.baselines.outside_state import StateWatch
from assay.workflows.baselines.restating import Restatement
from assay.workflows.baselines.shared_code import SharedCode
from assay.workflows.runs.context import RunContext


class _RecordedTrial(PendingTrial, kw_only=True, gc=False):
    recorded: Trial
    checks: Collection[str]


class RecordScorer:
    """Scores one record with a run's checks. The record is not changed, and no new one is made.

    `changed` and `unchanged` name the checks that are yet to be asked, in either order.
    """

    def __init__(
        self,
        record: Record,
        context: RunContext,
        setup: TrialSetup,
        run: Experiment,
        roster: Roster,
        read_case: ReadCase,
    ) -> None:
        self._record, self._context, self._setup = record, context, setup
        self._run, self._roster, self._read_case = run, roster, read_case
        self._checks = checks = setup.evaluators
        earlier = record.experiment
        then, now = earlier.fingerprint.evaluators, run.fingerprint.evaluators
        self._marks_masking = comparable = earlier.fingerprint.hash_revision == HASH_REVISION
        self._is_of_this_release = (
            comparable and earlier.fingerprint.assay_version == run.fingerprint.assay_version
        )
        sources = {name: _source(name, checks[name], now[name], then) for name in checks}
        differing = [name for name in checks if then.get(sources[name] or "") != now[name]]
        self.changed = [
            name for name in differing if _shows_edit(then.get(name), checks[name], comparable)
        ]
        self._paid = {
            name for name in checks if checks[name].is_judge or sources[name] in earlier.judges
        }
        self._settled = {
            name for name in checks if name not in differing and self._is_settled(name)
        }
        """Those whose recorded verdicts stand, unless they read a part of a case that moved."""
        self.unchanged = [
            name
            for name in checks
            if name not in self.changed
            and (name not in self._settled or "row" in checks[name].arguments or not comparable)
        ]
        if earlier.origin == "run-baseline" and earlier.started_at >= run.started_at:
            self.unchanged = []  # This very run scored it.
        inputs, root = earlier.fingerprint.check_inputs, context.project.root
        self._reading_changes = {
            name
            for name in self.unchanged
            if has_other_inputs(inputs.get(sources[name] or "", {}), checks[name], root)
        }
        # A file that an edited check reads may be the system's, so the edit proves nothing.
        self._reading_changes |= {
            name
            for name in self.changed
            if checks[name].versioning == "partial"
            and has_other_files(inputs.get(sources[name] or "", {}), root)
        }
        edited = [name for name in self.changed if name not in self._reading_changes]
        self.restatement = Restatement(
            record,
            sources,
            edited,
            roster.checks_edited_since(record.roster),
            edited_since(record, roster),
        )
        if len(then) == 1 and then.items() <= now.items():
            # The old one is gated by itself, and stands for all of the old pass rate.
            added = (x for x in checks if x not in then and checks[x].versioning == "complete")
            self.restatement.trusted.update(x for x in added if not checks[x].is_judge)
        if setup.target is not None:
            shared = SharedCode(setup.target, root, earlier.fingerprint, run.fingerprint.graph_hash)
            for name in [*edited, *(self.unchanged if earlier.own_eval else ())]:
                if code := shared.changed_in(checks[name]):
                    self.restatement.sharing_code[name] = code
        self.judgements: list[tuple[str, Verdict]] = []
        """The paid verdicts that the caller has yet to account for."""
        self._judges = set(self._paid)
        self._watches = {
            name: StateWatch(checks[name].function, root)
            for name in edited
            if checks[name].versioning != "complete"
        }
        """Those of the user's own checks that can take a pass away."""

    @property
    def rests_on_own_checks(self) -> bool:
        """Whether the restated results could be wrong if a user's changed check reads state."""
        restated = self.restatement
        return any(
            name in restated.reading_state
            or (restated.marks_down(name) and name not in restated.sharing_code)
            for name in self._watches
        )

    @cached_property
    def rechecked(self) -> set[str]:
        """The cases that today's eval holds to other criteria, so that a gain there may be none."""
        own, ids = self._record.experiment.own_eval, set(self.restatement.new_hashes)
        if any("row" in check.arguments for check in self._checks.values()):
            ids |= self._edited_rows
        return ids.union(own.rechecked if own else ()) & self._roster.positions.keys()

    def kept_checks(self, restated: Tally) -> list[str]:
        """Those that the baseline's own eval had, if a new or edited one fails some outputs."""
        earlier, now = self._record.experiment, self._run.fingerprint.evaluators
        then = (earlier.own_eval and earlier.own_eval.checks) or earlier.fingerprint.evaluators
        kept = [name for name in now if then.get(name) == now[name]]
        return kept if any(FAIL in restated.checks[x] for x in now if x not in kept) else []

    def allow_for_state(self, since: float) -> bool:
        """Keep the passes that a check took if it read what was written after `since`, or may be.

        Returns whether there is such a check.
        """
        for name, watch in self._watches.items():
            if state := watch.state_read(since, is_judge=name in self._judges):
                self.restatement.reading_state[name] = state
        return bool(self.restatement.reading_state)

    def _is_settled(self, name: str) -> bool:
        versioning = self._checks[name].versioning
        if name in self._paid:
            return versioning != "partial"
        # Another release may read an output otherwise, under the same settings.
        return versioning == "complete" and self._is_of_this_release

    async def ask(self, names: Collection[str]) -> str | None:
        """Run these checks on the recorded outputs. Returns why not all were scored, if so."""
        for name in filter(self._watches.__contains__, names):
            with self._watches[name].watching():
                if problem := await self._ask([name]):
                    return problem
        return await self._ask([name for name in names if name not in self._watches])

    async def _ask(self, names: Collection[str]) -> str | None:
        if not names:
            return None
        context, is_paid = self._context, not self._paid.isdisjoint(names)
        if context.allowance.exhausted and not is_paid:
            context = copy(context)
            context.allowance = LocalAllowance(None)
        evaluators = {name: self._checks[name] for name in names}
        setup = replace(self._setup, target=None, evaluators=evaluators)
        sampler = _Rescoring(self, self._trials(evaluators), self._record.tally.planned)
        label = f"{self._run.eval} (scoring the baseline)"
        async with context.scheduler(setup, _NoJournal(), label, outage_ends_run=is_paid) as runs:
            problem = await runs.run(sampler)
        if problem is None and (sampler.errored or any(sampler.take(1))):
            problem = context.allowance.exhausted
        if problem is None and sampler.outages > self._run.rules.max_error_rate * sampler.done:
            problem = sampler.last_outage
        return problem and f"The baseline could not be scored with today's checks. {problem}"

    def _trials(self, checks: Mapping[str, Evaluator]) -> Iterator[_RecordedTrial]:
        record, roster = self._record, self._roster
        only_if_edited = self._settled.intersection(checks)
        reads_rows = any("row" in checks[name].arguments for name in only_if_edited)
        edited = set(self._edited_rows if reads_rows else ())
        if only_if_edited and not self._marks_masking:
            # The judges of Assay 0.1 were shown a model's thinking with its answer.
            edited |= {t.case for t in record.trials() if answer_of(t.output) != t.output}
        usual = [name for name in checks if name not in only_if_edited]
        if not usual and not edited:
            return
        ids = self.restatement.own_versions
        own = {case.id: case for case in record.cases() if case.id in ids} if ids else {}
        for extra in (False, True) if record.tally.extra.statuses else (False,):
            for trial in record.trials(extra=extra):
                position = roster.positions.get(trial.case)
                if position is None or (
                    roster.hashes[position] != trial.case_hash
                    and trial.case not in self.restatement.new_hashes
                    and trial.case not in own
                ):
                    continue
                asked = checks if trial.case in edited else usual
                if trial.checks and asked:
                    result = TargetResult.of_trial(trial, marks_masking=self._marks_masking)
                    if only_if_edited and asked is usual:
                        result.verdicts = dict.fromkeys(only_if_edited, Verdict("skip"))
                    case = own.get(trial.case) or self._read_case(position)
                    pending = _RecordedTrial(
                        case, trial.repeat, position, 0, result, extra, recorded=trial, checks=asked
                    )
                    if self._run.replay is not None and self._run.replay.judges:
                        pending.replies = Replies.of_trial(trial)
                    yield pending

    @cached_property
    def _edited_rows(self) -> set[str]:
        """The cases that differ in any field, since a check may read one that no hash covers."""
        positions = self._roster.positions
        return {
            case.id
            for case in self._record.cases()
            if (at := positions.get(case.id)) is not None
            and case.id not in self.restatement.own_versions
            and case != (today := self._read_case(at))
            and case.row() != to_json(today.row())
        }

    def take_in(self, pending: _RecordedTrial, scored: Trial) -> None:
        assert pending.result is not None
        confirms_pass = self.restatement.confirms_pass
        for name in pending.checks:
            verdict, check = scored.checks[name], self._checks[name]
            # One that reads nothing of the trial can only be describing the world as it is now.
            reads_trial = check.reads_output or check.reads_trace
            faithful = reads_trial and not pending.result.is_altered_for(check)
            faithful = faithful and not pending.case.masked
            is_edited_code = name in self.changed and check.versioning != "complete"
            if faithful and is_edited_code and not confirms_pass(pending.recorded, name, verdict):
                ended = self._record.experiment.finished_at or 0
                faithful = not names_a_newer_file(pending.recorded.output, ended)
            edited = check.runs_case_checks and pending.case.case_hash != pending.recorded.case_hash
            # Where today's answer is no evidence, a recorded fail might now be a pass.
            edited = edited or (not faithful and name in self._reading_changes)
            self.restatement.add(pending.recorded, name, verdict, faithful=faithful, edited=edited)
            if verdict.judged:
                self._judges.add(name)
                self.judgements.append((name, replace(verdict, reason=None, spans=())))


def _source(name: str, check: Evaluator, version: str, recorded: Mapping[str, str]) -> str | None:
    """The recorded check that this one continues. Renaming a check does not change it."""
    if recorded.get(name) != version and check.versioning != "declared":
        for other, its_version in recorded.items():
            if its_version == version:
                return other
    return name if name in recorded else None


def _shows_edit(recorded: str | None, check: Evaluator, is_hashed_alike: bool) -> bool:
    """Whether a check whose version is not the recorded one is known to be new or edited."""
    if recorded is None:
        return True
    return not recorded.startswith("mixed-") and (is_hashed_alike or check.versioning != "partial")


class _Rescoring:
    """The sampler of recorded trials."""

    def __init__(self, scorer: RecordScorer, trials: Iterator[PendingTrial], most: int) -> None:
        self._scorer, self._trials, self._most = scorer, trials, most
        self.done = self.errored = self.outages = 0
        self.last_outage: str | None = None

    def take(self, most: int) -> Iterable[PendingTrial]:
        return islice(self._trials, most)

    def observe(self, pending: PendingTrial, trial: Trial) -> None:
        assert isinstance(pending, _RecordedTrial)
        self._scorer.take_in(pending, trial)
        self.done += 1
        if trial.status == "error":
            failed = [v for v in trial.checks.values() if v.status == "error" and v.judged]
            self.errored += bool(failed)
            if outage := next((v.reason for v in failed if v.infrastructure), None):
                self.outages, self.last_outage = self.outages + 1, outage

    def progress(self) -> Progress:
        return Progress(max(self._most, self.done), self.done, 0, self.errored)


class _NoJournal:
    """The verdicts are worked out again for each comparison, and judges' are in their cache."""

    def append(self, trials: list[Trial]) -> None: ...

    def sync_now_and_then(self) -> None: ...

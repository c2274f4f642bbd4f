"""The way that every run takes: it is opened, its trials are recorded, and it is concluded.

with open_run(context, spec) as run:      # Nothing is visible yet, so it can still be refused.
    run.compare_with(baseline)
    async with run.recording():           # The record appears. However the block ends,
        await run.run_plan()              # the run is concluded and saved.
    return run.result
"""

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, closing, contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from msgspec.structs import replace

from assay.core.cases import Case
from assay.core.experiments import Experiment
from assay.core.importing import programs_left_by_imports
from assay.core.policy import is_git_reference
from assay.core.results import Doubt, EarlyStop
from assay.core.roster import Roster
from assay.core.spans import Usage
from assay.core.store_timeout import StoreTimeout
from assay.core.tally import Tally
from assay.core.trials import Trial, Verdict
from assay.gate import check_cases
from assay.gate.rules import ExtraEvidence
from assay.runner.late_calls import LATE_CALL, LateCalls
from assay.runner.pending import PendingTrial, Retries
from assay.runner.racing import Racing
from assay.runner.sampler import InOrder, ReadCase, Sampler, StoppingEarly, planned_trials
from assay.stores import Publisher
from assay.stores.record import Record
from assay.stores.record_writer import RecordWriter, remove_abandoned_drafts
from assay.tracing.programs import doubts_of_programs
from assay.workflows.baselines.check_inputs import Inputs, InputWatch, merged
from assay.workflows.baselines.search import NO_BASELINE, ChosenBaseline
from assay.workflows.baselines.variables import named_variables
from assay.workflows.catalog.run import Run
from assay.workflows.project.fingerprint import make_fingerprint
from assay.workflows.project.uses import noting_uses
from assay.workflows.runs.called_servers import CalledServers
from assay.workflows.runs.concluding import conclude_run
from assay.workflows.runs.context import RunContext
from assay.workflows.runs.same_tree import edited_in_mid_run, edits_since, save_snapshot
from assay.workflows.runs.spec import RunSpec

if TYPE_CHECKING:
    from assay.gate.race import Race
    from assay.stores.trial_index import TrialIndex
    from assay.workflows.runs.record_scoring import RecordScorer
    from assay.workflows.runs.replaying import FindTrial, Pacing, Source


@contextmanager
def open_run(context: RunContext, spec: RunSpec) -> Iterator["OpenRun"]:
    """Read and validate every case, and take the record. A run never recorded leaves nothing."""
    run = spec.experiment
    folder = spec.resumes or context.catalog.folder(run.eval, run.run_id)
    if remove_abandoned_drafts(folder.parent):
        from assay.workflows.workers.worktree import remove_abandoned

        remove_abandoned()
    with closing(RecordWriter(folder, new=spec.resumes is None)) as writer:
        with suppress(OSError), (context.project.state_dir / ".gitignore").open("x") as ignore:
            ignore.write("*\n")
        roster = Roster(run.cluster, run.rules.must_pass_tag, run.measures)
        in_memory = list(spec.cases) if spec.cases_are_objects else None
        cases = roster.enrol(spec.cases if in_memory is None else in_memory)
        if spec.resumes is None:
            writer.write_cases(cases, any_objects=spec.cases_are_objects)
            roster.require_cluster_field()
            is_whole = run.origin == "run" and not any(run.selection.values())
            caveats = check_cases(run.rules, roster, spec.versions, is_whole)
            run = replace(run, caveats=(*run.caveats, *caveats))
        else:
            writer.recall_cases(cases)
        fingerprint = make_fingerprint(spec.system, spec.tree, roster, spec.versions)
        if spec.tree.dirty is False or is_git_reference(run.rules.baseline):
            fingerprint = replace(fingerprint, variables=named_variables())
        run = replace(run, fingerprint=fingerprint)
        retries: Retries = {}
        if spec.resumes is None:
            tally = Tally(roster, run.repeats, spec.versions)
        else:
            from assay.workflows.runs.resuming import reopen

            # The record is read now, when no one else can write it.
            edits = None
            if run.origin == "run":
                edits = edits_since(folder, context.project, spec.tree, spec.dataset_file)
            run, tally, retries = reopen(Record(folder), run, edits)
            in_memory = in_memory and [
                in_memory[roster.positions[case]] for case in tally.roster.ids
            ]
            for judge, usage in run.baseline_judging.items():
                tally.spending.add_judgement(judge, Verdict("pass", usage=usage))
            context.allowance.charge(run.run_id, tally.spending.cost.priced_usd)
        if run.origin == "run":  # No other kind is resumed on the project's code.
            save_snapshot(writer.folder, context.project, spec.tree)
        yield OpenRun(context, spec, run, tally, writer, in_memory, retries)


@dataclass(eq=False)
class OpenRun:
    """A run whose record this process may write.

    `read_case` and `input_watch` work while it is being recorded. `result` is there afterwards.
    """

    context: RunContext
    spec: RunSpec
    experiment: Experiment
    tally: Tally
    _writer: RecordWriter
    _in_memory: list[Case] | None
    _retries: Retries

    def __post_init__(self) -> None:
        self.chosen = NO_BASELINE
        self.cut_short: str | None = None
        """Why the run ended before its time, if it did."""
        self.warnings: list[str] = []
        self.extra: ExtraEvidence | None = None
        self.race: Race | None = None
        """That of a variant and its siblings, if beaten ones are to be dropped."""
        self.rests_on_own_checks = False
        """Whether a changed check of the user's has, or may have, marked the baseline down."""
        self._baseline_notes: list[str] = []
        self.doubts = list(self.experiment.trial_doubts)
        """Why the trials may flatter the system."""
        self._early_stop: EarlyStop | None = None
        self._replayed: TrialIndex | None = None
        self._pacing: Pacing | None = None
        self._servers = CalledServers(self.context.project, self.tally.spending)
        self._store_timeout = StoreTimeout(self.spec.scores_timeout)

    def cases(self) -> Iterator[Case]:
        """The cases as they were when the run began, so that editing the dataset is safe."""
        return map(self._writer.unmasked, self._in_memory or self.journal().cases())

    def journal(self) -> Record:
        """Its record as it stands."""
        return Record(self._writer.folder)

    def compare_with(self, chosen: ChosenBaseline) -> None:
        self.chosen = chosen
        self.warnings[:] = [said for said in self.warnings if said not in self._baseline_notes]
        if chosen.record is not None:
            held = {metric: best.experiment.run_id for metric, best in chosen.held_gains.items()}
            baseline = chosen.record.experiment.run_id
            self.experiment = replace(self.experiment, baseline=baseline, held_gains=held)

    def doubt_baseline(self, reasons: Iterable[Doubt]) -> None:
        """The baseline can still show a drop, but no longer rule one out."""
        if (baseline := self.chosen.baseline) is not None:
            doubts = tuple(dict.fromkeys((*baseline.doubts, *reasons)))
            self.chosen = replace(self.chosen, baseline=replace(baseline, doubts=doubts))

    def doubt_comparison(self, reasons: Iterable[Doubt]) -> None:
        """For what this run's own trials did, as seen against the baseline."""
        self.doubts += (reasons := list(reasons))
        self.doubt_baseline(reasons)

    def leave_race(self) -> None:
        """Its siblings no longer wait for the trials that it has not run."""
        if self.race and self.experiment.variant and self.tally.completed < self.tally.planned:
            self.race.withdraw(self.experiment.variant.name)

    def note_baseline_usage(self, used: Usage) -> None:
        total = self.experiment.baseline_usage + used
        self.experiment = replace(self.experiment, baseline_usage=total)

    def replay_from(self, source: "Source") -> None:
        """Offer each planned trial the replies that the same trial of an earlier run got."""
        from assay.workflows.runs.replaying import Pacing

        run = replace(self.experiment, replay=source.replay or self.experiment.replay)
        self.experiment, self._replayed = run, source.trials
        self._pacing = Pacing(source.trials.record, run.rules) if source.trials else None
        self.warnings += source.warnings

    @asynccontextmanager
    async def recording(self) -> AsyncIterator[None]:
        """Make the record visible, and conclude the run when the block ends, even by Ctrl-C."""
        self._writer.open(self.experiment)
        store = self.context.catalog.store
        publisher = None if store is None else Publisher(self._writer.folder, store)
        if publisher is not None:
            publisher.start()
        try:
            async with AsyncExitStack() as stack:
                if self.experiment.origin == "run":
                    place = self._writer.folder, self.context.project, self.spec.tree
                    started = self.spec.experiment.started_at
                    stack.enter_context(noting_uses(*place, started, self._servers.notes))
                if self.spec.setup is not None:
                    self.input_watch = watch = InputWatch(self.context.project.root)
                    stack.enter_context(watch.watching(self.spec.setup.evaluators))
                    stack.callback(lambda: self.note_check_inputs(watch.inputs()))
                await self._open_scheduler(stack)
                if self.experiment.origin != "service":
                    stack.callback(self._servers.look_ahead().cancel)
                yield
        except BaseException:
            self.cut_short = "The run was interrupted."
            raise
        finally:
            await self._conclude(publisher)

    def note_check_inputs(self, inputs: Inputs) -> None:
        known = self.experiment.fingerprint
        known = replace(known, check_inputs=merged(known.check_inputs, inputs))
        self.experiment = replace(self.experiment, fingerprint=known)

    async def run_plan(self) -> None:
        """Run the planned trials, and score the baseline with the same checks.

        A check that changed meets the baseline before this run can alter any state that it
        reads. The others meet it afterwards, so that their side effects cannot reach this run.
        """
        if self.chosen.record is None or self.chosen.baseline is None:
            await self._run_trials()
            return
        scorer = self._scorer_of(self.chosen.record)
        first, last = scorer.changed, scorer.unchanged
        if self.experiment.rules.stop_early:  # The decision to stop needs the whole baseline.
            first, last = first + last, []
        await self._restate_baseline(scorer, first)
        # The decision to stop cannot wait to see which files this run writes.
        ended = self.chosen.record.experiment.finished_at or 0
        if self.experiment.rules.stop_early and scorer.allow_for_state(ended):
            await self._restate_baseline(scorer, [])
        if self.cut_short is None:
            await self._run_trials()
        if self.cut_short is None and (scorer.allow_for_state(self.experiment.started_at) or last):
            await self._restate_baseline(scorer, last)
        if self.cut_short is None:
            self._baseline_notes = list(scorer.restatement.notes())
            self.warnings += self._baseline_notes
            self.rests_on_own_checks = scorer.rests_on_own_checks
            await self._restate_held_gains()

    async def _restate_held_gains(self) -> None:
        assert self.chosen.baseline is not None
        held, versions = dict(self.chosen.baseline.held_gains), dict(self.spec.versions)
        tally_of: dict[str, Tally] = {}
        for metric, record in self.chosen.held_gains.items():
            if (run_id := held[metric].run_id) not in tally_of:
                tally_of[run_id] = await self.tally_of(record)
            held[metric] = replace(held[metric], tally=tally_of[run_id], versions=versions)
        self.chosen = replace(self.chosen, baseline=replace(self.chosen.baseline, held_gains=held))

    async def tally_of(self, record: Record) -> Tally:
        """Any record's tally under this run's checks, extra trials included.

        It works while the run is being recorded. If not all could be scored, the run is cut short.
        """
        scorer = self._scorer_of(record)
        tally = await self._score(scorer, scorer.changed + scorer.unchanged)
        if scorer.allow_for_state(self.experiment.started_at):
            tally = scorer.restatement.tally()
        self.warnings += scorer.restatement.notes()
        return tally

    def _scorer_of(self, record: Record) -> "RecordScorer":
        from assay.workflows.runs.record_scoring import RecordScorer

        assert self.spec.setup is not None
        return RecordScorer(
            record,
            self.context,
            self.spec.setup,
            self.experiment,
            self.tally.roster,
            self.read_case,
        )

    async def _restate_baseline(self, scorer: "RecordScorer", checks: list[str]) -> None:
        assert self.chosen.baseline is not None
        tally, versions = await self._score(scorer, checks), dict(self.spec.versions)
        kept = scorer.kept_checks(tally)
        baseline = replace(self.chosen.baseline, tally=tally, versions=versions)
        baseline = replace(baseline, kept_checks=kept, rechecked=scorer.rechecked)
        self.chosen = replace(self.chosen, baseline=baseline)

    async def _score(self, scorer: "RecordScorer", checks: list[str]) -> Tally:
        try:
            self.cut_short = await scorer.ask(checks) or self.cut_short
        finally:
            used = dict(self.experiment.baseline_judging)
            while scorer.judgements:
                judge, verdict = scorer.judgements.pop()
                self.tally.spending.add_judgement(judge, verdict)
                used[judge] = used.get(judge, Usage()) + (verdict.usage or Usage())
            self.experiment = replace(self.experiment, baseline_judging=used)
        return scorer.restatement.tally()

    async def _run_trials(self) -> None:
        """Those of the plan that have no result yet, or enough of them to settle the run."""
        tally, baseline = self.tally, self.chosen.baseline
        run, read, retries = self.experiment, self.read_case, self._retries
        counts_calls = run.rules.holds_cost or bool(
            self.spec.setup and self.spec.setup.counts_calls
        )
        late = LateCalls(counts_calls)
        sampler: Racing | StoppingEarly | None = None
        if self.race is not None:
            sampler = Racing(self.race, tally, run, baseline, read, retries)
        elif run.rules.stop_early and baseline is not None and not self._must_run_in_full():
            sampler = StoppingEarly(tally, run, baseline, read, retries)
        if sampler is None:
            await self.run(InOrder(tally, planned_trials(tally, read, retries)))
        else:
            self.cut_short = await self._scheduler.run(self._replaying(sampler))
            self._early_stop = sampler.early_stop
            if self._early_stop is None:
                self._note_shortfall(sampler)
        # A gate on cost has its own finding where calls were missed.
        if counts_calls and not (self.cut_short or (run.rules.holds_cost and tally.missed_calls)):
            if tally.had_stray_calls or await late.may_be_made():
                self.doubts.append(LATE_CALL)
            self.doubts += doubts_of_programs(programs_left_by_imports)

    def _must_run_in_full(self) -> bool:
        from assay.workflows.baselines.latest import is_latest_behind

        if is_behind := is_latest_behind(self.context.catalog, self.experiment, self.chosen.record):
            self.warnings.append("It did not stop early, so that `latest` can take in what is new.")
        return is_behind

    async def run(self, sampler: Sampler, counterpart: "FindTrial | None" = None) -> None:
        """Run all the trials that a sampler chooses. Extra ones may replay a `counterpart`."""
        self.cut_short = await self._scheduler.run(self._replaying(sampler, counterpart))
        self._note_shortfall(sampler)

    def _replaying(self, sampler: Sampler, counterpart: "FindTrial | None" = None) -> Sampler:
        replay, source = self.experiment.replay, self._replayed
        if replay is None or source is None or self._pacing is None:
            return sampler

        from assay.workflows.runs.replaying import Replaying

        def planned(pending: PendingTrial) -> Trial | None:
            return None if pending.extra else source.planned(pending.case.id, pending.repeat)

        return Replaying(sampler, counterpart or planned, replay, self._pacing)

    def add(self, trial: Trial) -> None:
        """Record a trial that ran elsewhere."""
        if self._pacing:
            self._pacing.observe(trial)
        self._writer.append([trial])
        self.tally.add(self.tally.roster.positions[trial.case], trial)

    async def _open_scheduler(self, stack: AsyncExitStack) -> None:
        context, setup, run = self.context, self.spec.setup, self.experiment
        if setup is None:
            return
        if self._in_memory is None:
            read = stack.enter_context(self.journal().case_reader())
            self.read_case: ReadCase = self._writer.unmasking(read)
        else:
            self.read_case = self._in_memory.__getitem__
        self._scheduler = context.scheduler(
            setup,
            self._writer,
            run.eval + " (baseline)" * (run.origin == "run-baseline"),
            self._store_timeout,
            executor=self.spec.executor,
            outage_ends_run=run.rules.max_error_rate < 1,
        )
        stack.callback(lambda: self.warnings.extend(self._scheduler.warnings))
        await stack.enter_async_context(self._scheduler)

    def _note_shortfall(self, sampler: Sampler) -> None:
        """Say why trials are missing. A budget that lasted to the last one cut nothing short."""
        progress = sampler.progress()
        if progress.done < progress.planned or progress.errored:
            self.cut_short = self.cut_short or self.context.allowance.exhausted
        if progress.done < progress.planned:
            self.cut_short = self.cut_short or "Not every trial was run."

    def _note_edits(self) -> None:
        """Trials that met two versions of a file are of neither, and no baseline for a commit."""
        if name := edited_in_mid_run(self._writer.folder, self.spec.tree):
            said = f"{name} changed while this run was reading it. Start a new run."
            self.doubts.append(Doubt(said))
            mixed = replace(self.experiment.fingerprint, version_dirty=True, uncommitted=None)
            self.experiment = replace(self.experiment, fingerprint=mixed)

    async def _conclude(self, publisher: Publisher | None) -> None:
        problem = None
        try:
            self._note_edits()
            doubts = tuple(dict.fromkeys(self.doubts))
            told = self.chosen.baseline.doubts if self.chosen.baseline else ()
            doubts_of_pace = self._pacing.doubts() if self._pacing else ()
            run = conclude_run(
                replace(self.experiment, trial_doubts=doubts),
                self.tally,
                self.context.catalog.store,
                chosen=self.chosen,
                cut_short=self.cut_short,
                early_stop=self._early_stop,
                extra=self.extra,
                can_repeat=bool(
                    self.spec.setup and (target := self.spec.setup.target) and target.can_repeat
                ),
                evaluators=self.spec.setup.evaluators if self.spec.setup else None,
                aggregates=self.spec.aggregates,
                warnings=self.warnings,
                doubts=[*(x for x in doubts if x not in told), *doubts_of_pace],
                store_timeout=self._store_timeout,
            )
            if run.replay is not None and self._replayed is not None:
                from assay.workflows.runs.request_changes import with_changes

                run = replace(run, replay=with_changes(run.replay, self.journal(), self._replayed))
            if run.origin != "service":
                run = replace(run, outside_servers=self._servers.outside())
            self._writer.save(run)
        finally:
            if publisher is not None:
                problem = await asyncio.to_thread(publisher.finish, self._store_timeout.left())
        if problem:
            import logging

            logging.getLogger("assay").warning(problem)
            # Not saved: the store's state is no fact about the run, and `publish` will change it.
            run = replace(run, warnings=(*run.warnings, problem))
        self.result: Run = Run(self.journal(), self.chosen.record, run)

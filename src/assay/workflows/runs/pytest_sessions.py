"""Makes one run of trials that a test session ran, each with checks of its own."""

import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from tempfile import TemporaryFile

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from assay.core.cases import Case
from assay.core.errors import AssayError, BaselineError, UsageError
from assay.core.experiments import Experiment, Fingerprint
from assay.core.file_activity import Use
from assay.core.jsonform import digest
from assay.core.measures import UNIT_SCALE, AggregateFunction, CheckMeasures, Measures
from assay.core.policy import Gate, is_git_reference
from assay.core.roster import Roster
from assay.core.trials import Trial, skip
from assay.gate import check_cases, check_rules
from assay.stores.record import Record
from assay.stores.record_writer import new_run_id
from assay.workflows.baselines.check_inputs import Inputs, merged, why_inputs_differ
from assay.workflows.baselines.drift import why_drifted, why_stricter_then
from assay.workflows.baselines.latest import find_latest
from assay.workflows.baselines.moved_tests import possibly_renamed, with_moved_cases
from assay.workflows.baselines.search import NO_BASELINE, BaselineSearch, ChosenBaseline
from assay.workflows.baselines.session_search import MIXED, SearchedPaths, SessionSearch
from assay.workflows.catalog.run import Run
from assay.workflows.catalog.run_catalog import RunCatalog
from assay.workflows.project.fingerprint import System
from assay.workflows.project.tree import merge_base, tree_state
from assay.workflows.project.uses import save_uses
from assay.workflows.runs.context import RunContext
from assay.workflows.runs.lifecycle import OpenRun, open_run
from assay.workflows.runs.replaying import Source, choose_source
from assay.workflows.runs.spec import RunSpec

_IF_TESTS_CHANGED = (
    "To land an edit to the tests, change nothing else, and run that change with --assay-threshold "
    "in place of --assay-baseline."
)
_NOTHING_DECLARED = CheckMeasures()
_ABSENT = skip("This case's test does not have this check.")


class ReportedTrial(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One test's trial. Its case's hash covers the test, and the checks given with the target."""

    case: Case
    trial: Trial
    subject: str
    """The same for all tests that run one case of a dataset."""
    system: System
    versions: dict[str, str]
    measures: dict[str, CheckMeasures] = {}
    late_checks: dict[str, str] = {}
    """The versions of checks added after the target ran, which the hash does not cover."""
    former_hashes: tuple[str, ...] = ()
    """Those that the case had if its last checks, or any one, have only just been added."""
    may_drift: tuple[str, ...] = ()
    check_inputs: Inputs = {}
    judge_models: dict[str, list[str]] = {}
    warnings: tuple[str, ...] = ()
    uses: list[tuple[Use, str]] = []
    """The files and servers that its process has used since it last reported."""


_decode = msgspec.json.Decoder(ReportedTrial).decode


class SessionRun:
    """Gathers trials in a temporary file, since the run's checks are known only at the end."""

    def __init__(
        self,
        catalog: RunCatalog,
        name: str,
        rules: Gate,
        repeats: int,
        searched: SearchedPaths,
        measures: Measures,
    ) -> None:
        """Refuses what can be refused before any test runs, such as a missing baseline."""
        root, reference = catalog.project.root, rules.baseline or ""
        self._catalog = catalog
        self._tree = tree = tree_state(root)
        self._commit = merge_base(root, reference) if is_git_reference(reference) else None
        self._run = Experiment(
            run_id=new_run_id(),
            eval=name,
            origin="pytest",
            started_at=time.time(),
            selection=msgspec.to_builtins(searched),
            repeats=repeats,
            rules=rules,
            measures=measures,
            fingerprint=Fingerprint(code_version=tree.commit, version_dirty=tree.dirty),
        )
        self._likely_baseline, self._source = NO_BASELINE, Source()
        if rules.baseline not in (None, "latest"):
            search = _AnyRunSearch(catalog, self._run, Roster(), None)
            self._likely_baseline = search.find(self._commit)
        self._spool = TemporaryFile()  # noqa: SIM115
        self._offsets: dict[str, int] = {}
        self._subjects: dict[str, str] = {}
        self._former_hashes: dict[str, tuple[str, ...]] = {}
        self._versions: defaultdict[str, set[str]] = defaultdict(set)
        self._measures: defaultdict[str, dict[CheckMeasures, None]] = defaultdict(dict)
        self._late_checks: defaultdict[str, dict[str, str]] = defaultdict(dict)
        """For each check that tests added, its version in each case."""
        self._may_drift: set[str] = set()
        self._check_inputs: Inputs = {}
        self._uses: list[tuple[Use, str]] = []
        self._systems: set[System] = set()
        self._models_seen: set[str] = set()
        self.seen: set[tuple[str, int]] = set()
        self.problem: AssayError | None = None
        """Why the gate or its baseline is of no use. The run is still saved, as an error."""

    def close(self) -> None:
        self._spool.close()

    def replay(self, wanted: str | bool, *, judges: bool) -> Source:
        """Choose the run to replay. That must be before the tests show which baseline fits."""
        chosen = self._likely_baseline
        if wanted is True and self._run.rules.baseline == "latest":
            chosen = ChosenBaseline(find_latest(self._catalog, self._run))
        self._source = choose_source(self._catalog, self._run, chosen, wanted, judges=judges)
        return self._source

    def add(self, line: bytes) -> None:
        """Take a `ReportedTrial` as JSON. A test that is run again keeps its first result."""
        found = _decode(line)
        self._uses += found.uses
        key = (found.case.id, found.trial.repeat)
        if key in self.seen:
            return
        self.seen.add(key)
        self._offsets.setdefault(found.case.id, self._spool.tell())
        self._spool.write(line + b"\n")
        self._subjects[found.case.id] = found.subject
        self._former_hashes[found.case.id] = found.former_hashes
        self._systems.add(found.system)
        self._models_seen.update(span.model for span in found.trial.spans if span.model)
        for name, version in found.late_checks.items():
            self._late_checks[name][found.case.id] = version
        self._may_drift.update(found.may_drift)
        self._check_inputs = merged(self._check_inputs, found.check_inputs)
        for name, version in found.versions.items():
            self._versions[name].add(version)
            self._measures[name][found.measures.get(name, _NOTHING_DECLARED)] = None

    async def finish(
        self,
        planned: Sequence[str],
        chosen: list[str],
        cut_short: str | None,
        aggregates: Mapping[str, AggregateFunction],
    ) -> Run:
        """Record and gate the run. A planned case that has no trial leaves it incomplete.

        `chosen` says how the tests narrowed their datasets, which counts in the run's selection.
        """
        catalog, run = self._catalog, self._run
        if chosen:
            run = replace(run, selection=run.selection | {"cases": sorted(chosen)})
        try:
            run = self._measured(run, aggregates)
            self._require_gateable(run, planned, is_whole=not (cut_short or chosen))
        except UsageError as error:
            # The trials are paid for, so they are saved without what cannot be served.
            run = replace(run, rules=Gate(), measures=self._bare_measures())
            if cut_short is None:
                self.problem, cut_short = error, f"The gate cannot be applied. {error}"
        spec = RunSpec(
            experiment=run,
            cases=self._cases(planned),
            system=self._system(),
            tree=self._tree,
            aggregates=aggregates,
            versions={name: _one_version(found) for name, found in sorted(self._versions.items())},
        )
        async with RunContext(catalog) as context:
            with open_run(context, spec) as opened:
                opened.note_check_inputs(self._check_inputs)
                opened.cut_short = cut_short or self._choose_baseline(opened)
                opened.replay_from(self._source)
                async with opened.recording():
                    self._add_trials(opened)
                    folder, top = catalog.folder(run.eval, run.run_id), self._tree.top
                    save_uses(folder, top or catalog.project.root, self._uses, run.started_at)
                    if opened.chosen.record is not None:
                        _examine_comparison(opened, opened.chosen.record)
        return opened.result

    def _measured(self, run: Experiment, aggregates: Mapping[str, AggregateFunction]) -> Experiment:
        """The run, with what its tests' checks declared."""
        checks = {name: _one_declaration(name, found) for name, found in self._measures.items()}
        caveats = []
        for name, check in checks.items():
            if any(f"{name}.{part}" not in aggregates for part in check.aggregates):
                checks[name] = replace(check, aggregates=())
                caveats.append(
                    f"The aggregates of {name!r} are left out, since their functions are in "
                    "xdist's workers. Run the tests without -n to have them."
                )
        declared = {name: check for name, check in checks.items() if check != _NOTHING_DECLARED}
        return replace(run, measures=replace(run.measures, checks=declared), caveats=tuple(caveats))

    def _require_gateable(self, run: Experiment, planned: Sequence[str], is_whole: bool) -> None:
        check_rules(run.rules, self._versions, run.measures)
        roster = Roster(measures=run.measures)
        for case in self._cases(planned):
            roster.add(case)
        check_cases(run.rules, roster, self._versions, is_whole)

    def _bare_measures(self) -> Measures:
        """Only each check's scale, widened to hold the scores of all tests."""
        checks = {}
        for name, found in self._measures.items():
            if any(check.scale for check in found):
                ends = [end for check in found for end in check.scale or UNIT_SCALE]
                checks[name] = CheckMeasures(scale=(min(ends), max(ends)))
        return Measures(checks=checks, timing=self._run.measures.timing)

    def _choose_baseline(self, run: OpenRun) -> str | None:
        """Returns why the baseline is of no use, if it is."""
        search = SessionSearch(
            self._catalog, run.experiment, run.tally.roster, self._late_checks, self._former_hashes
        )

        def paired(baseline: Record) -> Iterator[Trial]:
            earlier = search.before_new_checks(baseline)
            return (replace(x, case_hash=earlier.get(x.case, x.case_hash)) for x in self._trials())

        try:
            chosen = search.find(self._commit)
            drift = chosen.record and (
                why_drifted(chosen.record, paired(chosen.record), self._may_drift)
                or why_stricter_then(
                    chosen.record, paired(chosen.record), run.experiment.fingerprint
                )
                or why_inputs_differ(chosen.record.experiment, self._check_inputs)
            )
            if drift:
                search.objection = drift
                raise BaselineError(drift)
            if self._commit and chosen.record and chosen.baseline:
                cases, root = self._cases([]), self._catalog.project.root
                searched = msgspec.convert(self._run.selection, SearchedPaths)
                moved = with_moved_cases(
                    chosen.baseline,
                    chosen.record,
                    run.experiment,
                    cases,
                    self._trials(),
                    root,
                    searched.covers,
                )
                chosen = replace(chosen, baseline=moved)
            if chosen.record and chosen.baseline:
                unnamed = possibly_renamed(chosen.record.cases(), self._cases([]))
                chosen = replace(chosen, baseline=replace(chosen.baseline, unnamed=unnamed))
            run.compare_with(chosen)
        except BaselineError as error:
            is_latest = self._run.rules.baseline == "latest"
            objection = search.objection and f"{search.objection} {_IF_TESTS_CHANGED}"
            self.problem = error if is_latest else BaselineError(objection or str(error))
            return f"The baseline cannot be used. {self.problem}"
        return None

    def _trials(self) -> Iterator[Trial]:
        self._spool.seek(0)
        yield from (found.trial for found in map(_decode, self._spool))

    def _cases(self, planned: Sequence[str]) -> Iterator[Case]:
        """Tests of one dataset case tend to fail together, so they make a cluster."""
        tests = Counter(self._subjects.values())
        for id in dict.fromkeys([*planned, *self._offsets]):
            if id not in self._offsets:
                yield Case(id, None, "", note="This test did not get as far as a result.")
                continue
            self._spool.seek(self._offsets[id])
            found = _decode(self._spool.readline())
            shared = found.case.cluster is None and tests[found.subject] > 1
            yield replace(found.case, cluster=found.subject) if shared else found.case

    def _system(self) -> System:
        systems = self._systems
        return System(
            digest(sorted({system.graph_hash for system in systems})),
            digest(sorted({system.config_hash for system in systems})),
            tuple(sorted(self._models_seen.union(*(system.model_names for system in systems)))),
            tuple(sorted({url for system in systems for url in system.endpoints or ()})),
        )

    def _add_trials(self, run: OpenRun) -> None:
        self._spool.seek(0)
        for found in map(_decode, self._spool):
            trial = found.trial
            if trial.checks:
                checks = {name: trial.checks.get(name, _ABSENT) for name in run.tally.checks}
                trial = replace(trial, checks=checks)
            run.add(trial)
            for name, models in found.judge_models.items():
                run.tally.spending.judge_models.setdefault(name, set()).update(models)
            run.warnings += found.warnings


def _examine_comparison(run: OpenRun, stored: Record) -> None:
    from assay.workflows.runs.footprint import Footprint
    from assay.workflows.runs.leftovers import doubts_of_leftovers
    from assay.workflows.runs.scrutiny import note_unchecked_losses
    from assay.workflows.runs.stored_setup import note_other_setup

    run.doubt_baseline(doubts_of_leftovers(seen := Footprint(run, stored)))
    note_other_setup(seen)
    note_unchecked_losses(run)


def _one_declaration(name: str, found: Collection[CheckMeasures]) -> CheckMeasures:
    """What the checks that tests gave one name have in common, and all their named scores."""
    if len({(check.scale or UNIT_SCALE, check.classifies, check.field) for check in found}) > 1:
        raise UsageError(
            f"Tests give the name {name!r} to checks with different scales or classes, so it has "
            "no one mean. Give each a name of its own."
        )
    return replace(
        max(found, key=lambda check: check.scale is not None),
        named_scores=tuple(dict.fromkeys(part for check in found for part in check.named_scores)),
        aggregates=tuple(dict.fromkeys(part for check in found for part in check.aggregates)),
    )


def _one_version(versions: set[str]) -> str:
    """Tests may give one name to checks with different settings."""
    return min(versions) if len(versions) == 1 else MIXED + digest(sorted(versions))


class _AnyRunSearch(BaselineSearch):
    """Before the tests have run, all that can be known is whether there is a run."""

    def _comparable(self, record: Record) -> ChosenBaseline:
        return ChosenBaseline(record)

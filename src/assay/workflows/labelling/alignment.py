"""Checks a project's judge against people: gathers their labels, and records the result."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from assay.config import Project, current_project, use_project
from assay.core.arguments import option
from assay.core.errors import ConfigError, UsageError, did_you_mean
from assay.core.experiments import Experiment
from assay.core.jsonform import as_text, digest
from assay.core.redaction import register_environment_secrets
from assay.core.scores import Alignment, Score
from assay.evaluators.adapt import adapt, name_evaluators
from assay.stores import ScoreStore, publish_record
from assay.stores.record import Record
from assay.workflows.catalog.run import Run, TrialKey
from assay.workflows.catalog.run_catalog import (
    RunCatalog,
    RunReference,
    find_record,
    score_store,
    scores_of,
)
from assay.workflows.labelling.agreement import AlignmentResult, LabelStore, measure_alignment
from assay.workflows.labelling.label_files import read_labels, write_sample
from assay.workflows.labelling.labels import (
    Review,
    Sample,
    labelled_sample,
    labels_by_run,
    labels_on,
    new_label,
    review_of,
    source_id,
)
from assay.workflows.monitors.definition import MonitorDefinition, load_monitors
from assay.workflows.project.definition import EvalDefinition, require_count
from assay.workflows.project.discovery import load_evals

Labels = Mapping[str | TrialKey, bool | str] | str | Path
_JudgeUser = EvalDefinition | MonitorDefinition


def align(judge: Any, run: RunReference | None = None, *, store: Any = None) -> AlignmentResult:
    """Measure a judge, given as itself or by name, against every label on outputs that it judged.

    A name means the version in `run`, else in the project's evals and monitors, else in the newest
    run.
    """
    with open_judge(judge, run, store) as subject:
        return subject.measure()


def record_alignment(result: AlignmentResult, store: Any = None) -> Alignment:
    """Keep a result beside its labels, so that reports of that version of the judge show it."""
    record = result.as_record()
    if record is None:
        raise UsageError(
            f"No label is paired with a verdict of {result.judge!r}, so there is nothing to record."
        )
    with score_store(store or result.measured_in.setting) as opened:
        opened.put_alignment(record)
    return record


def add_labels(
    judge: Any,
    labels: Labels,
    run: RunReference | None = None,
    *,
    author: str | None = None,
    store: Any = None,
    encoding: str | None = None,
) -> int:
    """Store people's labels, all or none, and return how many.

    `labels` is a file's path, or maps a case's id or `(id, repeat)` to whether it should pass.
    """
    with open_judge(judge, run, store) as subject:
        return subject.add_labels(labels, author, encoding)


@contextmanager
def open_judge(judge: Any, run: RunReference | None, store: Any) -> Iterator["ProjectJudge"]:
    """The store is by default that of the run's eval, or of the evals that use the judge."""
    register_environment_secrets()
    with use_project(current_project()) as project:
        evaluator = None if isinstance(judge, str) else adapt(judge)
        name = evaluator.name if evaluator else judge.removeprefix("judge:")
        record = None if run is None else find_record(project, run, store)
        versions = set()
        if record is None:
            users = _evals_with(project, name)
            versions = {version for _, version in users}
            store = store or next((eval.scores for eval, _ in users if eval.scores), None)
        else:
            store = store or scores_of(record.experiment.eval, run)
        with RunCatalog(project, store) as catalog:
            yield ProjectJudge(
                name, {evaluator.version} if evaluator else versions, record, catalog
            )


def _evals_with(project: Project, judge: str) -> list[tuple[_JudgeUser, str]]:
    """The evals and monitors that have a check of this name, each with its version."""
    if project.settings.evals == "evals" and not any(project.root.glob("evals*")):
        return []
    found = []
    users: list[_JudgeUser] = [*load_evals(project).values(), *load_monitors(project).values()]
    for eval in users:
        with suppress(ConfigError):  # Another eval's checks may need what this machine lacks.
            if check := name_evaluators(eval.evaluators).get(judge):
                found.append((eval, check.version))
    return found


class ProjectJudge:
    """One judge of a project, with the store that has its verdicts and people's labels."""

    def __init__(
        self, name: str, versions: set[str], record: Record | None, catalog: RunCatalog
    ) -> None:
        assert catalog.store is not None
        self.name = name
        self.store: ScoreStore = catalog.store
        self._versions = versions
        self._catalog = catalog
        self._chosen = None if record is None else self._stored(record)

    @cached_property
    def version(self) -> str:
        if len(self._versions) > 1:
            raise UsageError(
                f"The project has {len(self._versions)} different judges named {self.name!r}. "
                f"Name a run of the one that you mean, with {option('run')}."
            )
        if self._versions:
            return next(iter(self._versions))
        return (self._chosen or self._runs[0]).fingerprint.evaluators[self.name]

    def measure(self) -> AlignmentResult:
        result = measure_alignment(self.store, self.name, self.version)
        return replace(result, measured_in=LabelStore(self._catalog.scores))

    def sample(self) -> tuple[Experiment, Sample] | None:
        """The random sample of the chosen run, or else of this version's newest labelled run."""
        labels = labels_by_run(self.store, self.name)
        for run in [self._chosen] if self._chosen else self._runs if labels else []:
            if source_id(run) in labels and run.fingerprint.evaluators[self.name] == self.version:
                stored = Run.in_store(run, self.store)
                return run, labelled_sample(stored, self.name, labels[source_id(run)])
        return None

    def export(self, path: Path, size: int) -> tuple[Experiment, int]:
        """Write the next unlabelled trials of the chosen run, or else of the newest."""
        require_count("The sample's size", size)
        run = self._chosen or self._stored(self._catalog.record_of(self._runs[0]))
        stored, labelled = Run.in_store(run, self.store), labels_on(run, self.store, self.name)
        order = review_of(stored, self.name).statuses
        trials = [trial for trial in order if trial not in labelled][:size]
        if not trials:
            raise UsageError(f"Run {run.run_id} has no trial left to label for {self.name!r}.")
        write_sample(path, stored.stored_items(trials).values())
        return run, len(trials)

    def add_labels(
        self, labels: Labels, author: str | None = None, encoding: str | None = None
    ) -> int:
        if isinstance(labels, str | Path):
            scores = read_labels(Path(labels), self.name, cache(self._find_run), author, encoding)
        elif hasattr(labels, "items"):  # A pandas Series is no Mapping.
            scores = self._from_mapping(labels, author)
        else:
            raise UsageError(
                f"Labels are a file's path, or a dict by case id, not a {type(labels).__name__}."
            )
        self.store.put_scores(scores)
        return len(scores)

    def _from_mapping(self, labels: Mapping[Any, Any], author: str | None) -> list[Score]:
        run, review = self._find_run(None)
        scores = []
        for key, value in labels.items():
            case, repeat = key if isinstance(key, tuple) and len(key) == 2 else (key, None)
            trial = review.trial(run, str(case), repeat)
            passed = review.meaning(as_text(value))
            scores.append(new_label(run, self.name, trial, passed, author=author))
        return scores

    def _find_run(self, run_id: str | None) -> tuple[Experiment, Review]:
        run = self._chosen
        if run_id is not None and not (run and run_id in (run.run_id, run.rescored_from)):
            # The judge may have seen that run's outputs only in a rescore.
            rescore = next((r for r in self._runs if r.rescored_from == run_id), None)
            run = self._stored(self._catalog.record(rescore.run_id if rescore else run_id))
        elif run is None:
            if not self._outputs_are_alike():
                raise UsageError(
                    f"Several runs have outputs that {self.name!r} judged. Say which one was "
                    f"labelled, with {option('run')}; the newest is {self._runs[0].run_id}."
                )
            run = self._stored(self._catalog.record_of(self._runs[0]))
        return run, review_of(Run.in_store(run, self.store), self.name)

    def _outputs_are_alike(self) -> bool:
        """Whether a case's id names the same output, whichever run was labelled."""

        def outputs(run: Experiment) -> dict[TrialKey, str]:
            trials = self._catalog.record_of(run).trials()
            return {(t.case, t.repeat): digest([t.case_hash, t.whole_output]) for t in trials}

        first, *others = {source_id(run): run for run in self._runs}.values()
        newest = outputs(first) if others else {}
        return all(outputs(run) == newest for run in others)

    @cached_property
    def _runs(self) -> list[Experiment]:
        """The ended runs that have this judge, newest first."""
        runs = self._catalog.runs()
        ended = [run for run in runs if run.status != "running" and not run.only_supplies_numbers]
        found = [run for run in ended if self.name in run.fingerprint.evaluators]
        if not found:
            raise self._unknown("No run has a", {name for run in ended for name in run.judges})
        return found

    def _stored(self, record: Record) -> Experiment:
        """Labels belong to trials in the store, so a run that is not there is sent first."""
        run = record.require_ended()
        if self.name not in run.fingerprint.evaluators:
            raise self._unknown(f"Run {run.run_id} has no", set(run.judges))
        stored = self.store.find_experiment(run.run_id)
        if stored is None or stored.finished_at != run.finished_at:
            publish_record(record, self.store)
        return run

    def _unknown(self, start: str, judges: set[str]) -> UsageError:
        fix = f"The judges are: {', '.join(sorted(judges))}." if judges else "Run an eval with it."
        return UsageError(f"{start} judge {self.name!r}. {fix}{did_you_mean(self.name, judges)}")

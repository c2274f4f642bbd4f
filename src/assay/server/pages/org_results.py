"""One org's results on the service. A case is edited in the org's dataset, if that has it."""

from collections.abc import Collection, Iterator, Mapping
from itertools import product
from typing import Any

from assay.core.errors import UsageError
from assay.core.experiments import Experiment
from assay.core.scores import Score
from assay.datasets.rows import build_case
from assay.server.pages.org_datasets import OrgDatasets, StoredCase
from assay.server.scoring import write_scores
from assay.server.service import Tenant
from assay.stores import ExperimentFilter, ScoreStore
from assay.stores.derive import annotation
from assay.workflows.browsing.results import CurrentCase, Results, no_such_run
from assay.workflows.catalog.run import Run


class OrgResults(Results):
    def __init__(self, tenant: Tenant) -> None:
        self._tenant = tenant
        self._store = tenant.store
        self.datasets = OrgDatasets(tenant.definitions, tenant.store)

    def runs(self, eval: str | None = None, before: float | None = None) -> Iterator[Experiment]:
        return self._store.stream(ExperimentFilter(eval=eval, until=before), page_size=100)

    def open(self, run_id: str) -> Run:
        run = self._store.find_experiment(run_id)
        if run is None:
            raise no_such_run(run_id)
        return Run.in_store(run, self._store)

    def attachment(self, digest: str) -> bytes | None:
        return self._store.get_attachment(digest)

    def trace_store(self) -> ScoreStore:
        return self._store

    def put_label(self, label: Score) -> None:
        [written] = write_scores(self._tenant.definitions, self._store, [[label]])
        if isinstance(written, Exception):
            raise written

    def rubric(self, run: Experiment, judge: str) -> str | None:
        name = annotation(run, "run_name")
        hosted = self._tenant.runs.named(run.dataset, name) if name else None
        if hosted is None or hosted.experiment_id != run.run_id:
            return None
        return next((spec.criteria for spec in hosted.plan.judges if spec.name == judge), None)

    def current_case(self, run: Experiment, case: str) -> CurrentCase:
        return CurrentCase.of(build_case(self._stored(run, case).row))

    def archived_among(self, run: Experiment, cases: Collection[str]) -> set[str]:
        archived = [case for case in self.datasets.archived(run.dataset) if case.id in cases]
        return self._run_as_stored(run, archived)

    def edit_case(self, run: Experiment, case: str, changes: Mapping[str, Any]) -> None:
        stored = self._stored(run, case)
        row = dict(stored.row)
        if "status" in changes:
            row = stored.with_status(changes["status"] or "active")
        if changes.get("expected") is not None:
            row["expected"] = changes["expected"]
        elif "expected" in changes:
            row.pop("expected", None)
        self.datasets.change(run.dataset, stored, row)

    def _stored(self, run: Experiment, case: str) -> StoredCase:
        if (stored := self.datasets.find(run.dataset, case)) is None:
            raise UsageError(
                f"The service has no dataset {run.dataset!r} with this case. Edit it in the "
                "project that ran it, or send the dataset here with `assay dataset push`."
            )
        if not self._run_as_stored(run, [stored]):
            raise UsageError(
                f"The service's dataset {run.dataset!r} has another case under this id: it is "
                "another project's, or it has changed since. Edit it in the project that ran it."
            )
        return stored

    def _run_as_stored(self, run: Experiment, cases: list[StoredCase]) -> set[str]:
        """The ids of those that the run had. Another project's case may have the same id."""
        if run.origin == "service":
            return {case.id for case in cases}
        trials = product([case.id for case in cases], range(run.repeats))
        items = Run.in_store(run, self._store).stored_items(trials).values()
        ran = {item.case.id: item.case.case_hash for item in items}
        return {case.id for case in cases if ran.get(case.id) in case.hashes}

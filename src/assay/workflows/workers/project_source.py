"""Loads this run's eval in a trial process, and proves that it is the coordinator's."""

import os
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from assay.config import load_project, use_project
from assay.config.project import is_project
from assay.core.errors import UsageError
from assay.core.jsonform import digest
from assay.core.lazy import require_extra
from assay.workflows.project.discovery import find_eval, is_found_by_name
from assay.workflows.project.loading import LoadedEval
from assay.workflows.project.options import ONE_PROCESS, rules_with
from assay.workflows.workers.assignment import Assignment, LoadedCode
from assay.workflows.workers.monkeypatches import monkeypatches, names_assigned_by_main

_NAMED_DIFFERENCES = 5


class ProjectSource(Struct, frozen=True):
    eval: str | bytes
    """Its name, or its pickle if it is not in the project's modules."""
    facts: dict[str, str]
    """The parts of its fingerprint, each under the words that a refusal uses for it."""
    root: str
    """The project's folder on the coordinator's machine."""
    is_local: bool
    check_kinds: frozenset[str] = frozenset()
    assigned: frozenset[str] = frozenset()
    """The globals that a script or a notebook may have changed."""

    def load(self, assignment: Assignment, search_path: list[str]) -> LoadedCode:
        sys.path[:] = search_path
        with use_project(load_project(self._folder())) as project:
            os.chdir(project.root)
            if isinstance(self.eval, str):
                loaded = LoadedEval(find_eval(project, self.eval), {}, project, self.check_kinds)
                target, evaluators, facts = loaded.target, loaded.evaluators, _facts(loaded)
            else:
                from assay.workflows.workers.pickled_eval import unpack

                sent = unpack(self.eval, project)
                target, evaluators, facts = sent.target, dict(sent.evaluators), sent.facts(project)
            setup = replace(assignment.limits, target=target, evaluators=evaluators)
            facts |= monkeypatches(setup, project.root, self.assigned)
        if differing := [what for what, value in self.facts.items() if facts.get(what) != value]:
            raise UsageError(
                f"Its copy of the project, in {project.root}, has another fingerprint. It differs "
                f"in {'; '.join(differing[:_NAMED_DIFFERENCES])}. Give it the same files and "
                "settings as this run has."
            )
        return LoadedCode(project, setup, reports_uses=self.is_local)

    def _folder(self) -> Path:
        if self.is_local:
            return Path(self.root)
        if named := os.environ.get("ASSAY_PROJECT"):
            return Path(named)
        return Path.cwd() if is_project(Path()) or not Path(self.root).is_dir() else Path(self.root)


def assign(loaded: LoadedEval, *, is_local: bool) -> tuple[Assignment, Callable[[Any], bytes]]:
    """What every trial process is told first, and the function that pickles their trials."""
    eval: str | bytes
    dumps: Callable[[Any], bytes]
    if is_found_by_name(loaded.eval, loaded.project):
        eval, facts, dumps = loaded.eval.name, _facts(loaded), pickle.dumps
    else:
        require_extra("cloudpickle", "dask", "Sending a script's or notebook's eval to workers")
        from assay.workflows.workers.pickled_eval import dump_trials, pack

        eval, facts = pack(loaded, may_hold_secrets=is_local)
        dumps = dump_trials
    setup, root = loaded.setup, loaded.project.root
    assigned = names_assigned_by_main()
    facts |= monkeypatches(setup, root, assigned)
    if loaded.options["executor"] == ONE_PROCESS:
        facts = {}  # It is started so as not to have what earlier evals did to this process.
    source = ProjectSource(eval, facts, str(root), is_local, loaded.check_kinds, assigned)
    has_store = loaded.options.get("store", True) and loaded.eval.scores is not False
    caches = setup.caches_verdicts and has_store
    limits = replace(setup, target=None, evaluators={}, caches_verdicts=caches)
    holds_cost = rules_with(loaded.eval.gate, loaded.options).holds_cost or setup.counts_calls
    return Assignment(source, limits, loaded.options.get("max_cost"), None, holds_cost), dumps


def _facts(loaded: LoadedEval) -> dict[str, str]:
    system, evaluators = loaded.system, loaded.evaluators
    return {
        "the target's code or files": system.graph_hash,
        "the configuration of the target's model or endpoint": system.config_hash,
        **{f"having a key for the model {name!r}": "" for name in system.model_names},
        "the simulated user": system.user_version or "",
        "which evaluators there are": digest(list(evaluators)),
        **{f"the evaluator {name!r}": check.version for name, check in evaluators.items()},
    }

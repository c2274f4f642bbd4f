"""An eval with its options applied, and its code loaded and checked."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from assay.config import Project
from assay.core.arguments import option
from assay.core.cases import Case
from assay.core.codehash import CodeWalk
from assay.core.errors import DatasetError, UsageError
from assay.core.measures import Measures, Timing
from assay.core.policy import Gate, is_git_reference
from assay.evaluators.adapt import name_evaluators
from assay.evaluators.case_checks import case_evaluators, kinds_in, kinds_of
from assay.evaluators.evaluator import measures_of
from assay.gate import check_rules
from assay.models.clients import watching_imports
from assay.models.naming import models_among
from assay.runner.setup import TrialSetup
from assay.targets.target import load_target
from assay.workflows.project.definition import EvalDefinition, require_count
from assay.workflows.project.fingerprint import conversations_met, inspect_target
from assay.workflows.project.options import ONE_PROCESS, RunOptions, rules_with


class LoadedEval:
    def __init__(
        self,
        eval: EvalDefinition,
        options: RunOptions,
        project: Project,
        check_kinds: frozenset[str] | None = None,
    ) -> None:
        """`check_kinds` are those of the cases' own checks, for a worker that has no dataset."""
        if eval.grid:
            raise UsageError(
                f"The eval {eval.name!r} has variants, and this works on one at a time. "
                f"Name one, such as {eval.variants()[0].name}."
            )
        self.eval = eval
        self.options = options
        self.project = project
        concurrency = require_count("concurrency", options.get("concurrency", eval.concurrency))
        self.check_kinds = kinds_in(eval.dataset.reading()) if check_kinds is None else check_kinds
        self.evaluators = name_evaluators([*eval.evaluators, *case_evaluators(self.check_kinds)])
        if not self.evaluators:
            raise UsageError(
                f"The eval {eval.name!r} has no evaluators, so nothing could fail. "
                "Give it one, as in evaluators=[exact()], or give its cases checks."
            )
        judges = [model for check in self.evaluators.values() for model in check.models]
        with watching_imports(options.get("replay")):
            self.target = load_target(eval.graph, project.root, eval.arguments)
        self.system, remotes = inspect_target(project, self.target, eval.files, eval.version)
        walk = CodeWalk(project.root, whole_modules=True)
        if self.system.user_version is not None:
            walk.version(self.target.function)
        self.conversations = conversations_met(walk)
        users = [talk.user.model for talk in self.conversations if talk.user]
        self.remotes = [*remotes, *judges, *users]
        """The models and endpoints that the target, the checks and a simulated user hold."""
        self.models = models_among(self.remotes)
        self.setup = TrialSetup(
            target=self.target,
            evaluators=self.evaluators,
            timeout=eval.timeout,
            evaluator_timeout=eval.evaluator_timeout,
            concurrency=concurrency,
            judge_concurrency=eval.judge_concurrency,
            caches_verdicts=eval.judge_cache and options.get("cache", True),
        )

    @property
    def has_opaque_user(self) -> bool:
        """Whether its simulated user is a function, which may change unseen."""
        return any(talk.user and talk.user.is_opaque for talk in self.conversations)

    @property
    def versions(self) -> dict[str, str]:
        return {name: check.version for name, check in self.evaluators.items()}

    def checkable(self, cases: Iterable[Case]) -> Iterator[Case]:
        """The cases, unless one lacks a field of the prompt, or has a check that was not loaded."""
        if (template := self.target.template) is not None:
            cases = _readable(cases, template.read().fill)
        for talk in self.conversations:
            if talk is self.target.function:
                cases = _readable(cases, talk.brief)
        for case in cases:
            if case.checks and not kinds_of(case) <= self.check_kinds:
                raise UsageError(
                    f"The case {case.id!r} has checks that were not seen when the eval was loaded. "
                    "Run it again, with the key 'checks' spelt without escapes."
                )
            yield case

    @property
    def measures(self) -> Measures:
        """A cluster's workers are unknown machines."""
        is_here = self.options.get("executor", "local") in ("local", ONE_PROCESS)
        return Measures(
            checks=measures_of(self.evaluators),
            slice_by=self.eval.slices,
            timing=Timing.here(self.setup.concurrency) if is_here else None,
        )

    def rules(self) -> Gate:
        """The gate of a new run. One that the eval cannot be held to is refused."""
        rules = rules_with(self.eval.gate, self.options)
        check_rules(rules, self.evaluators, self.measures)
        if self.options.get("run_baseline") and not is_git_reference(rules.baseline):
            raise UsageError(
                f"{option('run_baseline', True)} runs a commit, and the baseline "
                f"{rules.baseline!r} is not one. "
                f"Use {option('baseline', 'main')} or {option('baseline', 'git:REF')}."
            )
        return rules


def _readable(cases: Iterable[Case], read: Callable[[Any], object]) -> Iterator[Case]:
    """The cases, unless the target could not start from the input of one."""
    for case in cases:
        try:
            read(case.input)
        except UsageError as error:
            raise DatasetError(f"The case {case.id!r} cannot be used. {error}") from None
        yield case

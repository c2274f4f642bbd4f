"""`Eval`: what users define, and run."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from assay.core.collector import collecting_rarely
from assay.workflows.project.definition import EvalDefinition

if TYPE_CHECKING:
    from assay.workflows.catalog.run import Run
    from assay.workflows.project.options import RunOptions


class Eval(EvalDefinition):
    """A dataset of cases, the system under test, and the evaluators that score each output.

    `graph` is any callable of a case's input, or "module:name". `timeout` limits each call of
    it, in seconds, and each call of an evaluator unless `evaluator_timeout` is given. `files`
    (paths or globs) and `version` add what the code alone does not show to its fingerprint.

    `variants` is a grid of keyword arguments for the target, and a dict as `graph` names several
    targets. Running such an eval gives a `Group` of runs in place of a `Run`.
    """

    async def run(self, **options: "Unpack[RunOptions]") -> "Run | Any":
        """Run every case and gate the result. A failed gate is in the result; it is not raised."""
        from assay.core.supervisor import guarding_exit

        with guarding_exit():
            if self.grid or options.get("variant"):
                from assay.workflows.groups.running import run_with_variants

                return await run_with_variants(self, options, "a program")
            with collecting_rarely():
                from assay.workflows.runs.running import run_eval

            return await run_eval(self, options)

    def run_sync(self, **options: "Unpack[RunOptions]") -> "Run | Any":
        """`run` for code that cannot await. It also works in a notebook."""
        with collecting_rarely():
            from assay.runner.loop import run_sync

            return run_sync(self.run(**options))

    async def rescore(
        self,
        run: "Run | str | Path",
        evaluators: Iterable[Callable[..., Any] | str] | None = None,
        *,
        judges: bool = False,
        scores: Any = None,
        store: Any = None,
    ) -> "Run":
        """Score a recorded run's outputs again, by default with this eval's evaluators."""
        from assay.workflows.runs.rescoring import rescore

        return await rescore(run, evaluators, judges=judges, scores=scores, store=store, eval=self)

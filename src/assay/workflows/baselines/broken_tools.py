"""Finds tools that stopped working behind a check of which ones the model asked for."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress

from assay.core.errors import EvaluatorError
from assay.core.results import Doubt
from assay.core.text import counted
from assay.core.trials import Trial
from assay.stats.signs import sign_test
from assay.stores.trial_index import TrialIndex
from assay.tracing.view import TraceView

_SIGNIFICANT = 0.05


def doubts_of_tools(baseline: TrialIndex, trials: Iterable[Trial]) -> Iterator[Doubt]:
    """About a tool that breaks, in trials that pass, more often than chance would have it."""
    broke, mended = Counter[str](), Counter[str]()
    for trial in trials:
        earlier = None if trial.extra else baseline.planned(trial.case, trial.repeat)
        if earlier and earlier.case_hash == trial.case_hash and trial.status == "pass":
            then, now = _worked(earlier), _worked(trial)
            broke.update(tool for tool, ok in now.items() if then.get(tool) and not ok)
            mended.update(tool for tool, ok in now.items() if then.get(tool) is False and ok)
    for tool, count in broke.most_common():
        if count > mended[tool] and sign_test(count, mended[tool]) < _SIGNIFICANT:
            yield Doubt(
                f"The tool {tool!r} failed or never ran in {counted(count, 'passing trial')} where "
                "it worked for the baseline, and trajectory.tool_calls checks only what was asked "
                "for. If that is meant, gate this change with a threshold and no baseline."
            )
            return


def _worked(trial: Trial) -> dict[str, bool]:
    """For each tool that was asked for, whether any call to it ended well."""
    worked: dict[str, bool] = {}
    with suppress(EvaluatorError):  # An incomplete trace has failed the check already.
        for call in TraceView(trial.spans).tool_calls():
            worked[call.name] = worked.get(call.name, False) or call.status == "ok"
    return worked

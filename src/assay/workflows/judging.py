"""What a run says about its judges."""

from collections.abc import Mapping

from assay.core.errors import StoreError
from assay.core.experiments import Experiment, JudgeSummary
from assay.core.scores import Alignment
from assay.core.spans import Usage
from assay.core.tally import Tally
from assay.evaluators.evaluator import Evaluator
from assay.stores import ScoreStore


def summarize_judges(
    run: Experiment, tally: Tally, evaluators: Mapping[str, Evaluator], store: ScoreStore | None
) -> tuple[dict[str, JudgeSummary], list[str]]:
    """The Judges table, and its warnings. Neither changes the verdict."""
    judges, warnings = {}, []
    for name, version in run.fingerprint.evaluators.items():
        evaluator = evaluators.get(name)
        if name not in tally.judge_usage and not (evaluator and evaluator.is_judge):
            continue
        configured = {model.name for model in getattr(evaluator, "models", ())}
        seen = tally.judge_models.get(name, set())
        alignment = _alignment(store, name, version)
        judges[name] = JudgeSummary(
            version=version,
            models=tuple(sorted(configured or seen)),
            cache_hits=tally.cache_hits.get(name, 0),
            usage=tally.judge_usage.get(name, Usage()),
            validated=alignment is not None and alignment.validated,
            kappa=alignment.kappa if alignment else None,
            labels=alignment.labels if alignment else 0,
        )
        if shared := sorted((configured | seen).intersection(run.fingerprint.models)):
            warnings.append(
                f"Self-preference: the judge {name!r} uses {shared[0]}, and so does the system. "
                "Models favour their own answers, so judge with another."
            )
    return judges, warnings


def _alignment(store: ScoreStore | None, name: str, version: str) -> Alignment | None:
    try:
        return None if store is None else store.latest_alignment(name, version)
    except StoreError:
        return None  # The publisher reports a store that is down.

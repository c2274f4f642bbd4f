"""What a run says about its judges."""

import threading
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress

from msgspec.structs import replace

from assay.core.errors import AssayError
from assay.core.experiments import Experiment, JudgeSummary
from assay.core.redaction import mask_secrets
from assay.core.scores import Alignment
from assay.core.spans import Usage
from assay.core.spending import Spending
from assay.core.store_timeout import StoreTimeout
from assay.evaluators.evaluator import Evaluator
from assay.stores import ScoreStore

_UNKNOWN_ALIGNMENT = (
    "The score store did not give the judges' alignment records, so all show as unvalidated. "
    "`assay report` looks again."
)


def summarize_judges(
    run: Experiment,
    spending: Spending,
    evaluators: Mapping[str, Evaluator],
    store: ScoreStore | None,
    store_timeout: StoreTimeout,
) -> tuple[dict[str, JudgeSummary], list[str]]:
    """The Judges table, and its warnings. Neither changes the verdict."""
    judges, warnings = {}, []
    for name, version in run.fingerprint.evaluators.items():
        evaluator = evaluators.get(name)
        if name not in spending.judges and not (evaluator and evaluator.is_judge):
            continue
        configured = {model.name for model in evaluator.models} if evaluator else set()
        seen = spending.judge_models.get(name, set())
        judges[name] = JudgeSummary(
            version=version,
            models=tuple(sorted(configured or seen)),
            cache_hits=spending.cache_hits.get(name, 0),
            usage=spending.judges.get(name, Usage()),
            rubric=_rubric(evaluator, version),
            categories=dict(evaluator.categories) if evaluator else {},
        )
        warnings += self_preference(name, configured | seen, run.fingerprint.models)
    if judges and store is not None:
        found = _alignments(
            store, {name: each.version for name, each in judges.items()}, store_timeout
        )
        if found is None:
            warnings.append(_UNKNOWN_ALIGNMENT)
        else:
            judges = {name: with_alignment(judge, found[name]) for name, judge in judges.items()}
    return judges, warnings


def _rubric(judge: Evaluator | None, version: str) -> str | None:
    """None if its file has been edited or removed since the run began."""
    with suppress(AssayError):
        if judge and (rubric := judge.rubric) and judge.version == version:
            return mask_secrets(rubric)
    return None


def self_preference(judge: str, models: set[str], system_models: Iterable[str]) -> list[str]:
    """The warning for a judge that shares a model with the system, if it does."""
    return [
        f"Self-preference: the judge {judge!r} uses {model}, and so does the system. "
        "Models favour their own answers, so judge with another."
        for model in sorted(models.intersection(system_models))[:1]
    ]


def with_alignment(judge: JudgeSummary, found: Alignment | None) -> JudgeSummary:
    """The judge's row with what people's labels have shown of it."""
    if found is None:
        return judge
    return replace(judge, validated=found.validated, kappa=found.kappa, labels=found.labels)


def _alignments(
    store: ScoreStore, versions: Mapping[str, str], store_timeout: StoreTimeout
) -> dict[str, Alignment | None] | None:
    """None if the store fails or hangs, neither of which may keep the run from being saved."""
    answers: list[dict[str, Alignment | None]] = []

    def ask() -> None:
        with suppress(Exception):
            answers.append({name: store.latest_alignment(name, v) for name, v in versions.items()})

    began = time.monotonic()
    # A daemon, since an executor's thread would hold up the exit.
    thread = threading.Thread(target=ask, name="assay-alignments", daemon=True)
    thread.start()
    thread.join(min(store_timeout.left(0.75), threading.TIMEOUT_MAX))
    store_timeout.spent += time.monotonic() - began
    return answers[0] if answers else None

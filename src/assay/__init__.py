"""Find out whether a change made your LLM application worse."""

from typing import TYPE_CHECKING

from assay.core.lazy import lazy_exports
from assay.core.version import __version__ as __version__

if TYPE_CHECKING:
    from assay.core.policy import Gate
    from assay.core.scores import Score
    from assay.core.trials import skip
    from assay.datasets.dataset import Dataset
    from assay.evaluators.judges.grounded import answer_relevance, correctness, faithfulness
    from assay.evaluators.judges.pairs import pairwise
    from assay.evaluators.judges.rubrics import judge, llm_judge
    from assay.evaluators.retrieval import mrr, recall_at_k
    from assay.models.fake import FakeModel
    from assay.models.model import llm
    from assay.stores.contract import ScoreStore
    from assay.stores.filters import ExperimentFilter, ScoreFilter
    from assay.targets.http import http
    from assay.tracing.decorators import graph, op
    from assay.tracing.view import TraceView

__all__ = [
    "Dataset",
    "ExperimentFilter",
    "FakeModel",
    "Gate",
    "Score",
    "ScoreFilter",
    "ScoreStore",
    "TraceView",
    "answer_relevance",
    "correctness",
    "faithfulness",
    "graph",
    "http",
    "judge",
    "llm",
    "llm_judge",
    "mrr",
    "op",
    "pairwise",
    "recall_at_k",
    "skip",
]

__getattr__ = lazy_exports(
    __name__,
    {
        "Dataset": "assay.datasets.dataset",
        "ExperimentFilter": "assay.stores.filters",
        "Gate": "assay.core.policy",
        "Score": "assay.core.scores",
        "ScoreFilter": "assay.stores.filters",
        "ScoreStore": "assay.stores.contract",
        "TraceView": "assay.tracing.view",
        "graph": "assay.tracing.decorators",
        "op": "assay.tracing.decorators",
        "llm": "assay.models.model",
        "FakeModel": "assay.models.fake",
        "http": "assay.targets.http",
        "judge": "assay.evaluators.judges.rubrics",
        "llm_judge": "assay.evaluators.judges.rubrics",
        "pairwise": "assay.evaluators.judges.pairs",
        "faithfulness": "assay.evaluators.judges.grounded",
        "answer_relevance": "assay.evaluators.judges.grounded",
        "correctness": "assay.evaluators.judges.grounded",
        "recall_at_k": "assay.evaluators.retrieval",
        "mrr": "assay.evaluators.retrieval",
        "skip": "assay.core.trials",
    },
)

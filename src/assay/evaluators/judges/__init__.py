"""Evaluators that ask a model."""

from typing import TYPE_CHECKING

from assay.core.lazy import lazy_exports

if TYPE_CHECKING:
    from assay.evaluators.judges.grounded import answer_relevance, correctness, faithfulness
    from assay.evaluators.judges.pairs import PairwiseJudge, Preference, pairwise
    from assay.evaluators.judges.rubrics import Judge, judge, llm_judge
    from assay.evaluators.judges.session import JudgeCache, JudgeSession

__all__ = [
    "Judge",
    "JudgeCache",
    "JudgeSession",
    "PairwiseJudge",
    "Preference",
    "answer_relevance",
    "correctness",
    "faithfulness",
    "judge",
    "llm_judge",
    "pairwise",
]

__getattr__ = lazy_exports(
    __name__,
    {
        "Judge": "assay.evaluators.judges.rubrics",
        "JudgeCache": "assay.evaluators.judges.session",
        "JudgeSession": "assay.evaluators.judges.session",
        "PairwiseJudge": "assay.evaluators.judges.pairs",
        "Preference": "assay.evaluators.judges.pairs",
        "answer_relevance": "assay.evaluators.judges.grounded",
        "correctness": "assay.evaluators.judges.grounded",
        "faithfulness": "assay.evaluators.judges.grounded",
        "judge": "assay.evaluators.judges.rubrics",
        "llm_judge": "assay.evaluators.judges.rubrics",
        "pairwise": "assay.evaluators.judges.pairs",
    },
)

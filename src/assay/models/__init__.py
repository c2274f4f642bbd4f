"""Model clients, and the connections, limits and budget that their calls share."""

from typing import TYPE_CHECKING

from assay.core.lazy import lazy_exports

if TYPE_CHECKING:
    from assay.models.allowance import Allowance, LocalAllowance, Quota
    from assay.models.errors import BudgetExhaustedError, RequestError
    from assay.models.fake import FakeModel
    from assay.models.model import Model, gateway_model, llm
    from assay.models.pool import ConnectionPool
    from assay.models.replies import Reply, ToolRequest
    from assay.models.session import ModelSession

__all__ = [
    "Allowance",
    "BudgetExhaustedError",
    "ConnectionPool",
    "FakeModel",
    "LocalAllowance",
    "Model",
    "ModelSession",
    "Quota",
    "Reply",
    "RequestError",
    "ToolRequest",
    "gateway_model",
    "llm",
]

__getattr__ = lazy_exports(
    __name__,
    {
        "Allowance": "assay.models.allowance",
        "BudgetExhaustedError": "assay.models.errors",
        "ConnectionPool": "assay.models.pool",
        "FakeModel": "assay.models.fake",
        "LocalAllowance": "assay.models.allowance",
        "Model": "assay.models.model",
        "ModelSession": "assay.models.session",
        "Quota": "assay.models.allowance",
        "Reply": "assay.models.replies",
        "RequestError": "assay.models.errors",
        "ToolRequest": "assay.models.replies",
        "gateway_model": "assay.models.model",
        "llm": "assay.models.model",
    },
)

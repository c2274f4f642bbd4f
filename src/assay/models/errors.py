"""How a request or a model call fails, apart from plain `InfrastructureError`."""

from assay.core.errors import AssayError, InfrastructureError


class RequestError(AssayError):
    """The endpoint was reached, and asking again would get the same unusable answer."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class BudgetExhaustedError(InfrastructureError):
    """The run may spend no more. It can be resumed with a larger budget."""

"""The service's refusals, and which failures a caller may read about."""

import logging
from collections.abc import Mapping

from assay.core.errors import AssayError, InfrastructureError, StoreError, UsageError
from assay.core.redaction import redact

log = logging.getLogger("assay.server")


class ProblemError(AssayError):
    """A refusal, whose text is written for the caller."""

    def __init__(self, status: int, detail: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(detail)
        self.status = status
        self.headers = dict(headers or {})


def not_found(noun: str, name: str) -> ProblemError:
    """The same whether it is another org's or nobody's."""
    return ProblemError(404, f"There is no {noun} {name[:200]!r}.")


def as_problem(error: Exception) -> ProblemError:
    """What to tell the caller. The text of any other failure goes only to the log."""
    if isinstance(error, ProblemError):
        return error
    # Its subclasses name the server's own files.
    if type(error) is UsageError:
        return ProblemError(400, str(error))
    if isinstance(error, StoreError | InfrastructureError):
        log.error("%s", redact(str(error)))
        detail = "The service cannot reach its storage or its token issuer. Try again shortly."
        return ProblemError(503, detail, {"Retry-After": "2"})
    log.error("A request failed", exc_info=error)
    return ProblemError(500, "The service failed. Its log has the details.")

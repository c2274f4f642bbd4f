"""What a run may use: dollars, and requests and tokens a minute."""

import math
import threading
from typing import TYPE_CHECKING, Protocol

from msgspec import Struct

from assay.core.errors import UsageError
from assay.core.spans import ASK_FOR_USAGE
from assay.models import background

if TYPE_CHECKING:
    from aiolimiter import AsyncLimiter


class Quota(Struct, frozen=True):
    """The per-minute limits of one model at one endpoint."""

    key: str
    requests_per_minute: float | None = None
    tokens_per_minute: float | None = None


def quota_for(
    address: str, model: str, requests: float | None, tokens: float | None
) -> Quota | None:
    """All of a host's APIs, and all clients, draw on the one quota of a model."""
    host = "".join(address.split("/")[2:3])
    return Quota(f"{host} {model}", requests, tokens) if requests or tokens else None


class Allowance(Protocol):
    """The state that every process of a run must share. Any thread may call it."""

    max_cost: float | None

    @property
    def spent_usd(self) -> float: ...

    @property
    def exhausted(self) -> str | None:
        """Why no more calls may start, if that is so."""

    async def admit(self, quota: Quota, tokens: int) -> None:
        """Wait until the quota has room for one request of about this many tokens."""

    def charge(self, model: str, usd: float | None, unreported: bool = False) -> None:
        """Count a finished call. None is an unknown price."""


class LocalAllowance:
    """The allowance of a run in one process."""

    def __init__(self, max_cost: float | None = None, spent_usd: float = 0.0) -> None:
        if max_cost is not None and not 0 <= max_cost < math.inf:
            raise UsageError(f"max_cost is a number of dollars, 0 or more, not {max_cost!r}.")
        self.max_cost = max_cost
        self.spent_usd = spent_usd
        self._cost_unknown: str | None = None
        self._lock = threading.Lock()
        self._buckets: dict[tuple[str, str, float], AsyncLimiter] = {}

    @property
    def exhausted(self) -> str | None:
        if self.max_cost is None:
            return None
        if self._cost_unknown is not None:
            return self._cost_unknown
        if self.spent_usd >= self.max_cost:
            return f"The budget of ${self.max_cost:g} is spent (${self.spent_usd:.6g} so far)."
        return None

    def charge(self, model: str, usd: float | None, unreported: bool = False) -> None:
        if usd is None:
            reason = _unreported_reason if unreported else unpriced_reason
            self._cost_unknown = self._cost_unknown or reason(model)
        else:
            with self._lock:
                self.spent_usd += usd

    async def admit(self, quota: Quota, tokens: int) -> None:
        # A limiter belongs to one loop, and callers come from several.
        await background.run(self._admit(quota, tokens))

    async def _admit(self, quota: Quota, tokens: int) -> None:
        if rate := quota.tokens_per_minute:
            await self._bucket(quota.key, "tokens", rate, burst=rate).acquire(min(tokens, rate))
        if rate := quota.requests_per_minute:
            # Providers enforce a minute's requests over shorter spans, so spread them out.
            await self._bucket(quota.key, "requests", rate, burst=max(1, rate / 600)).acquire()

    def _bucket(self, key: str, unit: str, per_minute: float, burst: float) -> "AsyncLimiter":
        if (key, unit, per_minute) not in self._buckets:
            from aiolimiter import AsyncLimiter

            self._buckets[key, unit, per_minute] = AsyncLimiter(burst, 60 * burst / per_minute)
        return self._buckets[key, unit, per_minute]


def unpriced_reason(model: str) -> str:
    return (
        f"A budget cannot be kept, because the cost of calls to {model!r} is unknown. Give the "
        "model `prices = { input = ..., output = ... }`, in dollars a million tokens, in its "
        "[llm] table of assay.toml, or run without a budget. A streamed call must be read to its "
        "end."
    )


def _unreported_reason(model: str) -> str:
    return (
        f"A budget cannot be kept, because a call to {model!r} reported no usage, so its cost is "
        f"unknown. {ASK_FOR_USAGE}."
    )

"""What the model calls of one run share."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Protocol, Self, TypeVar
from weakref import WeakKeyDictionary

from msgspec import Struct
from msgspec.structs import replace

from assay.core.errors import UsageError
from assay.core.spans import EMBEDDING, FUNCTION, UNREAD, Span, Usage
from assay.models.allowance import Allowance, LocalAllowance, Quota, quota_for, unpriced_reason
from assay.models.errors import BudgetExhaustedError
from assay.models.pool import ConnectionPool
from assay.models.recorder import Recorder

if TYPE_CHECKING:
    from assay.models.pricing import Pricer, Prices

T = TypeVar("T")


class Priced(Protocol):
    """What a session asks of a model before a run spends anything."""

    @property
    def name(self) -> str: ...

    def check(self) -> None: ...

    def lacks_price(self) -> bool: ...


class EndpointState(Struct):
    """What earlier requests have shown about one endpoint."""

    last_success: float = 0.0
    down_until: float = 0.0
    """Both on the monotonic clock. Until then, or the next success, failures are not retried."""
    rejects_schema: bool = False
    swaps_token_limit: bool = False
    needs_responses: set[bool] = set()
    """Whether calls with tools (True), and those without (False), need the Responses API."""


class Terms(Struct, frozen=True):
    """What the calls to one model at one endpoint cost, and how fast they may go."""

    pricer: "Pricer"
    quota: Quota | None = None


class EnclosingModel(Struct, frozen=True):
    """A function that stands in for a model, while it runs."""

    prices: "Prices | None"
    usages: list[Usage] = []
    """What the calls made inside it used."""


enclosing_model: ContextVar[EnclosingModel | None] = ContextVar("assay_enclosing", default=None)


class ModelSession:
    """Connections, rate limits and a budget, for every call made inside `async with`.

    A server passes one long-lived `pool` to each run's session. A run spread over processes
    passes an `allowance` that they share, in place of `max_cost` and `spent_usd`.
    """

    def __init__(
        self,
        max_cost: float | None = None,
        spent_usd: float = 0.0,
        *,
        pool: ConnectionPool | None = None,
        allowance: Allowance | None = None,
        recorder: Recorder | None = None,
    ) -> None:
        self.recorder = recorder or Recorder()
        """Sessions of one run may share it."""
        self.allowance: Allowance = allowance or LocalAllowance(max_cost, spent_usd)
        self.pool = pool or ConnectionPool()
        self.endpoints: defaultdict[str, EndpointState] = defaultdict(EndpointState)
        self._resolved: WeakKeyDictionary[object, tuple[str, Any]] = WeakKeyDictionary()
        self._owns_pool = pool is None
        self._terms: dict[tuple[object, ...], Terms] = {}

    async def __aenter__(self) -> Self:
        if self._owns_pool:
            await self.pool.__aenter__()
        self._token = _current.set(self)
        return self

    async def __aexit__(self, *_: object) -> None:
        _current.reset(self._token)
        if self._owns_pool:
            await self.pool.close()

    @property
    def spent_usd(self) -> float:
        return self.allowance.spent_usd

    @property
    def exhausted(self) -> str | None:
        """Why no more calls may start: the budget is spent, or cannot be kept."""
        return self.allowance.exhausted

    def require_prices(self, models: Iterable[Priced]) -> None:
        """Refuse a model that cannot be called or, under a budget, is known to have no price."""
        for model in models:
            model.check()
            if self.allowance.max_cost is not None and model.lacks_price():
                raise UsageError(unpriced_reason(model.name))

    def resolve(self, owner: object, read: Callable[[], T]) -> T:
        """A model's or target's settings, read once for each working directory."""
        folder = os.getcwd()  # noqa: PTH109 (a Path for every call would cost ten times as much)
        known = self._resolved.get(owner)
        if known is None or known[0] != folder:
            known = self._resolved[owner] = (folder, read())
        settings: T = known[1]
        return settings

    def check_budget(self) -> None:
        if reason := self.allowance.exhausted:
            raise BudgetExhaustedError(reason)

    def settle(self, spans: Sequence[Span]) -> tuple[Span, ...]:
        """A trace with other libraries' model calls priced, and counted against the budget."""
        return tuple(
            self._settle(span, span.usage)
            if span.usage and _is_unsettled(span, span.usage)
            else _with_replay_counted(span)
            for span in spans
        )

    def _settle(self, span: Span, usage: Usage) -> Span:
        is_lost = usage.lost or (not usage.tokens and _was_given_up(span))
        # Pricing half of a call's tokens would give a cost that looks known, and is too low.
        counted = usage.tokens_in and (usage.tokens_out or span.op_type == EMBEDDING)
        if usage.unpriced and counted and span.model:
            usage = self.terms(span.model, provider=span.provider).pricer.price(usage, span.model)
        elif not usage.tokens and span.status != "ok":
            usage = replace(usage, unpriced=0)  # As for Assay's own failed calls.
        elif not usage.tokens and span.provider != FUNCTION:
            usage = replace(usage, unreported=1)
        self.allowance.charge(span.model or span.op_name, usage.cost_usd, bool(usage.unreported))
        return replace(span, usage=usage.with_lost_request() if is_lost else usage)

    def terms(self, model: str, address: str = "", *, provider: str | None = None) -> Terms:
        """The terms of another client's calls: those of `assay.toml`, else the public prices."""
        prices = enclosing.prices if (enclosing := enclosing_model.get()) else None
        key = (model, address, provider, prices)
        if key not in self._terms:
            from assay.models.pricing import Pricer
            from assay.models.settings import configured_terms

            given = configured_terms(model)
            url = address if address.startswith("https:") else None
            pricer = Pricer(prices or given.prices, provider=provider, url=url)
            pricer.warm(model)
            limits = given.requests_per_minute, given.tokens_per_minute
            self._terms[key] = Terms(pricer, quota_for(address, model, *limits))
        return self._terms[key]


def _with_replay_counted(span: Span) -> Span:
    if span.recording is None or span.recording.waited is None or (usage := span.usage) is None:
        return span
    return replace(span, usage=replace(usage, replayed=1, replayed_usd=usage.priced_usd))


def _was_given_up(span: Span) -> bool:
    """Of a call that another library reported, only the error's text can show a timeout."""
    if span.source == UNREAD:
        return False
    said = (span.error or "").lower()
    return span.status == "cancelled" or "timeout" in said or "timed out" in said


def _is_unsettled(span: Span, usage: Usage) -> bool:
    return span.source is not None or (span.provider == FUNCTION and usage.unpriced > 0)


# Calls outside any run share one session, which has no budget.
_current: ContextVar[ModelSession] = ContextVar("assay_models", default=ModelSession())  # noqa: B039
current_session = _current.get

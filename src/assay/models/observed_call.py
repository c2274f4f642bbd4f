"""A model call that the application's own HTTP client makes, as a step of the trace."""

from collections.abc import Callable, Sequence
from threading import Lock
from time import perf_counter
from weakref import WeakValueDictionary

from assay.core.failures import is_outage_status, never_connected
from assay.core.jsonform import to_json
from assay.core.redaction import redact, register_argument
from assay.core.spans import LLM, Span, Usage
from assay.models.errors import ProviderError, describe
from assay.models.exchange import UNKNOWN, Exchange, RawReply
from assay.models.replies import Reply
from assay.models.session import enclosing_model
from assay.models.sse import DONE, Chunk
from assay.tracing.capture import Capture, ModelCall
from assay.tracing.unread import UnreadCall

Decompress = Callable[[list[Chunk]], list[Chunk]]

_failed: "WeakValueDictionary[tuple[int, str, int], ObservedCall]" = WeakValueDictionary()
"""Each trace's failed requests. One that is sent again was an attempt, and is not a call."""


class ObservedCall(ModelCall):
    """Its client calls `replied` when the headers arrive, and `finish` however the call ends."""

    def __init__(self, capture: Capture, exchange: Exchange, prompt: object, sent: int) -> None:
        request = exchange.request
        self.sent = sent
        """The `id` of the client's request."""
        self._exchange = exchange
        self.chunks: list[Chunk] = []
        self._reply: tuple[int, bool] | None = None
        self._decode: Decompress = list
        self._ending = Lock()
        self._enclosing = enclosing_model.get()
        super().__init__(capture, request.model, request.model, request.api.provider, None)
        exchange.trace_in(self)
        self.type, self.endpoint = request.api.step_type, request.address
        self.inputs = {"messages" if self.type == LLM else "input": prompt}
        self.open_requests = 1
        if _failed and (attempt := _failed.pop(self._key(), None)):
            self.supersede(attempt)
            exchange.attempts += 1
        if isinstance(self.parent, ObservedCall | UnreadCall):
            # The outer request went to a server in this process, and only passes this reply on.
            self.parent.usage = None

    def _key(self) -> tuple[int, str, int]:
        request = self._exchange.request
        return id(self.capture), request.address, hash(request.body)

    def replied(self, status: int, content_type: str, decode: Decompress = list) -> None:
        """The body then goes in `chunks`, as it arrives."""
        self._reply, self._decode = (status, "text/event-stream" in content_type), decode
        self.open_requests -= 1

    def finish(self, error: BaseException | None = None) -> None:
        if not self._ending.acquire(blocking=False) or self.usage is None:
            return
        end, chunks = perf_counter(), self._decode(self.chunks)
        body = b"".join([data for _, data in chunks])
        self._mask_echoed_credentials(body)
        status, streamed = self._reply or (0, False)
        if error is not None and body.rstrip().endswith(f"data: {DONE}".encode()):
            error = None  # An SDK gives up on a connection that stays open after the end.
        if 200 <= status < 300:
            self.usage = UNKNOWN
            if error is None:
                self._read(
                    RawReply(body, streamed or body.startswith((b"data:", b"event:"))), chunks
                )
        elif status in (307, 308):
            self.usage = None  # The call is the request that follows the redirect.
        elif status == 303:
            self.usage = UNKNOWN  # The reply is fetched with a GET, which is not read.
        else:
            _failed[self._key()] = self
            self.status, self.error = "error", f"HTTP {status}: {describe(body)}"
            self.unanswered = is_outage_status(status)
        if error is not None:
            self.fail(error)
            self.open_requests -= self._reply is None and never_connected(error)
        if self._enclosing is not None:
            self._enclosing.usages.append(self.usage or Usage())
        self.chunks, self.end = [], end
        # A connection keeps the context that it was opened in, and so this step, long after.
        del self._exchange

    def fail(self, error: BaseException) -> None:
        """Whatever the client raises here is the connection's, a timeout included."""
        super().fail(error)
        self.unanswered = self.status == "error" or self._reply is None

    def _read(self, raw: RawReply, chunks: Sequence[Chunk]) -> None:
        exchange = self._exchange
        try:
            reply = exchange.read(raw, chunks)
        except (ValueError, RecursionError) as error:
            self.status, self.error = "error", redact(f"Assay could not read the reply: {error}")
            self.unanswered = isinstance(error, ProviderError)
            if not self.unanswered:
                exchange.charge(Reply(model=exchange.request.model))
            return
        self.model, self.usage = reply.model, reply.usage
        if self.type == LLM:
            self.outputs = to_json(reply.message) if reply.reasoning else reply.message
            self.finish_reason = reply.finish_reason if exchange.complete else None
        if exchange.first_token_at is not None:
            self.first_token_ms = (exchange.first_token_at - self.start) * 1000
        if not exchange.complete:
            self.status, self.error = "cancelled", "The stream was not read to its end."

    def _mask_echoed_credentials(self, body: bytes) -> None:
        request = self._exchange.request
        for secret in self._exchange.secrets():
            if (sent := secret.encode()) in body or sent in request.body:
                register_argument("api_key", secret)

    def span(self, op_id: str, parent: Span | None) -> Span | None:
        if self._reply is not None:
            self.finish()  # An application need not close a stream that it stops reading.
        return super().span(op_id, parent)

"""One request to a model and its reply: the point that every client's calls pass through."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from assay.core.jsonform import encode
from assay.core.recordings import Recording, unpack
from assay.core.spans import Usage
from assay.models import background
from assay.models.apis import Api
from assay.models.deadlines import seconds_to_deadline
from assay.models.envelope import Pairs
from assay.models.recorder import Recorder, RequestIdentity
from assay.models.replies import Reply
from assay.models.session import ModelSession, Terms
from assay.models.sse import Chunk, arrival, cut_up, cuts_of, event_data, longest_pause
from assay.tracing.capture import Capture, ModelCall

UNKNOWN = Usage(calls=1, unpriced=1)
_BYTES_PER_TOKEN = 4


class ModelRequest(Struct, frozen=True, gc=False):
    """What a client is about to send. Only `query` and `headers` can hold credentials."""

    api: Api
    address: str
    query: str
    headers: Pairs
    body: bytes
    fields: Mapping[str, Any]
    """What the body holds, or held before it was adapted to what the endpoint rejects."""
    model: str
    max_tokens: int = 0
    is_live: bool = False
    """Whether it must be sent, since what it meets on the way is the project's own doing."""

    def identity(self, recorder: Recorder) -> RequestIdentity:
        envelope = recorder.envelope(self.address, self.query, self.headers)
        return RequestIdentity(envelope, self.fields)

    def __repr__(self) -> str:
        return f"<request to {self.model}>"


class RawReply(Struct, frozen=True, gc=False):
    """The body of a successful reply as the provider wrote it, after decompression."""

    body: bytes
    streamed: bool = False


class ReplayedParts(Struct, frozen=True, gc=False):
    """A body as it came live. After the first `prompt` parts, the rest take `seconds`."""

    parts: list[bytes]
    prompt: int = 0
    seconds: float = 0.0
    pause: tuple[int, float] | None = None


class Exchange:
    """A client sends nothing if there is an `answer`, and waits for `pace`. Else it waits for
    `admit` before each try.

    Either way, it gives the reply to `read`. With a `capture`, the call is recorded, and may be
    answered with a reply that its trial is replaying.
    """

    def __init__(
        self,
        request: ModelRequest,
        terms: Terms,
        session: ModelSession,
        capture: Capture | None,
        timeout: float | None = None,
    ) -> None:
        self.request = request
        self.step: ModelCall | None = None
        self.answer: RawReply | None = None
        self._delay = 0.0
        self._throttled_ms = 0
        self.attempts = 0
        """A reply that took several is not kept, since the failures would not be replayed."""
        self.complete = True
        self.first_token_at: float | None = None
        self._terms = terms
        self._session = session
        self._recording: Recording | None = None
        self._access: tuple[int, str] | None = None
        if capture is not None and capture.steps is not None:
            self._identity = request.identity(session.recorder)
            self._recording = self._identity.recording(session.recorder.spelt_out)
            if capture.replies and not request.is_live:
                self._access = self._identity.envelope.access, request.model
                self._replay(capture, self._recording, timeout)

    def _replay(self, capture: Capture, recording: Recording, timeout: float | None) -> None:
        assert capture.replies is not None
        with suppress(LookupError):  # Taking one is atomic, so no two threads get the same.
            earlier = capture.replies[recording.request].popleft()
            if self._access in self._session.recorder.accepted:
                earlier = replace(earlier, credentials=recording.credentials)
            elif not recording.is_authorised_like(earlier):
                return  # Only the provider can say whether these credentials work.
            taken = earlier.waited[1] if earlier.waited else 0.0
            deadline = seconds_to_deadline(capture)
            # A deadline may be for a pause in a stream, whose times are not all recorded.
            limits = (timeout, deadline if earlier.streamed else None)
            if any(limit and taken > limit for limit in limits):
                return  # This client might not have waited for that reply.
            if (body := unpack(earlier.reply)) is not None:
                self.answer = RawReply(body, earlier.streamed)
                paced = deadline is not None or capture.is_paced
                self._delay = taken if paced else 0.0
                self._recording = replace(earlier, spelt_out=recording.spelt_out, paced=paced)

    def parts_of_answer(self) -> ReplayedParts:
        """For a client that hands a replayed body on, which calls this before `pace`.

        With a stream, `pace` then lasts only until the first token.
        """
        assert self.answer is not None and self._recording is not None
        body, kept = self.answer.body, self._recording
        parts = cut_up(body, kept.cuts) if self.answer.streamed else [body]
        if not (self.answer.streamed and self._delay and kept.first_token):
            return ReplayedParts(parts, pause=kept.pause)
        self._delay, rest = kept.first_token, max(self._delay - kept.first_token, 0.0)
        position = self.request.api.join_stream(event_data(body)).first_token
        prompt = int(arrival(list(enumerate(parts, 1)), position or 0))
        return ReplayedParts(parts, prompt, rest, kept.pause)

    async def pace(self) -> None:
        """Take as long as the live call did, where the application may give up on it."""
        if self._delay:
            await asyncio.sleep(self._delay)

    def pace_sync(self) -> None:
        if self._delay:
            time.sleep(self._delay)

    def secrets(self) -> tuple[str, ...]:
        """Those in the request's query and headers."""
        asked = self.request
        return self._session.recorder.envelope(asked.address, asked.query, asked.headers).secrets

    def trace_in(self, step: ModelCall) -> None:
        """Name the call's step, before `read`."""
        self.step, step.recording, step.throttled_ms = step, self._recording, self._throttled_ms

    async def admit(self) -> None:
        """Wait for the rate limits, and raise if the budget is spent."""
        self.attempts += 1
        if quota := self._terms.quota:
            tokens = len(self.request.body) // _BYTES_PER_TOKEN + self.request.max_tokens
            began = time.perf_counter()
            await self._session.allowance.admit(quota, tokens)
            self._throttled_ms += int((time.perf_counter() - began) * 1000)
            if self.step is not None:
                self.step.throttled_ms = self._throttled_ms
        self._session.check_budget()

    def admit_sync(self) -> None:
        if self._terms.quota:
            background.wait_for(self.admit())
        else:
            self.attempts += 1
            self._session.check_budget()

    def read(self, raw: RawReply, chunks: Sequence[Chunk] = ()) -> Reply:
        """The reply, priced and charged. `chunks` say when the parts of a stream arrived.

        Raises ValueError if it is not a model's reply.
        """
        api, asked, body = self.request.api, self.request.model, raw.body
        recording = self._recording
        if raw.streamed:
            try:
                joined = api.join_stream(events := event_data(body))
            except (LookupError, TypeError, AttributeError) as error:
                raise ValueError(f"an event has the wrong form: {error!r}") from None
            self.complete = joined.complete
            if recording and self.answer is None:
                cuts, pause = cuts_of(chunks, len(events)), longest_pause(chunks)
                recording = replace(recording, cuts=cuts, pause=pause)
            if chunks and joined.first_token is not None:
                self.first_token_at = arrival(chunks, joined.first_token)
            elif self._delay and self.step and self._recording and self._recording.first_token:
                self.first_token_at = self.step.start + self._recording.first_token
            body = encode(joined.body if joined.complete else joined.body | {"usage": None})
        reply, billing = api.read_reply(body)
        served = reply.model or asked
        usage = self._terms.pricer.price(reply.usage, served, asked, billing=billing)
        if self.complete and not usage.tokens:
            usage = replace(usage, unreported=1)
        priced: Reply = replace(reply, usage=usage, model=served)
        self.charge(priced)
        if self._access and self.answer is None:
            self._session.recorder.accepted.add(self._access)
        is_first_live_try = self.answer is None and self.attempts == 1
        if recording and self.step and self.complete and is_first_live_try:
            whole = body if raw.streamed else None
            self.step.recording = self._identity.with_reply(recording, raw.body, whole)
        return priced

    def charge(self, reply: Reply) -> None:
        if self.answer is None:
            self._session.allowance.charge(
                reply.model, reply.cost_usd, bool(reply.usage.unreported)
            )

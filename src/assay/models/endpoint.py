"""A model at an HTTP endpoint, with its settings resolved."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from assay.core.errors import ConfigError, InfrastructureError, UsageError
from assay.core.jsonform import decode, digest, encode, valid_text
from assay.core.lazy import late_pattern
from assay.core.redaction import is_secret_name
from assay.core.spans import Usage
from assay.models import anthropic_wire, apis, openai_wire, responses_wire, transport
from assay.models.allowance import quota_for
from assay.models.content import Placeholders, with_parts
from assay.models.envelope import PROXY
from assay.models.errors import RequestError, describe
from assay.models.exchange import Exchange, ModelRequest, RawReply
from assay.models.pool import Response
from assay.models.pricing import Pricer
from assay.models.providers import locate, responses_url
from assay.models.replies import Call, Reply
from assay.models.session import EndpointState, ModelSession, Terms
from assay.models.settings import ModelSettings
from assay.models.sse import Chunk
from assay.tracing.capture import ModelCall, current_capture, step_var

_LIMIT_NAMES = ("max_tokens", "max_completion_tokens")
_SPEND_LIMIT = late_pattern(rb"credit balance is too low|reached your specified [\w ]*usage limits")
_BAD_KEY = late_pattern(rb"API_KEY_INVALID|API key (?:not valid|expired)|pass a valid API key")
_FILTERED = late_pattern(rb'"code":\s*"content_filter"')
_ASKS_FOR_RESPONSES = late_pattern(r"v1/responses|Responses API", re.IGNORECASE)
_ERROR_STATUSES = {
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "insufficient_quota": 429,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "api_error": 500,
    "server_error": 500,
    "overloaded_error": 529,
}


class Endpoint:
    def __init__(
        self,
        settings: ModelSettings,
        where: str,
        private: tuple[str, ...] = (),
        alias: str | None = None,
    ) -> None:
        """`alias` stands for the address in errors."""
        url, headers = locate(settings, where)
        self._is_anthropic = settings.provider == "anthropic"
        if self._is_anthropic and settings.api:
            raise ConfigError(f"{where}: `api` chooses between OpenAI's APIs. Remove it.")
        if settings.api == "responses":
            url = responses_url(url)
        self.settings = settings
        self.address = transport.public_form(url)
        self._route = transport.Route(
            url=url,
            label=f"{settings.model!r} at {alias or url.host_port_subcomponent}",
            headers=transport.request_headers(url, where, headers, settings.headers),
            proxy=transport.proxy_for(url, settings.proxy, where),
            timeout=settings.timeout,
            max_retries=settings.max_retries,
            private=private,
            concealed=alias is not None,
        )
        # aiohttp makes a header of the credentials in an address only as it sends.
        has_login = url.user or url.password
        self._login = [("authorization", f"{url.user} {url.password}")] if has_login else []
        self._login += [(PROXY, self._route.proxy)] if self._route.proxy else []
        self._key = f"{self.address} {settings.model}"
        self._params = settings.request_params()
        azure = settings.provider == "azure"
        self._api = apis.api_at(url.path) or apis.CHAT
        if settings.stream:
            self._params["stream"] = True
        if self._is_anthropic:
            anthropic_wire.translate_params(self._params)  # Refuses them before any call.
        # OpenAI's reasoning models reject the old name, and many other servers ignore the new one.
        self._prefers_new_limit = azure or str(url.host).endswith((".openai.com", ".azure.com"))
        self.pricer = Pricer(
            settings.prices,
            provider="azure" if azure else None,
            url=self.address if url.scheme == "https" and not transport.is_local(url) else None,
        )
        self.pricer.warm(settings.model)
        limits = settings.requests_per_minute, settings.tokens_per_minute
        self._terms = Terms(self.pricer, quota_for(self.address, settings.model, *limits))

    @property
    def routing(self) -> str:
        """The address, and the query and headers by which a gateway may choose another model."""
        given = (*self._route.url.query.items(), *self.settings.headers.items())
        plain = sorted((name.lower(), value) for name, value in given if not is_secret_name(name))
        return f"{self.address} {digest(plain)}" if plain else self.address

    def complete_call(self, call: Call) -> Call:
        """The call with the model's own system prompt and parameters."""
        if self._params:
            call = replace(call, params={**self._params, **call.params})
        if system := self.settings.system:
            first = {"role": "system", "content": valid_text(system)}
            call = replace(call, messages=[first, *call.messages])
        return call

    async def ask(self, call: Call, session: ModelSession) -> Reply:
        """Send the call, adapting it to what this endpoint turns out to reject."""
        state, files = session.endpoints[self._key], Placeholders()
        if (messages := with_parts(call.messages, files)) is not call.messages:
            call = replace(call, messages=messages)
        if call.schema_optional and not self.settings.structured_output:
            call = replace(call, schema=None)
        meant = call
        if call.schema_optional and state.rejects_schema:
            call = replace(call, schema=None)
        swap, dropped_schema = state.swaps_token_limit, False
        may_swap = not (swap or self._is_anthropic) and "max_tokens" in call.params
        has_tools = bool(call.tools)
        api = apis.RESPONSES if has_tools in state.needs_responses else self._api
        if self._was_moved(meant, session):
            api = apis.RESPONSES
        while True:
            try:
                route, request = self._request(call, api, swap, meant)
                reply = await self._send(route, request, files, session, state)
                break
            except RequestError as error:
                may_move = api is apis.CHAT and self.settings.api is None
                if (
                    may_move
                    and error.status in (400, 404)
                    and _ASKS_FOR_RESPONSES.search(str(error))
                ):
                    api = apis.RESPONSES
                    continue
                if error.status not in (400, 422):
                    raise
                if (
                    may_swap
                    and api is apis.CHAT
                    and _LIMIT_NAMES[self._prefers_new_limit] in str(error)
                ):
                    swap, may_swap = True, False
                elif call.schema_optional and call.schema is not None:
                    # Servers word this refusal in too many ways to recognise, so try without.
                    call, dropped_schema = replace(call, schema=None), True
                else:
                    raise
        state.swaps_token_limit |= swap
        state.rejects_schema |= dropped_schema
        if api is not self._api:
            state.needs_responses.add(has_tools)
        return reply

    def _write(self, call: Call, api: apis.Api, swap: bool) -> tuple[transport.Route, Any]:
        route, model = self._route, self.settings.model
        if api is apis.RESPONSES:
            route = replace(route, url=responses_url(route.url))
            return route, responses_wire.write_request(model, call)
        if api is apis.CHAT:
            body = openai_wire.write_request(model, call)
            if body.get("max_tokens") and self._prefers_new_limit != swap:
                body["max_completion_tokens"] = body.pop("max_tokens")
            if body.get("stream"):
                body.setdefault("stream_options", {"include_usage": True})
            return route, body
        body = anthropic_wire.write_request(model, call)
        if self.settings.api_version is None and not anthropic_wire.SAMPLING.isdisjoint(body):
            version = {"anthropic-version": anthropic_wire.SAMPLING_VERSION}
            route = replace(route, headers={**route.headers, **version})
        return route, body

    def _request(
        self, call: Call, api: apis.Api, swap: bool, meant: Call
    ) -> tuple[transport.Route, ModelRequest]:
        """A replay knows it as it was `meant`, since only a refusal teaches a run to adapt."""
        route, body = self._write(call, api, swap)
        fields = self._write(meant, api, False)[1] if swap or call is not meant else body
        address = self.address if api is self._api else transport.public_form(route.url)
        query, limit = route.url.raw_query_string, call.params.get("max_tokens") or 0
        headers = (*route.headers.items(), *self._login)
        return route, ModelRequest(
            api, address, query, headers, encode(body), fields, self.settings.model, limit
        )

    def _was_moved(self, call: Call, session: ModelSession) -> bool:
        """Whether the trial that is being replayed had to make this call to the Responses API."""
        replies = capture.replies if (capture := current_capture()) else None
        if not replies or self._api is not apis.CHAT or self.settings.api is not None:
            return False
        with suppress(UsageError):  # The Responses API has no form for some calls.
            for api in (apis.CHAT, apis.RESPONSES):
                if (
                    self._request(call, api, False, call)[1].identity(session.recorder).key
                    in replies
                ):
                    return api is apis.RESPONSES
        return False

    async def _send(
        self,
        route: transport.Route,
        request: ModelRequest,
        files: Placeholders,
        session: ModelSession,
        state: EndpointState,
    ) -> Reply:
        capture = None if route.concealed else current_capture()
        exchange = Exchange(request, self._terms, session, capture, route.timeout)
        model = request.model
        if isinstance(step := step_var.get(), ModelCall):
            exchange.trace_in(step)
            step.endpoint = None if route.concealed else request.address
        chunks: Sequence[Chunk] = ()
        if (raw := exchange.answer) is None:
            response = await transport.send(
                route,
                files.filled(request.body),
                state,
                admit=exchange.admit,
                status_of=_true_status,
                step=exchange.step,
            )
            if response.status == 400:  # The provider's filter turned the prompt away.
                return Reply(finish_reason="refusal", usage=Usage(calls=1), model=model)
            streamed = "text/event-stream" in response.headers.get("content-type", "")
            raw, chunks = RawReply(response.body, streamed), response.chunks
        else:
            await exchange.pace()
        try:
            reply = exchange.read(raw, chunks)
        except (ValueError, RecursionError) as error:
            raise RequestError(
                f"{route.label} did not send a model's reply ({error}), but: "
                f"{describe(raw.body)} Check its base_url and provider."
            ) from None
        if not exchange.complete:
            raise InfrastructureError(f"The stream of {route.label} broke off before its end.")
        if exchange.step is not None and exchange.first_token_at is not None:
            exchange.step.first_token_ms = (exchange.first_token_at - exchange.step.start) * 1000
        return reply


def _true_status(response: Response) -> int:
    """The status that a reply stands for, where its body says more than its own does."""
    if response.status == 400 and _SPEND_LIMIT.search(response.body):
        return 402
    if response.status == 400 and _BAD_KEY.search(response.body):
        return 401
    if response.status == 400 and _FILTERED.search(response.body):
        return 200
    # The providers' SDKs try these again.
    asked = response.headers.get("x-should-retry") == "true"
    if response.status == 409 or (
        asked and 400 <= response.status < 500 and response.status != 429
    ):
        return 503
    # Some servers answer so to any request that their own validation refuses.
    if response.status in (500, 501) and b"response_format" in response.body:
        return 400
    # Gateways that have already sent a 200 report the provider's failure in the body.
    if response.status == 200 and b'"error"' in response.body:
        with suppress(ValueError, RecursionError, LookupError, TypeError, AttributeError):
            document = decode(response.body)
            if error := document.get("error") or document["choices"][0].get("error"):
                return _error_status(error) if isinstance(error, dict) else 400
    return response.status


def _error_status(error: dict[str, Any]) -> int:
    code, kind = str(error.get("code")), str(error.get("type"))
    if code.isdecimal() and 400 <= int(code) < 600:
        return int(code)
    return _ERROR_STATUSES.get(code) or _ERROR_STATUSES.get(kind) or 400

"""A model that a target, a judge or an application can call."""

import inspect
import os
from abc import ABC, abstractmethod
from asyncio import CancelledError
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import nullcontext
from copy import copy
from time import perf_counter
from typing import TYPE_CHECKING, Any, TypeAlias

from msgspec import UNSET, UnsetType, to_builtins
from msgspec.structs import replace

from assay.config import current_project
from assay.core.codehash import CodeWalk, declared_version
from assay.core.errors import UsageError
from assay.core.jsonform import as_text, to_json
from assay.core.redaction import MIN_SECRET_LENGTH
from assay.core.spans import FUNCTION, Usage
from assay.core.thinking import without_thinking
from assay.models import background
from assay.models.content import with_parts
from assay.models.errors import RequestError
from assay.models.naming import model_names
from assay.models.pricing import Pricer
from assay.models.replies import Call, Message, Reply, own_message, read_prompt
from assay.models.session import EnclosingModel, ModelSession, current_session, enclosing_model
from assay.models.settings import (
    ModelSettings,
    check_names,
    configured_terms,
    place_of,
    read_settings,
    shapes_request,
)
from assay.models.templates import Template
from assay.tracing.capture import Inside, ModelCall, claim_model_call

if TYPE_CHECKING:
    from assay.models.endpoint import Endpoint

ModelFunction = Callable[[list[Message]], Awaitable[Any]]
ModelSource: TypeAlias = "str | Model | ModelFunction"


class Model(ABC):
    """`await model(prompt)` is the reply's text, and `await model.chat(prompt)` all of it.

    A prompt is text, a list of messages in OpenAI's form, or an object with `messages` (and
    perhaps `tools`). Any other JSON value is sent as text.
    """

    remote = True
    resource: str | None = None
    """The name of its table in `assay.toml`."""
    template: Template | None = None
    """With one, what it is called with fills the template, and that is the prompt."""

    @property
    @abstractmethod
    def name(self) -> str:
        """The model's id."""

    @property
    def address(self) -> str:
        """Where calls go, with whatever else a gateway may route them by. It has no secret."""
        return ""

    @property
    def is_opaque(self) -> bool:
        """Whether its answers may depend on something that its identity does not show."""
        return False

    @abstractmethod
    def identity(self) -> Any:
        """What decides its answers. It holds no secret, and needs none."""

    def check(self) -> None:  # noqa: B027
        """Raise ConfigError if it could not be called, as for want of a key."""

    def __assay_identity__(self) -> Any:
        return [self.identity(), self.template.read().text] if self.template else self.identity()

    def __assay_variant__(self, values: Mapping[str, Any]) -> "Model":
        """This model with a variant's values as settings. Their `model` may be a whole other."""
        settings = dict(values)
        if self.template is not None:
            settings.setdefault("prompt", self.template.source)
        other = settings.get("model")
        if callable(other) or str(other).startswith("llm:"):
            return llm(settings.pop("model"), **self._written_settings(other) | settings)
        return llm(self, **self._prices_of(other) | settings)

    def _written_settings(self, other: Any) -> dict[str, Any]:
        """What `llm()` was told that also holds for another model."""
        return {}

    def _prices_of(self, other: str | None) -> dict[str, Any]:
        """The setting that keeps this model's prices from being taken for another's."""
        return {}

    @property
    def pricer(self) -> Pricer | None:
        return None

    def lacks_price(self) -> bool:
        """Whether it is clear, before any call, that calls cannot be priced."""
        return False

    async def __call__(self, prompt: Any) -> str:
        reply = await self.chat(prompt)
        answer = without_thinking(reply.text)
        if not answer and (problem := reply.shortfall()):
            raise RequestError(problem)
        return answer

    async def chat(
        self,
        prompt: Any,
        *,
        tools: Sequence[Mapping[str, Any]] | None = None,
        schema: Mapping[str, Any] | None = None,
        schema_optional: bool = False,
        **params: Any,
    ) -> Reply:
        """One call. `schema` asks for JSON of that shape, and `params` join the request's body.

        With `schema_optional`, an endpoint that has no structured output is asked without it.
        """
        session = current_session()
        if self.template is not None:
            prompt = session.resolve(self.template, self.template.read).fill(prompt)
        messages, own_tools = read_prompt(prompt)
        session.check_budget()
        call = Call(messages, tools or own_tools, schema, schema_optional, params)
        return await self._answer(call, session)

    def sync(self, prompt: Any) -> str:
        """`await model(prompt)`, for code that is not async."""
        return background.wait_for(self(prompt))

    def chat_sync(self, prompt: Any, **options: Any) -> Reply:
        """`await model.chat(prompt)`, for code that is not async."""
        return background.wait_for(self.chat(prompt, **options))

    @abstractmethod
    async def _answer(self, call: Call, session: ModelSession) -> Reply: ...

    async def _observe(
        self,
        ask: Awaitable[Reply],
        call: Call,
        session: ModelSession,
        model: str,
        provider: str,
        nested: Sequence[Usage] = (),
    ) -> Reply:
        """Trace and charge a call, unless it only wrapped the `nested` ones, which already are.

        A call to an endpoint is charged by its `Exchange`.
        """
        step, usage, served = None, Usage(calls=1), model
        is_endpoint = isinstance(self, EndpointModel)
        if capture := claim_model_call():
            # A function is handed the messages, and may change them.
            inputs = {"messages": call.messages if is_endpoint else to_json(call.messages)}
            step = ModelCall(capture, self.resource or model, model, provider, inputs)
        try:
            with nullcontext() if step is None else Inside(step):
                reply = await ask
            usage, served = reply.usage, reply.model
            if step is not None:
                step.model, step.usage, step.finish_reason = served, usage, reply.finish_reason
                step.outputs, step.end = own_message(reply.message), perf_counter()
            return reply
        except (TimeoutError, CancelledError):
            if provider == FUNCTION and step is not None:
                step.open_requests += 1
            raise
        finally:
            if (enclosing := enclosing_model.get()) is not None:
                enclosing.usages.append(usage)
            # Another library may report what a function used. `settle` then charges the trace.
            reported = provider == FUNCTION and usage.unpriced and step and step.has_children()
            if nested and step is not None:
                step.usage = None
            if not (nested or reported or is_endpoint):
                session.allowance.charge(served, usage.cost_usd)


class EndpointModel(Model):
    """A model behind HTTP. Its settings are read at its first call in each run."""

    def __init__(self, resource: str | None, arguments: Mapping[str, Any]) -> None:
        self.resource = resource
        self._arguments = dict(arguments)

    @property
    def name(self) -> str:
        return self._answering_settings().model

    @property
    def address(self) -> str:
        return self._resolve().routing

    def identity(self) -> Any:
        return self._answering_settings().identity()

    def check(self) -> None:
        self._resolve()

    @property
    def pricer(self) -> Pricer:
        return self._resolve().pricer

    def lacks_price(self) -> bool:
        endpoint = self._resolve()
        # An Azure deployment shows which model it is only by replying.
        settings = endpoint.settings
        return settings.provider != "azure" and not endpoint.pricer.knows(settings.model)

    def __repr__(self) -> str:
        return f"<model {self.resource or self._arguments.get('model')}>"

    def _written_settings(self, other: Any) -> dict[str, Any]:
        if not isinstance(other, str | EndpointModel):
            return {}
        return {name: value for name, value in self._arguments.items() if shapes_request(name)}

    def _prices_of(self, other: str | None) -> dict[str, Any]:
        table = current_project().settings.llm.get(self.resource or "", {})
        if other is None or not ("model" in table or "model" in self._arguments):
            return {}
        return {} if other == self.name else {"prices": to_builtins(configured_terms(other).prices)}

    def _answering_settings(self) -> ModelSettings:
        return read_settings(self.resource, self._arguments, access=False)

    def _resolve(self) -> "Endpoint":
        from assay.models.endpoint import Endpoint
        from assay.models.transport import register_header_secrets

        settings = read_settings(self.resource, self._arguments)
        register_header_secrets(settings.headers)
        return Endpoint(settings, place_of(self.resource))

    async def _answer(self, call: Call, session: ModelSession) -> Reply:
        endpoint = session.resolve(self, self._resolve)
        call = endpoint.complete_call(call)
        settings = endpoint.settings
        ask = endpoint.ask(call, session)
        return await self._observe(ask, call, session, settings.model, settings.provider)


class _GatewayModel(EndpointModel):
    def __init__(self, settings: ModelSettings, private: tuple[str, ...]) -> None:
        super().__init__(None, {"model": settings.model})
        self._settings = settings
        self._private = private

    def _answering_settings(self) -> ModelSettings:
        return self._settings

    def _resolve(self) -> "Endpoint":
        from assay.models.endpoint import Endpoint

        return Endpoint(self._settings, "The gateway", self._private, "the gateway")


class FunctionModel(Model):
    """An async function of the messages. It returns text, any JSON value, or a `Reply`."""

    def __init__(self, function: ModelFunction, settings: Mapping[str, Any]) -> None:
        name = getattr(function, "__name__", type(function).__name__)
        checked = read_settings(None, {"model": name, **settings})
        self._function = function
        self._name = checked.model
        self._prices = checked.prices
        self._pricer = Pricer(checked.prices)

    @property
    def name(self) -> str:
        return self._name

    @property
    def is_opaque(self) -> bool:
        return declared_version(self._function) is None

    def identity(self) -> Any:
        if declared := declared_version(self._function):
            return {"model": self._name, "version": declared}
        walk = CodeWalk(current_project().root)
        code = walk.version(self._function)
        wrapped = [llm(name).identity() for name in model_names(walk)]
        # Stored labels are keyed on a hash of this form, so its last field stays.
        return {"model": self._name, "code": code, "wraps": wrapped, "environment": {}}

    def __repr__(self) -> str:
        return f"<model {self._name}>"

    async def _answer(self, call: Call, session: ModelSession) -> Reply:
        nested: list[Usage] = []
        ask = self._ask(call, nested)
        return await self._observe(ask, call, session, self._name, FUNCTION, nested)

    async def _ask(self, call: Call, nested: list[Usage]) -> Reply:
        token = enclosing_model.set(EnclosingModel(self._prices, nested))
        try:
            result = self._function(with_parts(call.messages))
            if not inspect.isawaitable(result):
                raise UsageError(f"The model {self._name!r} must be async: use `async def`.")
            answer = await result
        finally:
            enclosing_model.reset(token)
        if answer is None:
            raise RequestError(f"The model {self._name!r} returned None in place of its reply.")
        reply = answer if isinstance(answer, Reply) else Reply(as_text(answer))
        usage = sum(nested, Usage()) if nested else replace(reply.usage, calls=1)
        if not (nested or usage.priced_usd):
            usage = self._pricer.price(replace(usage, unpriced=1), reply.model, self._name)
        return replace(reply, usage=usage, model=reply.model or self._name)


def llm(
    source: "ModelSource | UnsetType | None" = UNSET,
    /,
    *,
    prompt: str | os.PathLike[str] | None = None,
    **settings: Any,
) -> Model:
    """A model: `llm("llm:name")` from `assay.toml`, `llm(model=...)`, or `llm(async_function)`.

    `settings` are those of an `[llm.name]` table, and override the table's. `prompt` is a
    template with `{{fields}}`, or the path of one. The model may be left to an eval's variants.
    """
    model = _model_of(source, settings)
    template = source.template if isinstance(source, Model) else None
    if prompt is not None or template is not model.template:
        model = copy(model)
        model.template = template if prompt is None else Template(prompt)
    return model


def _model_of(source: "ModelSource | UnsetType | None", settings: dict[str, Any]) -> Model:
    if isinstance(source, EndpointModel) and type(source) is EndpointModel and settings:
        check_names(settings, "llm()")
        return EndpointModel(source.resource, source._arguments | settings)
    if callable(source):
        if isinstance(source, Model) and not settings:
            return source
        if isinstance(source, Model) or settings.keys() - {"model", "prices"}:
            raise UsageError(f"{source!r} cannot be given {', '.join(settings)}.")
        return FunctionModel(source, settings)
    check_names(settings, "llm()")
    if source is UNSET or (source is None and "model" in settings):
        return EndpointModel(None, settings)
    if isinstance(source, str) and source.startswith("llm:") and source != "llm:":
        return EndpointModel(source.removeprefix("llm:"), settings)
    raise UsageError(
        f'{source!r} is not a model. Use "llm:name" for the table [llm.name] of assay.toml, '
        'llm(model="...", base_url="..."), or an async function of the messages.'
    )


def gateway_model(base_url: str, model: str, authorization: str | None = None) -> Model:
    """A model that a server calls for someone else, with their `Authorization` header.

    Nothing is read from the environment or expanded. The credential lives only in this object,
    and is masked in whatever the gateway sends back.
    """
    headers = {"authorization": authorization} if authorization else {}
    whole = (authorization or "").strip()
    token = whole.rpartition(" ")[2]
    # A short token could be any word, so it is masked only after its scheme.
    secret = token if len(token) >= MIN_SECRET_LENGTH else whole
    settings = ModelSettings(model=model, base_url=base_url, api_key="", headers=headers)
    return _GatewayModel(settings, (secret,) if len(secret) >= MIN_SECRET_LENGTH else ())

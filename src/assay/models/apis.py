"""The model APIs that Assay reads, whichever client calls them."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from msgspec import Struct

from assay.core.spans import EMBEDDING, LLM
from assay.models import anthropic_wire, openai_wire, responses_wire, streams
from assay.models.pricing import Billing
from assay.models.replies import Reply


class Api(Struct, frozen=True):
    path: str
    """How its address ends."""
    marks: tuple[frozenset[str], ...]
    """A request has all the fields of one of these sets. Other services use these paths too."""
    read_prompt: Callable[[Mapping[str, Any]], Any]
    read_reply: Callable[[bytes], tuple[Reply, Billing]]
    join_stream: Callable[[Iterable[str]], streams.Joined]
    provider: str = "openai"
    step_type: str = LLM

    def recognises(self, request: Any) -> bool:
        return isinstance(request, dict) and any(fields <= request.keys() for fields in self.marks)


CHAT = Api(
    "/chat/completions",
    (frozenset({"messages"}),),
    lambda request: request["messages"],
    openai_wire.read_reply,
    streams.join_completion,
)
RESPONSES = Api(
    "/responses",
    # A stored prompt names its own model.
    (frozenset({"model"}), frozenset({"prompt"})),
    responses_wire.read_prompt,
    responses_wire.read_reply,
    streams.join_response,
)
MESSAGES = Api(
    "/messages",
    (frozenset({"model", "messages"}),),
    anthropic_wire.read_prompt,
    anthropic_wire.read_reply,
    streams.join_message,
    provider="anthropic",
)
EMBEDDINGS = Api(
    "/embeddings",
    (frozenset({"model", "input"}),),
    lambda request: request["input"],
    openai_wire.read_embeddings,
    streams.join_completion,
    step_type=EMBEDDING,
)


def api_at(path: str) -> Api | None:
    path = path.rstrip("/")
    for api in (CHAT, RESPONSES, MESSAGES, EMBEDDINGS):
        if path.endswith(api.path):
            return api
    return None

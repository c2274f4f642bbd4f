"""What a model is asked, and what it answers."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from msgspec import Struct

from assay.core.errors import UsageError
from assay.core.jsonform import as_text, decode, preview, to_json, valid_text
from assay.core.redaction import redact
from assay.core.spans import Usage
from assay.models.content import has_attachments
from assay.models.errors import RequestError

Message = dict[str, Any]
Finish = Literal["stop", "tool_calls", "length", "refusal"]


class Call(Struct, frozen=True, gc=False):
    """One request, in OpenAI's form whatever the provider."""

    messages: list[Message]
    tools: Sequence[Mapping[str, Any]] | None = None
    schema: Mapping[str, Any] | None = None
    schema_optional: bool = False
    params: Mapping[str, Any] = {}


class ToolRequest(Struct, frozen=True):
    """A tool call that a model asks for. `args` is the model's own text if that is not JSON."""

    name: str
    args: Any = {}
    id: str = ""
    extra_content: Any = None
    """Gemini's signature of its reasoning, which it wants back along with the result."""
    custom: bool = False
    """Whether it calls one of OpenAI's custom tools, whose `args` is free text."""

    @classmethod
    def parse(cls, name: str, arguments: Any, id: str, extra_content: Any = None) -> "ToolRequest":
        try:
            args = decode(arguments.strip() or "{}") if isinstance(arguments, str) else arguments
        except (ValueError, RecursionError):
            args = arguments
        return cls(name, {} if args is None else args, id, extra_content)

    def _in_message(self) -> dict[str, Any]:
        kind, field = ("custom", "input") if self.custom else ("function", "arguments")
        call = {"id": self.id, "type": kind, kind: {"name": self.name, field: as_text(self.args)}}
        return call | {"extra_content": self.extra_content} if self.extra_content else call


class Reply(Struct, frozen=True):
    """A model's whole answer."""

    text: str = ""
    tool_calls: tuple[ToolRequest, ...] = ()
    finish_reason: Finish = "stop"
    """ "length" is a reply cut short, and "refusal" one that the model or a filter declined."""
    usage: Usage = Usage(calls=1, unpriced=1)
    model: str = ""
    """As the provider names it, which may be more exact than the name that was asked for."""
    reasoning: Mapping[str, Any] = {}
    """Fields of the message that the provider wants back along with a tool's result."""

    @property
    def cost_usd(self) -> float | None:
        return self.usage.cost_usd

    @property
    def message(self) -> Message:
        """The reply in OpenAI's form, ready to append to the conversation."""
        message: Message = {"role": "assistant", "content": self.text}
        if self.tool_calls:
            message["content"] = self.text or None
            message["tool_calls"] = [call._in_message() for call in self.tool_calls]
            message.update(self.reasoning)
        return message

    def shortfall(self) -> str | None:
        """Why this is not a complete answer, if it is not."""
        if self.finish_reason == "length":
            return (
                f"The reply of {self.model!r} was truncated after {self.usage.tokens_out} output "
                "tokens. Raise its max_tokens, which reasoning also counts against."
            )
        if self.finish_reason == "refusal":
            return f"{self.model!r} refused to answer: {preview(redact(self.text))}."
        return None

    def json(self) -> Any:
        """The text as JSON, for a call that gave a `schema`."""
        if problem := self.shortfall():
            raise RequestError(problem)
        try:
            return decode(self.text)
        except (ValueError, RecursionError):
            said = preview(redact(self.text))
            raise RequestError(f"{self.model!r} did not answer in JSON: {said}.") from None


def read_prompt(prompt: Any) -> tuple[list[Message], Any]:
    """The messages, and any tools, that a case's input or a caller's prompt stands for."""
    if _is_conversation(prompt):
        return list(map(own_message, prompt)), None
    prompt = to_json(prompt)
    if isinstance(prompt, dict) and "messages" in prompt:
        if not _is_conversation(prompt["messages"]):
            raise UsageError(
                '"messages" must be a list of objects that each have a "role", '
                f"not {preview(prompt['messages'])}."
            )
        return prompt["messages"], prompt.get("tools")
    if _is_conversation(prompt):
        return prompt, None
    is_text = isinstance(prompt, str) or not has_attachments(prompt)
    return [{"role": "user", "content": as_text(prompt) if is_text else prompt}], None


def own_message(message: Message) -> Message:
    """A snapshot as JSON. It shares the text, which every later call of a chat sends again."""
    return {valid_text(str(name)): to_json(part) for name, part in message.items()}


def _is_conversation(value: Any) -> bool:
    return (
        isinstance(value, list)
        and len(value) > 0
        and all(isinstance(item, dict) and "role" in item for item in value)
        # A list of staff, each with a role, is data.
        and any("content" in item for item in value)
    )

"""A scripted model, for tests that run offline."""

import inspect
from typing import Any

from msgspec.structs import replace

from assay.config import current_project
from assay.core.codehash import code_version
from assay.core.errors import UsageError
from assay.core.jsonform import as_text
from assay.core.spans import FAKE, Usage
from assay.models.content import with_parts
from assay.models.model import Model
from assay.models.replies import Call, Message, Reply, ToolRequest
from assay.models.session import ModelSession


class FakeModel(Model):
    """Gives the replies of its script in order, and then repeats the last.

    A step is text, any JSON value, a `ToolRequest`, a `Reply`, an exception to raise, or a
    function of the messages that returns one of those. Calls are traced like any model's, cost
    nothing, and are kept in `calls`.
    """

    def __init__(self, *script: Any, name: str = "fake") -> None:
        if not script:
            raise UsageError("A FakeModel needs at least one reply.")
        self._script = script
        self._name = name
        self.calls: list[list[Message]] = []

    @property
    def name(self) -> str:
        return self._name

    def identity(self) -> Any:
        root = current_project().root
        script = [code_version(s, root) if callable(s) else as_text(s) for s in self._script]
        return {"model": self._name, "script": script}

    def __repr__(self) -> str:
        return f"<model {self._name}>"

    async def _answer(self, call: Call, session: ModelSession) -> Reply:
        return await self._observe(
            self._play(with_parts(call.messages)), call, session, self._name, FAKE
        )

    async def _play(self, messages: list[Message]) -> Reply:
        turn = len(self.calls)
        self.calls.append(messages)
        step = self._script[min(turn, len(self._script) - 1)]
        if callable(step):
            step = step(messages)
        if inspect.isawaitable(step):
            step = await step
        if isinstance(step, BaseException):
            raise step
        if isinstance(step, ToolRequest):
            request = replace(step, id=step.id or f"call_{turn}")
            step = Reply(tool_calls=(request,), finish_reason="tool_calls")
        reply = step if isinstance(step, Reply) else Reply(as_text(step))
        usage: Usage = replace(reply.usage, calls=1, unpriced=0)
        return replace(reply, usage=usage, model=self._name)

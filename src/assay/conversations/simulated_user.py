"""A model that plays the user. It is part of the test, and never of the system."""

import re
from functools import cache
from pathlib import Path
from string import Template
from typing import Any, Protocol

from msgspec import Struct

from assay.config import current_project
from assay.core.codehash import CodeWalk, declared_version
from assay.core.conversations import Ending
from assay.core.errors import UsageError
from assay.core.failures import describe_failure, is_infrastructure
from assay.core.jsonform import digest, valid_text
from assay.core.spans import Span
from assay.core.thinking import without_thinking
from assay.models.errors import RequestError
from assay.models.model import Model, ModelSource, llm
from assay.models.replies import Message
from assay.models.session import current_session
from assay.tracing.capture import Capture, capture_var

REVISION = 1
"""Raise it when the same reply could be read another way."""

_OPENING = "Hello. How can I help?"
_SILENCE = "(The assistant said nothing.)"
_ANYONE = "An ordinary user."
# Only at an end of the message, since elsewhere the user may be quoting the agent.
_SIGN_OFF = re.compile(r"\A[*`\s]*+\[(DONE|GIVE[ _]UP)\]|\[(DONE|GIVE[ _]UP)\][*`.!\s]*\Z", re.I)


class Cue(Struct, frozen=True):
    """All that the user is told: its part, and what each side has said aloud."""

    case: str
    repeat: int
    goal: str
    persona: str | None
    exchanges: list[tuple[str, str]]
    """The user's words and the agent's, turn by turn."""


class Utterance(Struct, frozen=True):
    """The user's next message, or with an `ending` its last words or its error."""

    text: str
    ending: Ending | None = None
    spans: tuple[Span, ...] = ()
    infrastructure: bool = False


class Speaker(Protocol):
    async def speak(self, cue: Cue) -> Utterance: ...


class SimulatedUser:
    """Made by `simulated`. It keeps nothing from one call to the next."""

    def __init__(
        self,
        model: ModelSource,
        *,
        instructions: str = "",
        temperature: float | None = None,
        version: str | None = None,
    ) -> None:
        if not isinstance(instructions, str):
            raise UsageError(f"A simulated user's instructions are text, not {instructions!r}.")
        self.model = llm(model)
        self._function = model if callable(model) and not isinstance(model, Model) else None
        self._instructions = instructions.strip()
        self._params: dict[str, Any] = {} if temperature is None else {"temperature": temperature}
        self._declared = version

    @property
    def version(self) -> str:
        settings = [REVISION, _template().template, self._instructions, self._params]
        if self._declared is not None and self.model.is_opaque:
            return digest([settings, self._declared])
        if self._function is not None and declared_version(self._function) is None:
            # A conversation cannot be had again with another user, so values count as code does.
            walk = CodeWalk(current_project().root, global_values=True)
            settings.append(walk.version(self._function))
        return digest([settings, self._declared, self.model.identity()])

    @property
    def is_opaque(self) -> bool:
        """Whether it could change, as by reading a file, while its version stays."""
        return self._declared is None and self.model.is_opaque

    def __repr__(self) -> str:
        return f"<simulated user {self.model!r}>"

    async def speak(self, cue: Cue) -> Utterance:
        """Its calls go in a trace of their own. Its failure is in the result, and is not raised."""
        outer = capture_var.get()
        capture = Capture(cue.case, cue.repeat)
        if outer and outer.replies:
            capture.replies, capture.began_on = outer.replies, outer.began_on
            capture.is_paced = False
        ending: Ending | None
        infrastructure = False
        try:
            text, ending = _read(await self._ask(cue), is_first=not cue.exchanges)
        except Exception as error:
            text, ending = describe_failure(error), "user_failed"
            infrastructure = is_infrastructure(error)
        finally:
            capture_var.set(outer)
        return Utterance(text, ending, current_session().settle(capture.finish()), infrastructure)

    async def _ask(self, cue: Cue) -> str:
        part = _template().substitute(goal=cue.goal, persona=cue.persona or _ANYONE)
        # The model is always the assistant of its own chat, so the roles are swapped.
        messages: list[Message] = [
            {"role": "system", "content": f"{part}\n\n{self._instructions}".strip()},
            {"role": "user", "content": _OPENING},
        ]
        for said, heard in cue.exchanges:
            messages.append({"role": "assistant", "content": said})
            messages.append({"role": "user", "content": heard if heard.strip() else _SILENCE})
        reply = await self.model.chat(messages, **self._params)
        if problem := reply.shortfall():
            raise RequestError(problem)
        return valid_text(without_thinking(reply.text)).strip()


simulated = SimulatedUser


@cache
def _template() -> Template:
    return Template(Path(__file__).with_name("user_prompt.txt").read_text(encoding="utf-8").strip())


def _read(reply: str, *, is_first: bool) -> tuple[str, Ending | None]:
    if not reply:
        raise RequestError("Its model's reply was empty.")
    if "[" not in reply or (mark := _SIGN_OFF.search(reply)) is None:
        return reply, None
    words = (reply[: mark.start()] + reply[mark.end() :]).strip("*` \n")
    if not is_first:
        return words, "goal_met" if (mark[1] or mark[2]).upper() == "DONE" else "gave_up"
    if not words:
        raise RequestError("It left without saying anything, so the agent was not tested.")
    return words, None

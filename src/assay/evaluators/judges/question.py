"""One question that a model is asked about many outputs: its prompt, its version, its answers."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from hashlib import blake2b
from pathlib import Path
from string import Template
from typing import Any

from msgspec import UNSET, Struct
from msgspec.structs import replace

from assay.config import current_project
from assay.core.attachments import AttachmentError
from assay.core.errors import EvaluatorError, UsageError, did_you_mean
from assay.core.jsonform import as_text, decode, digest, encode, preview, valid_text
from assay.core.lazy import late_pattern
from assay.core.redaction import redact
from assay.core.trials import Verdict
from assay.evaluators.judges.exhibits import Exhibits
from assay.evaluators.judges.parsing import UnreadableError, find_answer
from assay.evaluators.judges.scales import Scale
from assay.evaluators.judges.session import current_judge_session
from assay.evaluators.reading import answer_of
from assay.models.errors import RequestError
from assay.models.model import ModelSource, llm
from assay.models.replies import Message
from assay.tracing.capture import Step, current_capture

REVISION = 1
"""Raise it when a judge should count as another, so that its labels and verdicts all lapse."""
_ENTRY_FORMAT = 2
"""Of the cache. In format 1, a score passed an output that the judge had failed in other words."""

_ANSWER_FIELDS = ("reason", "verdict", "score", "passed")
_PART = late_pattern(r"<(\w+)-([0-9a-f]{16})>\n(.*?)\n</\1-\2>", re.DOTALL)


@cache
def prompt(name: str) -> str:
    return (Path(__file__).parent / "prompts" / f"{name}.txt").read_text(encoding="utf-8").strip()


def rubric_file(rubric: str | Path) -> Path | None:
    if isinstance(rubric, Path):
        return rubric
    if not isinstance(rubric, str) or not rubric.strip():
        raise UsageError(f"A rubric is text, or the path of a .md or .txt file, not {rubric!r}.")
    return Path(rubric) if rubric.endswith((".md", ".txt")) and "\n" not in rubric else None


def present(material: Mapping[str, Any]) -> str:
    """Each part between tags that carry a hash of all the parts, which no part can contain."""
    texts = {name: valid_text(as_text(v)) for name, v in material.items() if v is not UNSET}
    code = blake2b(encode(texts), digest_size=8).hexdigest()
    return "\n\n".join(f"<{name}-{code}>\n{text}\n</{name}-{code}>" for name, text in texts.items())


def presented(text: str) -> dict[str, str]:
    """The parts that `present` made this text of. Any other text has none."""
    if (first := _PART.match(text)) is None:
        return {}
    return {name: part for name, code, part in _PART.findall(text) if code == first[2]}


class _Prepared(Struct, frozen=True):
    briefing: list[Message]
    scope: str
    """The version, and the endpoint: two servers may give different models the same name."""


class Question:
    def __init__(
        self,
        model: ModelSource,
        template: str,
        rubric: str | Path,
        scale: Scale,
        parts: Sequence[str],
        examples: Sequence[Mapping[str, Any]],
        temperature: float | None,
    ) -> None:
        self.model = llm(model)
        if self.model.template is not None:
            raise UsageError("A judge writes its own prompt. Give it a model without prompt=.")
        self._template = template
        self._rubric = rubric
        self._scale = scale
        self._examples = [turn for each in examples for turn in self._example(each, parts)]
        self._params: dict[str, Any] = {} if temperature is None else {"temperature": temperature}

    @property
    def version(self) -> str:
        return self._version(self._briefing())

    @property
    def categories(self) -> dict[str, bool]:
        """Whether each label that the model may give is a pass."""
        return {label: self._scale.read({"verdict": label}).passed for label in self._scale.labels}

    async def ask(self, material: Mapping[str, Any], *, keep: bool = False) -> Verdict:
        """With `keep`, the judge's trace has the material even if the cache answers."""
        exhibits = Exhibits(
            {k: answer_of(part) if k.startswith("output") else part for k, part in material.items()}
        )
        shown = present(exhibits.material)
        session = current_judge_session()
        if session is None:
            return await self._ask_model(self._briefing(), shown, exhibits)
        prepared = session.prepare(self, self._prepare)
        # A function may add to the request, as from a file, so an equal key would prove nothing.
        if not session.shares() or self.model.is_opaque:
            return await self._ask_model(prepared.briefing, shown, exhibits)
        capture = current_capture()
        repeat = capture.repeat if capture else 0
        key = blake2b(encode((prepared.scope, repeat, shown)), digest_size=20).hexdigest()
        verdict = await session.once(
            key,
            lambda: self._ask_model(prepared.briefing, shown, exhibits),
            self._store,
            self._recall,
        )
        if keep and capture and verdict.cached:
            asked = {"messages": [{"role": "user", "content": shown}]}
            Step(capture, "judge cache", "op", asked).succeed(self._scale.write(verdict))
        return verdict

    async def _ask_model(self, briefing: list[Message], shown: str, exhibits: Exhibits) -> Verdict:
        content = shown
        for _ in range(2):
            text = await self._reply([*briefing, exhibits.message(content)])
            try:
                answer = find_answer(text, self._scale.keys, shown, self._scale.labels)
                return self._scale.read(answer)
            except UnreadableError as error:
                problem = str(error)
            content = f"{shown}\n\n{Template(prompt('reask')).substitute(problem=problem)}"
        raise EvaluatorError(
            f"The judge was asked twice, and its reply could not be used, because {problem}: "
            f"{preview(redact(text))}"
        )

    async def _reply(self, messages: list[Message]) -> str:
        try:
            reply = await self.model.chat(
                messages, schema=self._scale.schema, schema_optional=True, **self._params
            )
        except (RequestError, AttachmentError) as error:
            raise EvaluatorError(str(error)) from None
        # What comes before the cut may be a draft or a quotation, so none of it is read.
        if problem := reply.shortfall():
            raise EvaluatorError(problem)
        return reply.text

    def _store(self, verdict: Verdict) -> bytes:
        return encode({"format": _ENTRY_FORMAT, **self._scale.write(verdict)})

    def _recall(self, entry: bytes) -> Verdict | None:
        with suppress(ValueError, TypeError, AttributeError, UnreadableError):
            answer = decode(entry)
            if not (answer.get("format") == 1 and answer.get("passed")):
                return replace(self._scale.read(answer), cached=True)
        return None

    def _prepare(self) -> _Prepared:
        briefing = self._briefing()
        return _Prepared(briefing, f"{self._version(briefing)} {self.model.address}")

    def _version(self, briefing: list[Message]) -> str:
        model = self.model.identity()
        return digest([REVISION, briefing, self._scale.settings, self._params, model])

    def _briefing(self) -> list[Message]:
        system = Template(prompt(self._template)).substitute(
            rubric=self.read_rubric(),
            material=prompt("material"),
            worst=f"{self._scale.bounds[0]:g}",
            best=f"{self._scale.bounds[1]:g}",
            labels=", ".join(encode(label).decode() for label in self._scale.labels),
        )
        return [{"role": "system", "content": system}, *self._examples]

    def read_rubric(self) -> str:
        if isinstance(self._rubric, str):
            return self._rubric.strip()
        path = current_project().root / self._rubric
        try:
            text = path.read_text(encoding="utf-8-sig").strip()
        except (OSError, ValueError) as error:
            raise UsageError(
                f"Cannot read the rubric {str(self._rubric)!r}: {error}. A rubric that ends in .md "
                "or .txt names a UTF-8 file in the project; end a sentence with a full stop."
            ) from error
        if not text:
            raise UsageError(f"The rubric {path} is empty.")
        return text

    def _example(self, example: Mapping[str, Any], parts: Sequence[str]) -> list[Message]:
        known = (*parts, *_ANSWER_FIELDS)
        outputs = [part for part in parts if part.startswith("output")]
        if not isinstance(example, Mapping) or not all(part in example for part in outputs):
            raise UsageError(
                f"An example is a dict with {', '.join(outputs)} and {self._scale.keys[0]}, "
                f"not {preview(example)}."
            )
        for name in example:
            if name not in known:
                raise UsageError(f"An example has no field {name!r}.{did_you_mean(name, known)}")
        try:
            answer = self._scale.write(self._scale.read(example))
        except UnreadableError as error:
            raise UsageError(f"The example {preview(example)} cannot be used: {error}.") from None
        exhibits = Exhibits({part: example.get(part, UNSET) for part in parts})
        return [
            exhibits.message(present(exhibits.material)),
            {"role": "assistant", "content": as_text(answer)},
        ]

"""Reads what a generator yielded as the one text that its chunks spell."""

from typing import Any

from assay.core.fields import dig


class StreamedText(str):
    """The text of a stream. It equals the list of its chunks too, as it does for `exact()`."""

    chunks: list[Any]

    def __eq__(self, other: object) -> bool:
        return self.chunks == other if isinstance(other, list) else str.__eq__(self, other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__


def joined(chunks: list[Any]) -> Any:
    """Chunks of text or of bytes as one. Any other items stay the list that they are."""
    if all(isinstance(chunk, bytes) for chunk in chunks):
        return b"".join(chunks)
    texts = chunks
    if not all(isinstance(chunk, str) for chunk in chunks):
        texts = [chunk_text(chunk) for chunk in chunks]
        if not any(texts) or not all(isinstance(text, str | None) for text in texts):
            return chunks
    text = StreamedText("".join(filter(None, texts)))
    text.chunks = chunks
    return text


def chunk_text(chunk: Any) -> Any:
    """The text of a chunk of OpenAI's or LangChain's. Anything else is unchanged."""
    if isinstance(chunk, str | None):
        return chunk
    if dig(chunk, "object") == "chat.completion.chunk":
        return dig(chunk, "choices.0.delta.content") or None
    return dig(chunk, "content") if dig(chunk, "type") == "AIMessageChunk" else chunk

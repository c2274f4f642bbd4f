"""What a record keeps of a model call, so that a later run can be given the same reply."""

import zlib
from collections.abc import Iterable
from functools import cache
from typing import Any

from msgspec import Struct

# What most replies hold, so that even a short one packs well. It is part of the record's format.
_COMMON_TEXT = (
    b'event: response.output_text.delta\ndata: {"type":"response.output_item.done","output_index":'
    b'"created_at":"status":"completed","output":[{"type":"output_text","annotations":[],'
    b'"input_tokens_details":"output_tokens_details":"content_block_delta","text_delta",'
    b'{"id":"msg_","type":"message","content":[{"type":"text","text":"tool_use","input":'
    b'"stop_reason":"end_turn","stop_sequence":null,"usage":{"input_tokens":"output_tokens":'
    b'"cache_creation_input_tokens":0,"cache_read_input_tokens":0,.chunk","delta":data: [DONE]\n\n'
    b'"tool_calls":[{"id":"call_","type":"function","function":{"name":"arguments":"{\\"'
    b'{"id": "chatcmpl-", "object": "chat.completion", "created": , "model": "gpt-", "choices": '
    b'[{"index": 0, "message": {"role": "assistant", "content": "", "refusal": null}, "logprobs": '
    b'null, "finish_reason": "stop"}], "usage": {"prompt_tokens": , "completion_tokens": , '
    b'"total_tokens": , "prompt_tokens_details": {"cached_tokens": 0, "audio_tokens": 0}, '
    b'"completion_tokens_details": {"reasoning_tokens": 0}}, "system_fingerprint": "service_tier"'
)
_MOST_BYTES = 1 << 28


class Recording(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """The prompt is in the call's step, so it is not kept again here."""

    request: str
    """A hash of all that decides the reply."""
    settings: str
    """A hash of the part that is not the prompt: the address, model, tools and parameters."""
    reply: bytes = b""
    """Packed. It is empty for an error, a retry, an unfinished stream, or one with a secret."""
    streamed: bool = False
    waited: tuple[float, float] | None = None
    """Only if it was replayed: when the live call began, and how many seconds it took."""
    spelt_out: dict[str, Any] | None = None
    """What `settings` stands for. Only the first of a run's calls with those settings has it."""
    paced: bool = False
    """Whether it was replayed in the time that it took live, since a deadline may have been set."""
    first_token: float | None = None
    """Only if it was replayed: the seconds that the live call took to stream its first token."""
    credentials: tuple[str, ...] = ()
    """For each that the request had, marks of the variables that held it and of its value."""
    cuts: tuple[int, ...] = ()
    """The length of each part in which a stream arrived, unless each was one event."""
    pause: tuple[int, float] | None = None
    """The part before which a slow stream paused longest, and for how many seconds."""

    def is_authorised_like(self, other: "Recording") -> bool:
        """Whether each credential is the other's, or was rotated in the same variable."""
        return len(self.credentials) == len(other.credentials) and all(
            set(ours.split()).intersection(theirs.split())
            for ours, theirs in zip(self.credentials, other.credentials, strict=True)
        )


def pack(body: bytes) -> bytes:
    # Setting up a window of the full size would cost a short reply more than packing it.
    bits = min((len(_COMMON_TEXT) + len(body) + 512).bit_length(), zlib.MAX_WBITS)
    packer = _primed(bits).copy()
    return packer.compress(body) + packer.flush()


@cache
def _primed(bits: int) -> "zlib._Compress":
    return zlib.compressobj(3, wbits=bits, memLevel=4, zdict=_COMMON_TEXT)


def unpack(reply: bytes) -> bytes | None:
    """None if there is no reply, or it is damaged."""
    unpacker = zlib.decompressobj(zdict=_COMMON_TEXT)
    try:
        body = unpacker.decompress(reply, _MOST_BYTES)
    except zlib.error:
        return None
    return body if unpacker.eof else None


def seconds_saved(recordings: Iterable[Recording | None]) -> float:
    """How long the replayed ones took when they were live. Calls that overlapped count once."""
    total = reached = 0.0
    for start, seconds in sorted(
        each.waited for each in recordings if each and each.waited and not each.paced
    ):
        total += max(start + seconds - max(start, reached), 0)
        reached = max(reached, start + seconds)
    return total

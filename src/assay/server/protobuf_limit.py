"""Counts a protobuf body's messages without building them.

An empty message takes 2 bytes in a body and 80 times that in memory, and the parser has no limit.
"""

from google.protobuf.descriptor import Descriptor

_VARINT, _DELIMITED = 0, 2
_FIXED_WIDTHS = {1: 8, 5: 4}


def has_more_messages(body: bytes, kind: Descriptor, limit: int) -> bool:
    """Raises LookupError or ValueError for a body that is malformed."""
    if len(body) <= 2 * limit:
        return False
    count, waiting = 0, [(kind, 0, len(body))]
    while waiting:
        kind, at, end = waiting.pop()
        while at < end:
            tag, at = _varint(body, at)
            if tag & 7 == _VARINT:
                at = _varint(body, at)[1]
            elif tag & 7 == _DELIMITED:
                length, at = _varint(body, at)
                field = kind.fields_by_number.get(tag >> 3)
                if field is not None and field.message_type is not None:
                    waiting.append((field.message_type, at, at + length))
                    count += 1
                    if count > limit:
                        return True
                at += length
            else:
                at += _FIXED_WIDTHS[tag & 7]
        if at != end:
            raise ValueError("a field runs past its message")
    return False


def _varint(body: bytes, at: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        byte, at = body[at], at + 1
        value |= (byte & 127) << shift
        if byte < 128:
            return value, at
    raise ValueError("a number is too long")

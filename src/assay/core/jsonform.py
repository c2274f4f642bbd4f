"""The JSON form of any Python value, and hashes of it."""

import dataclasses
import gc
import math
from collections.abc import Mapping
from hashlib import blake2b
from pathlib import PurePath
from typing import Any

import msgspec

from assay.core.redaction import mask_secrets, notice_new_variables
from assay.core.text import valid_text as valid_text

MAX_DEPTH = 128


def describe_object(value: Any) -> Any:
    """Stand-ins for the types that msgspec does not know. A mock has every attribute."""
    if hasattr(type(value), "model_dump"):
        return value.model_dump()
    if hasattr(type(value), "_repr_png_") and (image := value._repr_png_()):
        return image
    if hasattr(type(value), "tolist"):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, PurePath):
        return str(value)
    for number in (int, float):
        if isinstance(value, number):
            return number(value)
    return repr(value)


encode = msgspec.json.Encoder(enc_hook=describe_object).encode
encode_into = msgspec.json.Encoder(enc_hook=describe_object).encode_into
decode = msgspec.json.Decoder().decode
_encode_sorted = msgspec.json.Encoder(enc_hook=describe_object, order="sorted").encode


def to_json(value: Any) -> Any:
    """A snapshot of `value` made of JSON's own types. It never raises.

    Bytes become base64, times ISO 8601, dataclasses and models objects, and a float that JSON
    lacks the text "nan", "inf" or "-inf". Anything else becomes its `repr`.
    """
    if type(value) is str:
        return valid_text(value)
    try:
        data = encode(value)
        if not nests_too_deeply(data):
            copy = decode(data)
            # msgspec writes NaN as null, so a null is trusted only if nothing has changed.
            if b"null" not in data or (type(value) is type(copy) and copy == value):
                return copy
    except Exception:
        pass
    return _convert(value, ())


def _convert(value: Any, parents: tuple[int, ...]) -> Any:
    kind = type(value)
    if value is None or kind is bool:
        return value
    if kind is int:
        # Python refuses to write or read much longer numbers in decimal.
        return value if value.bit_length() < 14_000 else hex(value)
    if kind is str:
        return valid_text(value)
    if kind is float:
        return value if math.isfinite(value) else str(value)
    if id(value) in parents or len(parents) >= MAX_DEPTH:
        return "<circular or nested too deeply>"
    parents = (*parents, id(value))
    if isinstance(value, dict):
        return {_key(key): _convert(item, parents) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_convert(item, parents) for item in value]
    try:
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            plain = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        else:
            plain = msgspec.to_builtins(value, enc_hook=describe_object)
    except Exception:
        return f"<{kind.__qualname__}>"
    return _convert(plain, parents)


def _key(key: Any) -> str:
    form = _convert(key, ())
    return form if isinstance(form, str) else encode(form).decode()


def nests_too_deeply(data: bytes) -> bool:
    """Whether JSON text nests past `MAX_DEPTH`. Malformed text is left for its parser to refuse."""
    if data.count(b"[") + data.count(b"{") <= MAX_DEPTH:
        return False
    try:
        return any_too_deep([decode(data)])
    except RecursionError:
        return True
    except ValueError:
        return False


def any_too_deep(parsed: list[Any]) -> bool:
    """Whether any of these values, which are of JSON's own types, nests past `MAX_DEPTH`."""
    for _ in range(MAX_DEPTH):
        if not (parsed := gc.get_referents(*parsed)):  # The items of each list and dict.
            return False
    return any(type(item) is dict or type(item) is list for item in parsed)


def as_text(value: Any) -> str:
    """Text as it is, and anything else as compact JSON."""
    return value if isinstance(value, str) else encode(to_json(value)).decode()


def preview(value: Any, limit: int = 200) -> str:
    """JSON for a message, cut to `limit` characters. Text keeps its quotes: "7" is not 7."""
    # Masked before it is cut, since half a secret would no longer be recognised.
    notice_new_variables()
    text = encode(mask_secrets(to_json(value))).decode()
    return text if len(text) <= limit else text[: limit - 1] + "…"


def canonical(value: Any) -> bytes:
    """JSON with sorted keys, the same on every machine."""
    try:
        return _encode_sorted(value)
    except (TypeError, ValueError, RecursionError):
        return _encode_sorted(to_json(value))


def digest(value: Any) -> str:
    """A 16-character hash of a value's canonical JSON."""
    return blake2b(canonical(value), digest_size=8).hexdigest()

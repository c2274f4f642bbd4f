"""Reads a request's query and headers: which may choose the reply, and which only let it in."""

import re
from collections.abc import Iterable, Mapping
from hashlib import blake2b
from urllib.parse import unquote

from msgspec import Struct

from assay.core.credentials import MIN_SECRET_LENGTH, credentials_in
from assay.core.redaction import is_secret_name

# Other secret names, such as `X-Routing-Key` and `Cookie`, may just as well choose a model.
_CREDENTIAL = re.compile(
    r"key|(?:.*[-_.])?(?:(?:api|access|subscription)[-_]?key|token|secret|passw(?:or)?d"
    r"|credentials?|auth(?:orization)?)",
    re.IGNORECASE,
)
_ABOUT_THE_TRANSFER = re.compile(
    r"connection|user-agent|baggage|accept(?:-encoding)?|content-length|x-b3-.*"
    # A replayed reply has no headers, so code that begins to ask for them is run live.
    r"|x-stainless-(?!raw-response).*"
    r"|.*(?:trace|idempotency|(?:request|correlation|session)[-_]?id).*",
    re.IGNORECASE,
)
_UNGUESSABLE_LENGTH = 16

PROXY = "proxy-auth"
"""The header under which a request's proxy is given, so that it counts as a credential."""
TRUST = "tls-auth"
"""The same, for which servers a client trusts."""

Pairs = tuple[tuple[str, str], ...]


class Envelope(Struct, frozen=True, gc=False):
    routing: dict[str, str]
    """The address, and a hash of each value that may choose a model or a feature."""
    credentials: tuple[str, ...]
    """As a `Recording` keeps them."""
    access: int
    """Tells these very credentials from others, within this process."""
    secrets: tuple[str, ...]
    """What must be masked if a body repeats it. No record gets these."""

    def __repr__(self) -> str:
        return f"<envelope for {self.routing['sent to']}>"


def short_hash(data: bytes, size: int) -> str:
    return blake2b(data, digest_size=size).hexdigest()


def may_matter(header: str) -> bool:
    return bool(_CREDENTIAL.fullmatch(header)) or not _ABOUT_THE_TRANSFER.fullmatch(header)


def read_envelope(
    environment: Mapping[str, str], address: str, query: str, headers: Pairs
) -> Envelope:
    """`environment` has the variables in which a key may be rotated."""
    parameters = (pair.partition("=")[::2] for pair in query.split("&") if pair)
    given = [("query", name, unquote(value)) for name, value in parameters]
    given += [("header", name.lower(), value) for name, value in headers if may_matter(name)]
    implied = ("header", "host", address.split("/")[2])
    routing, marks, access = {"sent to": address}, [], [address]
    for kind, name, value in sorted(each for each in given if each != implied):
        place = f"{kind} {name}"
        if _CREDENTIAL.fullmatch(name):
            marks.append(" ".join(_marks(place, value, environment.items())))
            access += place, value
            continue
        if is_secret_name(name):
            # A variable may as well hold the name of a route, which is no key to rotate.
            keys = (each for each in environment.items() if any(credentials_in(*each)))
            mark = _marks(place, value, keys)[0]
        else:
            mark = short_hash(value.encode(errors="replace"), 4)
        routing[place] = f"{routing.get(place, '')}#{mark}"
    sent = (value.rpartition(" ")[2] for _, name, value in given if is_secret_name(name))
    secrets = tuple(secret for secret in sent if len(secret) >= MIN_SECRET_LENGTH)
    return Envelope(routing, tuple(marks), hash(tuple(access)), secrets)


def _marks(place: str, value: str, variables: Iterable[tuple[str, str]]) -> list[str]:
    """One for each variable that holds the secret, and one of too few bits to recover it from."""
    secret = value.rpartition(" ")[2]
    holders = sorted(name for name, held in variables if secret and held.strip() in (secret, value))
    forms = [(f"{value.removesuffix(secret)}${name}", 3) for name in holders]
    forms.append((value, 2 if len(secret) >= _UNGUESSABLE_LENGTH else 1))
    return [short_hash(f"{place} {form}".encode(errors="replace"), size) for form, size in forms]

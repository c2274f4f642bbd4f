"""A database's URL, taken apart so that its password stays out of every message."""

from collections.abc import Sequence
from urllib.parse import parse_qsl, unquote, urlsplit

from msgspec import Struct

from assay.core.errors import StoreError
from assay.core.redaction import register_secret


class Address(Struct, frozen=True):
    scheme: str
    user: str | None
    password: str | None
    host: str | None
    port: int | None
    database: str | None
    options: dict[str, str]

    @property
    def public(self) -> str:
        port = "" if self.port is None else f":{self.port}"
        return f"{self.host or self.options.get('host', '')}{port}/{self.database or ''}"

    def __repr__(self) -> str:
        return f"Address({self.public!r})"


def parse_address(url: str, schemes: Sequence[str], password: str | None = None) -> Address:
    """`password`, when given, takes the place of the URL's own."""
    # The URL is never repeated: in a malformed one, any part may be a piece of the password.
    refusal = StoreError(
        f"The store's url must look like {schemes[0]}://user:password@host:port/database. "
        "Percent-encode any / ? # or @ outside those places, or give `password` on its own."
    )
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:
        raise refusal from None
    if parts.scheme not in schemes or "@" in parts.path + parts.query + parts.fragment:
        raise refusal
    options = dict(parse_qsl(parts.query))
    in_query = options.pop("password", None)
    password = password or unquote(parts.password or "") or in_query
    register_secret(password)
    user, host, database = (
        unquote(part or "") or None for part in (parts.username, parts.hostname, parts.path[1:])
    )
    return Address(parts.scheme, user, password, host, port, database, options)

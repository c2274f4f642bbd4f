"""Describes the way that an httpx request takes to its server, which a replay skips."""

import asyncio
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from weakref import ref

from assay.core.jsonform import digest
from assay.core.sources import is_project_file
from assay.models.envelope import PROXY, TRUST, Pairs

_FEW_AUTHORITIES = 20
_USUAL_CONNECTIONS = 100
_USUAL_SECONDS = 5.0
"""The last two are httpx's defaults."""


def runs_own_code(httpx: Any, transport: Any) -> bool:
    """Whether the transport is the project's, or hands the request to code in this process."""
    if isinstance(transport, (httpx.ASGITransport, httpx.WSGITransport, httpx.MockTransport)):
        return True
    return is_project_file(getattr(sys.modules.get(type(transport).__module__), "__file__", None))


def has_left_its_loop(transport: Any) -> bool:
    """Whether it was first used in another event loop, where its open connections would be."""
    loop = asyncio._get_running_loop()
    return loop is not None and vars(transport).setdefault("_assay_loop", ref(loop))() is not loop


def own_trust(transport: Any) -> Pairs:
    """Its TLS settings, unless it trusts the public authorities, which differ among machines."""
    if "_assay_trust" not in (kept := vars(transport)):  # A handshake may add to the authorities.
        trust = None
        with suppress(AttributeError, NotImplementedError):  # truststore lists no authorities.
            context = transport._pool._ssl_context
            if not context.verify_mode:
                trust = "anyone"
            elif 0 < context.cert_store_stats()["x509"] <= _FEW_AUTHORITIES:
                trust = digest(sorted(map(bytes.hex, context.get_ca_certs(True))))
        kept["_assay_trust"] = ((TRUST, trust),) if trust else ()
    found: Pairs = kept["_assay_trust"]
    return found


def obstacles(transport: Any, timeouts: Mapping[str, float | None]) -> Pairs:
    """What can stop a request before a server sees it, in the form of headers.

    A proxy counts as a credential, since one live call shows whether it works. Tight limits may
    fail only under load, so they make another request. The limit on reading is held against each
    reply, so those that are no tighter are left out.
    """
    found = []
    pool = getattr(transport, "_pool", None)
    if proxy := getattr(pool, "_proxy_url", None):
        found.append((PROXY, repr(proxy).replace(" ", "")))
    usual = min(timeouts.get("read") or _USUAL_SECONDS, _USUAL_SECONDS)
    limits = {name: at for name, at in timeouts.items() if at is not None and at < usual}
    if (most := getattr(pool, "_max_connections", _USUAL_CONNECTIONS)) < _USUAL_CONNECTIONS:
        found.append(("connections", f"{most} {timeouts.get('pool')}"))
    if limits:
        found.append(("timeouts", repr(limits)))
    return tuple(found)

"""Refuses a server that may be running this branch's code, by the first bytes sent to it.

A server that the old code started and one of `shared_services` are let through. So is a model's
API, which is doubted where it is near enough to be the application's own.
"""

from __future__ import annotations

import re
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from ipaddress import ip_address
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from weakref import WeakKeyDictionary

from .layout import Layout
from .listeners import listener_at

_HEAD_BYTES = 8192
_TLS_HANDSHAKE = b"\x16\x03"
OLLAMA_PORT = 11434
_REQUEST = re.compile(rb"([A-Z]+) (\S+) HTTP/1\.[01]\r\n")
_HOST = re.compile(rb"(?i)\r\nhost: *(\S+)")
# The APIs of OpenAI, Anthropic, Gemini and Bedrock, and OpenTelemetry's export.
_MODEL_PATH = re.compile(
    r"(/chat/completions|/embeddings|/v1/(completions|responses|messages|models|traces|metrics|logs)"
    r"|/models/[^/]+:\w+|/model/[^/]+/(converse|invoke)[\w-]*)$"
)
_MODEL_CLIENT = re.compile(rb"(?i)\r\n(user-agent: \w*openai/|anthropic-version:)")
LOCAL_HOSTS = ("localhost", "127.0.0.1", "::1", "0.0.0.0")


def watch_servers(layout: Layout) -> None:
    # Where each connection that has not yet been judged leads.
    unjudged: WeakKeyDictionary[Any, tuple[str, int | None]] = WeakKeyDictionary()
    speaks_http: WeakKeyDictionary[Any, bool] = WeakKeyDictionary()
    names: dict[int, str] = {}

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "socket.getaddrinfo" and arguments[0] and isinstance(arguments[1], int):
            host = arguments[0]
            names[arguments[1]] = host.decode() if isinstance(host, bytes) else host
        elif event == "socket.connect" and arguments[0].type == socket.SOCK_STREAM:
            address = arguments[1]
            with suppress(TypeError):
                unjudged[arguments[0]] = (
                    address[:2] if isinstance(address, tuple) else (address, None)
                )

    def sent(connection: Any, data: Any) -> None:
        head = bytes(memoryview(data).cast("B")[:_HEAD_BYTES]) if data else b""
        request = _REQUEST.match(head)
        if head and connection in unjudged:
            layout.note("port", str(unjudged[connection][1]))
        if request and (connection in unjudged or connection in speaks_http):
            unjudged.pop(connection, None)
            speaks_http[connection] = True
            _require_model(layout, request[1].decode(), request[2].decode("latin-1"), head)
        elif head and (address := unjudged.pop(connection, None)):
            host, port = address
            aliases = {str(host), names.get(port or 0, str(host))}
            if not head.startswith(_TLS_HANDSHAKE) and not any(
                _is_known(layout, alias, port) for alias in aliases
            ):
                raise _refusal(layout, names.get(port or 0, str(host)), port)

    def sending(original: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(original)
        def send(self: Any, data: Any, *arguments: Any, **options: Any) -> Any:
            if original.__name__ == "sendmsg":
                data = list(data)
                layout.timed(sent, self, data[0] if data else b"")
            else:
                layout.timed(sent, self, data)
            return original(self, data, *arguments, **options)

        return send

    def securing(original: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(original)
        def do_handshake(self: Any, *arguments: Any, **options: Any) -> Any:
            if not self.server_side:
                with suppress(AttributeError, OSError):  # An SSLObject has no socket.
                    layout.note("port", str(self.getpeername()[1]))
                unjudged[self] = self.server_hostname or "", None
            return original(self, *arguments, **options)

        return do_handshake

    def listening(original: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(original)
        def listen(self: socket.socket, *arguments: Any) -> None:
            original(self, *arguments)
            own = self.getsockname()
            with layout.looking():
                _marker(layout, own[1] if isinstance(own, tuple) else str(own)).touch()

        return listen

    patches = [(socket.socket, name, sending) for name in ("send", "sendall", "sendmsg")]
    patches.append((socket.socket, "listen", listening))
    with suppress(ImportError):
        import ssl

        secure: tuple[Any, ...] = (ssl.SSLSocket, ssl.SSLObject)
        for kind in secure:
            patches += [(kind, "send", sending), (kind, "write", sending)]
            patches.append((kind, "do_handshake", securing))
    for owner, name, wrap in patches:
        if hasattr(owner, name):
            setattr(owner, name, wrap(getattr(owner, name)))
    layout.listen(("socket.getaddrinfo", "socket.connect"), audit)


def require_no_application(layout: Layout, url: str, *, is_model: bool = False) -> None:
    """Refuse a URL that is not known to be a model's, the old code's own, or shared."""
    try:
        parts = urlsplit(url if "://" in url else f"//{url}")
        host, port, path = parts.hostname or "", parts.port, parts.path.rstrip("/")
    except ValueError:
        host, port, path = url.split("/")[2 if "://" in url else 0], None, ""
    is_model = is_model or bool(_MODEL_PATH.search(path)) or path.endswith("/v1")
    is_model = is_model or port == OLLAMA_PORT
    if _is_known(layout, host, port, is_model=is_model):
        return
    if not is_model:
        raise _refusal(layout, host, port)
    server = host if port is None else f"{host}:{port}"
    fix = (
        "Have the application start that server itself, on a free port. If it is the same for "
        f'both sides, add shared_services = ["{server}"] to assay.toml.'
    )
    if host in LOCAL_HOSTS:
        listener = listener_at(layout, port or (443 if url.startswith("https:") else 80))
        if listener.file:
            raise layout.refuse(
                f"The old code called {server}, which is served by this branch's "
                f"{listener.file}. {fix}"
            )
        may_be_own = not listener.is_unrelated
    else:
        with layout.looking():
            may_be_own = _is_private(host)
    if layout.has_modelfile if port == OLLAMA_PORT else may_be_own:
        layout.note(
            "doubt",
            f"The old code called {server}, which speaks a model's API but may be running this "
            f"branch's code. {fix}",
        )


@cache
def _is_private(host: str) -> bool:
    """Whether it is on this machine or its network, as a container is and a provider is not."""
    with suppress(OSError, ValueError):
        return not all(
            ip_address(found[4][0]).is_global for found in socket.getaddrinfo(host, None)
        )
    return False  # Only a proxy can reach it.


def _require_model(layout: Layout, method: str, target: str, head: bytes) -> None:
    if method != "CONNECT":
        host = found[1].decode("latin-1") if (found := _HOST.search(head)) else ""
        url = f"http://{host}{target}" if target[0] == "/" else target
        require_no_application(layout, url, is_model=_MODEL_CLIENT.search(head) is not None)
        parts = urlsplit(url)
        is_upload = method != "GET" and not _MODEL_PATH.search(parts.path)
        if is_upload and not _is_known(layout, parts.hostname or "", parts.port, is_model=True):
            layout.note("upload", parts.netloc)


def _is_known(layout: Layout, host: str, port: int | None, *, is_model: bool = False) -> bool:
    with layout.looking():
        if (port is None or host in LOCAL_HOSTS) and _marker(layout, port or host).exists():
            return True
    hosts = LOCAL_HOSTS if host in LOCAL_HOSTS else (host,)
    spellings = (spelling for alias in hosts for spelling in (alias, f"{alias}:{port}"))
    listed = layout.shared_services.intersection(spellings)
    if listed and not is_model:
        layout.note("service", min(listed))
    return bool(listed)


def _marker(layout: Layout, address: int | str) -> Path:
    """The file that says that a watched process listens at a port, or at a socket's path."""
    name = re.sub(r"\W", "_", str(address))[-200:]
    return layout.scratch / f"listens-{name}"


def _refusal(layout: Layout, host: str, port: int | None) -> Exception:
    server = host if port is None else f"{host}:{port}"
    return layout.refuse(
        f"The old code called {server}, which is not a model's API and may be running this "
        "branch's code. If this repository neither runs in it nor fills it with data, add "
        f'shared_services = ["{server}"] to assay.toml.'
    )

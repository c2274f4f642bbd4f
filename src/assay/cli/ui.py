"""`assay ui`."""

import logging
import os
import sys
import webbrowser
from contextlib import closing

import click

from assay.config import current_project
from assay.core.errors import UsageError
from assay.core.lazy import require_extra
from assay.core.redaction import register_environment_secrets

_HOST = "127.0.0.1"
_USUAL_PORT = 7428


@click.command()
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    help=f"0 takes any free port. By default {_USUAL_PORT}, if that is free.",
)
@click.option("--no-browser", is_flag=True, help="Only print the address.")
def ui(port: int | None, no_browser: bool) -> None:
    """Look at the project's runs, comparisons and traces, and label a judge's cases.

    The pages have no sign-in, so they are served to this machine alone, and on Linux to you alone.
    """
    for module in ("fastapi", "uvicorn"):
        require_extra(module, "server", "assay ui")
    from assay.server.pages.local import ProjectSite
    from assay.server.serving import Server, listen
    from assay.workflows.browsing.project import ProjectResults

    register_environment_secrets()
    logging.basicConfig(format="%(levelname)s %(message)s")
    with closing(ProjectResults(current_project())) as results:
        try:
            listener, url = listen(_HOST, _USUAL_PORT if port is None else port)
        except UsageError:
            if port is not None:
                raise UsageError(f"Port {port} cannot be used. Choose another --port.") from None
            listener, url = listen(_HOST, 0)
        with listener:
            click.echo(f"The project's results are at {url} (Ctrl-C to stop)")
            if not no_browser and _has_a_screen():
                webbrowser.open(url)
            Server(ProjectSite(results).router(), proxy_headers=False).run([listener])


def _has_a_screen() -> bool:
    """Without one, `webbrowser` would start a text browser in this terminal."""
    desktop = sys.platform in ("darwin", "win32") or {"DISPLAY", "WAYLAND_DISPLAY"} & set(
        os.environ
    )
    return sys.stdout.isatty() and bool(desktop)

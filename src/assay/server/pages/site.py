"""The routes, and what every request goes through: who may look, and who may write."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from functools import partial
from http import HTTPStatus
from urllib.parse import parse_qsl

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route, Router

from assay.server.bodies import MIB, read_body
from assay.server.pages import (
    attachment,
    case,
    comparison,
    datasets,
    evals,
    review,
    run,
    trace,
    traces,
    variants,
)
from assay.server.pages.assets import ASSETS
from assay.server.pages.links import Links
from assay.server.pages.page_request import PageRequest, Viewer, html_page
from assay.server.problems import ProblemError
from assay.workflows.browsing.results import NotFoundError

Handler = Callable[[PageRequest], Response]
Endpoint = Callable[[Request], Awaitable[Response]]

PAGES: list[tuple[str, str, Handler]] = [
    ("GET", "/", evals.every_eval),
    ("GET", "/evals/{name:path}", evals.one_eval),
    ("GET", "/attachments/{digest}", attachment.show),
    ("GET", "/runs/{run_id}", run.results),
    ("GET", "/runs/{run_id}/cases.csv", run.export),
    ("GET", "/runs/{run_id}/comparison", comparison.show),
    ("GET", "/runs/{run_id}/variants", variants.show),
    ("GET", "/runs/{run_id}/case", case.show),
    ("POST", "/runs/{run_id}/case", case.edit),
    ("GET", "/runs/{run_id}/judge", case.judge_trace),
    ("GET", "/runs/{run_id}/download", case.download),
    ("GET", "/runs/{run_id}/review", review.show),
    ("POST", "/runs/{run_id}/review", review.label),
    ("GET", "/dashboard", traces.overview),
    ("GET", "/traces", traces.every_trace),
    ("GET", "/session", traces.session),
    ("GET", "/trace", trace.show),
    ("POST", "/trace", trace.label),
    ("POST", "/trace/case", trace.make_case),
    ("GET", "/trace/download", trace.download),
    ("GET", "/datasets", datasets.every_dataset),
    ("POST", "/datasets", datasets.create),
    ("GET", "/dataset", datasets.one_dataset),
    ("GET", "/dataset/case", datasets.show_case),
    ("POST", "/dataset/case", datasets.save_case),
]
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    # With "no-referrer", a browser would leave the origin out of our own forms' requests.
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_MAX_FORM = 2 * MIB
_TITLES = {
    400: "That cannot be done",
    403: "That is not allowed",
    404: "Nothing is here",
    500: "Something broke",
    503: "The results cannot be read",
}


class Site(ABC):
    """The pages, for whomever `admit` lets in."""

    @abstractmethod
    async def admit(self, request: Request) -> Viewer | Response:
        """Who is looking, or else what to answer instead. Only a writer may send a form."""

    @abstractmethod
    def explain(self, error: Exception) -> ProblemError:
        """As much of a failure as this site's viewers may read."""

    def own_routes(self) -> list[tuple[str, str, Endpoint]]:
        return []

    def router(self) -> Router:
        routes: list[tuple[str, str, Endpoint]] = [
            *((method, path, partial(self._visit, handler)) for method, path, handler in PAGES),
            *self.own_routes(),
            ("GET", "/static/{name}", _asset),
            ("GET", "/{anything:path}", partial(self._visit, _nothing_here)),
        ]
        return Router(
            [
                Route(path, partial(self._guard, endpoint), methods=[method])
                for method, path, endpoint in routes
            ]
        )

    async def _guard(self, endpoint: Endpoint, request: Request) -> Response:
        try:
            if request.method == "POST":
                _require_own_page(request)
            response = await endpoint(request)
        except Exception as error:
            response = self._problem_page(request, error)
        for name, value in _HEADERS.items():
            response.headers.setdefault(name, value)
        return response

    async def _visit(self, handler: Handler, request: Request) -> Response:
        form = {}
        if request.method == "POST":
            # Read first, so that whatever goes wrong can offer to send it again.
            form = keep_unsaved(request, await read_form(request))
        viewer = await self.admit(request)
        if isinstance(viewer, Response):
            return viewer
        request.state.viewer = viewer
        if request.method == "POST":
            viewer.results.reconnect()
        page_request = PageRequest(
            viewer, links_of(request), request.path_params, request.query_params, form
        )
        async with viewer.turn:
            return await run_in_threadpool(handler, page_request)

    def _problem_page(self, request: Request, error: Exception) -> Response:
        missing = isinstance(error, NotFoundError)
        problem = ProblemError(404, str(error)) if missing else self.explain(error)
        title = _TITLES.get(problem.status) or HTTPStatus(problem.status).phrase
        if hasattr(request.state, "unsaved"):
            # A store that fails may have taken the write first.
            title = "Your change may not be saved" if problem.status >= 500 else "Nothing was saved"
        context = {"title": title, "detail": str(problem), "here": address_of(request)}
        response = bare_page(request, "problem.html", problem.status, **context)
        response.headers.update(problem.headers)
        return response


def links_of(request: Request) -> Links:
    return Links(request.scope.get("root_path", ""))


def bare_page(request: Request, template: str, status: int, **context: object) -> Response:
    """A page that shows no results."""
    viewer = getattr(request.state, "viewer", None)
    shared = {"status": status, "unsaved": getattr(request.state, "unsaved", None)}
    return html_page(template, status, links_of(request), viewer, context | shared)


def keep_unsaved(request: Request, form: dict[str, str]) -> dict[str, str]:
    """Notes the form for `bare_page`, without the fields of a sign-in that passed it on."""
    kept = {name: value for name, value in form.items() if name not in ("credential", "resend")}
    request.state.unsaved = kept
    return kept


def address_of(request: Request) -> str:
    return request.url.path + (f"?{request.url.query}" if request.url.query else "")


async def read_form(request: Request) -> dict[str, str]:
    body = await read_body(request, _MAX_FORM)
    return dict(parse_qsl(body.decode(errors="replace"), keep_blank_values=True))


def _require_own_page(request: Request) -> None:
    """Browsers set both headers themselves, and no page can change them.

    `Sec-Fetch-Site` holds behind a proxy that rewrites the host, but is not sent over plain HTTP.
    """
    site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin", "")
    host = request.headers.get("host")
    if not (site == "same-origin" if site else origin.partition("://")[2] == host):
        raise ProblemError(403, "Changes are accepted only from Assay's own pages.")


async def _asset(request: Request) -> Response:
    asset = ASSETS.get(request.path_params["name"])
    if asset is None:
        raise NotFoundError("There is no such file.")
    headers = {"Cache-Control": "max-age=31536000, immutable"}
    return Response(asset.content, headers=headers, media_type=asset.media_type)


def _nothing_here(_: PageRequest) -> Response:
    raise NotFoundError("No page has this address.")

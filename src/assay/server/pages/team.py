"""`assay serve`: each org's pages, behind sign-in."""

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from assay.core.errors import BaselineError, InfrastructureError, StoreError
from assay.server.pages.org_results import OrgResults
from assay.server.pages.page_request import Viewer, see_other
from assay.server.pages.site import (
    Endpoint,
    Site,
    address_of,
    bare_page,
    keep_unsaved,
    links_of,
    read_form,
)
from assay.server.problems import ProblemError, as_problem
from assay.server.service import Service

PREFIX = "/ui"
_COOKIE = "assay_credential"
_MAX_CREDENTIAL = 4000
"""A browser drops a cookie of over 4,096 bytes without a word."""


class TeamSite(Site):
    """The cookie holds the credential itself, so that revoking it ends the visit everywhere."""

    def __init__(self, service: Service) -> None:
        self._service = service

    async def admit(self, request: Request) -> Viewer | Response:
        credential = request.cookies.get(_COOKIE)
        principal = await self._service.authenticate(credential) if credential else None
        if principal is None:
            lapsed = "Your key was revoked, or your token has expired." if credential else None
            return _sign_in_page(request, address_of(request), lapsed)
        if request.method == "POST" and not principal.can_write:
            refusal = "This key can only read. Sign in with one that can write."
            return _sign_in_page(request, address_of(request), refusal, 403)
        tenant = self._service.tenant(principal.org)
        tenant.requests.count()
        author = principal.author or principal.name
        if request.method == "POST":
            await tenant.storage.admit(int(request.headers.get("content-length", 0)))
        results = OrgResults(tenant)
        return Viewer(
            results, principal.org, author, principal.can_write, tenant.threads, results.datasets
        )

    def explain(self, error: Exception) -> ProblemError:
        return (
            ProblemError(400, str(error)) if isinstance(error, BaselineError) else as_problem(error)
        )

    def own_routes(self) -> list[tuple[str, str, Endpoint]]:
        return [("POST", "/sign-in", self._sign_in), ("POST", "/sign-out", _sign_out)]

    async def _sign_in(self, request: Request) -> Response:
        home, destination = links_of(request).home(), request.query_params.get("next", "")
        # Only one of these pages may follow, so that a link cannot send anyone elsewhere.
        if not destination.startswith(home) or destination.startswith(f"{home}sign-"):
            destination = home
        form = await read_form(request)
        credential, resend = form.get("credential", "").strip(), "resend" in form
        if resend:
            keep_unsaved(request, form)
        if len(credential) > _MAX_CREDENTIAL:
            return _sign_in_page(request, destination, "That is too long to keep. Use an API key.")
        try:
            is_valid = bool(credential and await self._service.authenticate(credential))
        except (StoreError, InfrastructureError) as error:
            return _sign_in_page(request, destination, str(as_problem(error)), 503)
        if not is_valid:
            return _sign_in_page(request, destination, "That key or token is not valid.")
        # After a 307, the browser sends the form that was waiting to where it was going.
        response = RedirectResponse(destination, 307 if resend else 303)
        # The browser's own word for the scheme holds behind any proxy.
        secure = request.headers.get("origin", str(request.url)).startswith("https:")
        response.set_cookie(_COOKIE, credential, path=home, secure=secure, httponly=True)
        return response


async def entrance(request: Request) -> Response:
    """Leads from the service's own address to its pages."""
    return see_other(f"{request.scope.get('root_path', '')}{PREFIX}/")


async def _sign_out(request: Request) -> Response:
    home = links_of(request).home()
    response = see_other(home)
    response.delete_cookie(_COOKIE, path=home)
    return response


def _sign_in_page(
    request: Request, destination: str, refusal: str | None, status: int = 401
) -> Response:
    response = bare_page(request, "sign_in.html", status, destination=destination, refusal=refusal)
    response.headers["WWW-Authenticate"] = "Bearer"
    return response

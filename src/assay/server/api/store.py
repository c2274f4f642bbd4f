"""The routes of the `assay` score-store backend: one for each method of a store."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import msgspec
from fastapi import APIRouter, Response
from msgspec.structs import astuple
from starlette.concurrency import run_in_threadpool

from assay.core.errors import RecordError
from assay.core.jsonform import encode
from assay.core.trials import Trial
from assay.server.api.routing import Call, Caller, TenantRoute
from assay.server.catalog.runs import OWN_SUFFIX
from assay.server.problems import ProblemError
from assay.server.scoring import configs_for
from assay.stores.contract import check_format, unknown_run
from assay.stores.lines import numbered
from assay.stores.remote import operations
from assay.stores.remote.operations import OPERATIONS, Operation

router = APIRouter(prefix="/store", tags=["store"])

_REFERENCE = "#/components/schemas/store.{name}"


class _WritingRoute(TenantRoute):
    max_body = operations.MAX_REQUEST


class _ReadingRoute(TenantRoute):
    only_reads = True


def _check_experiment(call: Call, given: operations.PutExperiment) -> None:
    _refuse_own(given.experiment.run_id)
    try:
        check_format(given.experiment)
    except RecordError:
        raise ProblemError(400, "That run is of a newer format. Upgrade the service.") from None


def _check_lines(call: Call, given: operations.PutLines) -> None:
    _refuse_own(given.run_id)
    experiment = call.tenant.store.find_experiment(given.run_id)
    if experiment is None:
        raise ProblemError(404, str(unknown_run(given.run_id)))
    configs = configs_for(call.tenant.definitions, experiment.fingerprint.evaluators)
    for trial in _trials(given.lines) if configs and given.part == "trials" else ():
        for name, verdict in trial.checks.items():
            if name in configs and verdict.status in ("pass", "fail"):
                score = float(verdict.passed) if verdict.score is None else verdict.score
                configs[name].check(score, verdict.label)


def _trials(lines: bytes) -> Iterator[Trial]:
    with suppress(ValueError, RecursionError):  # The store refuses these, and says where.
        yield from (msgspec.json.decode(line, type=Trial) for _, line in numbered(0, lines))


def _refuse_own(run_id: str) -> None:
    """The service resumes its runs from their stored records, which it must be able to trust."""
    if run_id.endswith(OWN_SUFFIX):
        raise ProblemError(409, f"Only the service writes runs whose id ends in {OWN_SUFFIX!r}.")


_CHECKS: dict[str, Callable[[Call, Any], None]] = {
    "put_experiment": _check_experiment,
    "put_lines": _check_lines,
}


def _arguments(call: Call, operation: Operation) -> Any:
    try:
        return msgspec.json.decode(call.body, type=operation.arguments)
    except (ValueError, RecursionError) as error:
        raise ProblemError(400, f"The body cannot be used: {str(error)[:500]}") from None


def _endpoint(name: str, operation: Operation) -> Callable[..., Any]:
    def perform(call: Caller) -> Response:
        given = _arguments(call, operation)
        if name in _CHECKS:
            _CHECKS[name](call, given)
        try:
            result = getattr(call.tenant.store, name)(*astuple(given))
        except OverflowError:
            raise ProblemError(400, "A number in the body is too large.") from None
        return Response(encode(result), media_type="application/json")

    async def put_scores(call: Caller) -> None:
        async with call.tenant.threads:
            given = await run_in_threadpool(_arguments, call, operation)
        await call.tenant.put_scores(given.scores)

    return put_scores if name == "put_scores" else perform


def _add_routes() -> dict[str, Any]:
    kinds = [kind for each in OPERATIONS.values() for kind in (each.arguments, each.result)]
    schemas, components = msgspec.json.schema_components(kinds, ref_template=_REFERENCE)
    contents = ({"content": {"application/json": {"schema": schema}}} for schema in schemas)
    for name, operation in OPERATIONS.items():
        router.add_api_route(
            f"/{name}",
            _endpoint(name, operation),
            methods=["POST"],
            name=name,
            route_class_override=_WritingRoute if operation.writes else _ReadingRoute,
            openapi_extra={"requestBody": {"required": True, **next(contents)}},
            responses={200: next(contents)},
        )
    return {f"store.{name}": schema for name, schema in components.items()}


SCHEMAS = _add_routes()

"""What is too large, too deep or malformed gets a 4xx that says so."""

import gzip
import http.client
import subprocess
import sys
import tracemalloc
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec import to_builtins
from msgspec.structs import replace

from assay.core.spans import Usage
from assay.server.bodies import MAX_BODY, MIB
from assay.stores import TraceFilter, open_store
from tests.support.stored_runs import call, case, experiment, lines, trial

JSON = {"Content-Type": "application/json"}
GZIP = JSON | {"Content-Encoding": "gzip"}
PATHS = ["/datasets", "/scores/batch", "/v1/traces", "/store/fetch"]


def test_a_refusal_is_problem_details(org):
    for response in (org.send("GET", "/datasets/absent"), org.send("GET", "/v1/nothing")):
        assert response.headers["content-type"] == "application/problem+json"
        assert response.json().items() >= {"status": 404, "title": "Not Found"}.items()
    assert "not valid JSON" in org.send("POST", "/datasets", data={"name": "d"}).json()["detail"]
    assert "1 to 64 letters" in org.post("/datasets", {"name": "a b"}, 400)["detail"]


def test_a_fault_of_the_services_own_goes_only_to_its_log(org, service, monkeypatch, caplog):
    definitions = service.app.state.service.tenant(org.name).definitions
    monkeypatch.setattr(definitions, "page", lambda *_: {}["an internal detail"])
    assert "internal detail" not in str(org.get("/datasets", 500))
    assert "an internal detail" in caplog.text


@pytest.mark.parametrize(("authorized", "status"), [(True, 413), (False, 401)])
def test_a_body_that_is_announced_as_too_large_is_never_waited_for(org, authorized, status):
    connection = http.client.HTTPConnection(org.url.removeprefix("http://"), timeout=60)
    headers = JSON | {"Content-Length": str(10**12), "Authorization": f"Bearer {org.key}"}
    connection.request("POST", "/v1/evals/scores", headers=headers if authorized else JSON)
    assert connection.getresponse().status == status
    connection.close()


def test_a_body_of_no_stated_length_is_limited_too(org):
    chunks = (b" " * MIB for _ in range(MAX_BODY // MIB + 1))
    response = org.send("POST", "/datasets", JSON, data=chunks)
    assert (response.status_code, "20 MiB" in response.text) == (413, True)


@pytest.mark.parametrize("path", PATHS)
def test_a_gigabyte_in_gzip_is_refused_in_bounded_memory(org, path, monkeypatch):
    monkeypatch.setattr("io.DEFAULT_BUFFER_SIZE", 2**18)  # As importing ClickHouse's driver does.
    body = gzip.compress(b" " * (32 * MIB)) * 32
    tracemalloc.start()
    try:
        assert org.send("POST", path, GZIP, data=body).status_code == 413
        assert tracemalloc.get_traced_memory()[1] < 3 * MAX_BODY
    finally:
        tracemalloc.stop()


def test_many_small_bodies_that_unpack_to_large_ones_take_turns(org):
    body = gzip.compress(b'{"name": "d", "description": "%b"}' % (b"x" * 8 * MIB))

    def status(_):
        return org.send("POST", "/datasets", GZIP, data=body).status_code

    tracemalloc.start()
    try:
        with ThreadPoolExecutor(40) as pool:
            assert set(pool.map(status, range(40))) == {400}
        assert tracemalloc.get_traced_memory()[1] < 20 * 8 * MIB
    finally:
        tracemalloc.stop()


def test_the_stores_routes_limit_containers_too(org):
    many = b"[%b[]]" % (b"[]," * 4_000_000)
    score = b'{"scores": [{"name": "q", "value": 1, "id": "s", "metadata": {"a": %b}}]}' % many
    assert org.send("POST", "/store/put_scores", JSON, data=score).status_code == 413
    line = b64encode(b'{"id": "a", "input": %b}\n' % many).decode()
    org.post("/store/put_lines", {"run_id": "r", "part": "cases", "offset": 0, "lines": line}, 413)


def test_a_page_of_large_rows_ends_early_and_loses_none(org, monkeypatch):
    monkeypatch.setattr("assay.server.paging.PAGE_BYTES", 1000)
    org.dataset("d", *map(str, range(60)))
    run = org.run("d")
    assert len(run["results"]) == 60
    for path, count in (
        ("/traces", 60),
        ("/observations", 120),
        (f"/runs/{run['id']}/results", 60),
    ):
        assert len(org.get(path)["data"]) == 25
        assert len(set(map(str, org.rows(path)))) == count
    with open_store(org.store_setting) as store:
        assert len(store.fetch(TraceFilter(), 100, None).rows) == 25
        assert len(store.traces(TraceFilter(role="system"))) == 60


@pytest.mark.parametrize("path", PATHS)
def test_what_is_not_json_is_a_400(org, path):
    deep = [b'{"name": "d", "metadata": {"a": %b}}' % (b"[" * n + b"]" * n) for n in (200, 10**5)]
    for body in (*deep, b"{", b'{"name": "\xff"}', b'{"name": "\\ud800"}', b"[]", b"9" * 5000):
        assert org.send("POST", path, JSON, data=body).status_code == 400, body[:30]
        assert org.send("POST", path, GZIP, data=gzip.compress(body)).status_code == 400
    assert org.send("POST", path, GZIP, data=gzip.compress(b"{}")[:-9]).status_code == 400


def test_an_input_as_deep_as_is_allowed_can_be_listed_and_run(org):
    nested = "deep"
    for _ in range(124):
        nested = [nested]
    org.dataset("d", nested)
    assert org.run("d")["scored"] == 1
    assert org.rows("/datasets/d/items")[0]["input"] == nested
    assert org.get(f"/traces/{org.rows('/traces')[0]['id'].replace('#', '%23')}")["spans"]


def test_what_is_over_a_limit_is_refused_and_never_cut(org):
    org.dataset("d")
    long = "x" * 65_537
    for path, body, status, limit in [
        ("/datasets", {"name": "d", "description": long}, 400, "65536"),
        ("/datasets", {"name": "d", "metadata": {"a": long}}, 400, "65,536"),
        ("/scores", {"name": "q", "value": 1, "comment": long}, 400, "65536"),
        ("/scores/batch", {"scores": [{"name": "q", "value": 1}] * 10_001}, 400, "10000"),
        ("/datasets/d/items", {"input": "x" * 4 * MIB}, 413, "4 MiB"),
        ("/datasets/d/items", {"input": [[]] * 10**6}, 413, "1,000,000"),
    ]:
        assert limit in org.post(path, body, status)["detail"]


def test_generated_requests_get_no_server_error_and_documented_replies(org, gateway, tmp_path):
    gateway.script('{"score": 1}')
    pytest.importorskip("schemathesis")
    checks = "not_a_server_error,response_schema_conformance,content_type_conformance"
    options = f"--seed 1 -n 5 --phases fuzzing --checks {checks} --generation-database none"
    command = [sys.executable, "-c", "from schemathesis.cli import schemathesis as s; s()", "run"]
    command += [f"{org.url}/openapi.json", "-H", f"Authorization: Bearer {org.key}"]
    command += [*options.split(), "--suppress-health-check", "all"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("number", [2**63, 2**70, -(2**70)])
def test_an_integer_that_no_column_holds_is_no_outage(each_org, number):
    def put(part, row, status):
        body = {"run_id": "run-1", "part": part, "offset": 0}
        body["lines"] = b64encode(lines([row])).decode()
        each_org.post("/store/put_lines", body, status)

    each_org.post("/store/put_experiment", {"experiment": to_builtins(experiment())}, 200)
    put("cases", case("a", "x"), 200)
    for field in ("repeat", "attempt"):
        put("trials", replace(trial("a"), **{field: number}), 400)
    usage = Usage(calls=number, tokens_in=number, tokens_out=number, unpriced=number)
    put("trials", replace(trial("a"), spans=(replace(call("c", "m"), usage=usage),)), 200)
    where = {"kind": "ItemFilter", "run_id": "run-1", "repeat": number}
    assert each_org.post("/store/fetch", {"where": where, "limit": 1}, 200)["rows"] == []

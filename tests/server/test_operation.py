"""`assay serve` itself: crashes, replicas, outages, other stores, and backups."""

import itertools
import signal
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest
import requests

from assay.core.errors import StoreError
from assay.core.experiments import Experiment
from assay.server.catalog.database import Catalog
from assay.server.catalog.runs import JudgeSpec, Lease, Outcome, RunPlan
from assay.stores import open_store
from tests.support import otlp
from tests.support.forking import FOR_SERVERS
from tests.support.model_server import failure
from tests.support.postgres import find_programs, running_postgres
from tests.support.service import answer, eventually, service_in_thread, service_process

CREDENTIAL = "a-callers-own-credential"


def calls_for(gateway, prompt):
    return sum(seen.prompt == prompt for seen in gateway.requests)


def ended_experiment(org, run):
    with open_store(org.store_setting) as store:
        eventually(lambda: store.find_experiment(run["experimentId"]).status != "running")
        return store.find_experiment(run["experimentId"])


def test_after_a_kill_under_load_every_acknowledged_write_is_there(tmp_path, gateway, release):
    acknowledged = {"/scores": set(), "/datasets/load/items": set()}
    numbers = itertools.count()

    def write(path):
        with suppress(requests.RequestException):
            for number in numbers:
                body = {"name": "load", "value": 1} if path == "/scores" else {}
                acknowledged[path].add(org.post(path, body | {"id": str(number)})["id"])

    with service_process(tmp_path / "data", "--gateway", gateway.url) as first:
        org = first.org()
        org.dataset("load")
        org.dataset("d", "done", "wait")
        run = org.when(org.start("d"), scored=1)
        with ThreadPoolExecutor(8) as pool:
            writers = [pool.submit(write, path) for path in list(acknowledged) * 4]
            eventually(lambda: min(map(len, acknowledged.values())) > 50)
            first.process.kill()
        assert [writer.result() for writer in writers] == [None] * 8

    release.set()
    with service_process(tmp_path / "data", "--gateway", gateway.url) as second:
        org = org.at(second)
        for path, ids in acknowledged.items():
            assert ids <= {row["id"] for row in org.rows(path)}
        assert org.get(f"/runs/{run['id']}")["status"] == "interrupted"
        stored = ended_experiment(org, run)
        assert (stored.status, stored.gate.verdict) == ("interrupted", "error")
        assert (stored.summary.planned, stored.summary.passed) == (2, 1)
        assert "crashed" in str(org.when(run, items=2, scored=1, avgScore=1)["reasons"])
        resumed = org.post(f"/runs/{run['id']}/resume", status=200)
        assert ended_experiment(org, run).status == "finished"
    assert (resumed["scored"], resumed["verdict"], calls_for(gateway, "done")) == (2, "pass", 1)


def test_a_model_credential_is_in_no_file_log_or_reply_and_a_stop_is_clean(
    tmp_path, gateway, release
):
    def echo(seen):
        sent = seen.headers["authorization"]
        if seen.prompt == "refuse":
            return failure(401, f"{sent} is wrong")
        return answer(seen) if seen.body["model"] == "judge" else f"{seen.prompt}: you sent {sent}"

    headers = {"X-Model-Authorization": f"Bearer {CREDENTIAL}"}
    with service_process(tmp_path / "data", "--gateway", gateway.url, "--access-log") as service:
        org = service.org()
        org.dataset("slow", "wait")
        with ThreadPoolExecutor(1) as pool:
            waiting = pool.submit(org.run, "slow", 502, headers)
            eventually(lambda: gateway.requests)
            gateway.script(echo)
            org.dataset("d", "repeat", "refuse")
            replies = [
                org.run("d", headers=headers),
                org.rows("/traces"),
                org.rows("/observations"),
            ]
            files = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
            service.process.send_signal(signal.SIGTERM)
            assert waiting.result()["status"] == "interrupted"
        assert service.process.wait(60) == 0
    assert replies[0]["results"][0]["output"] == "repeat: you sent Bearer [redacted]"
    assert CREDENTIAL not in str([replies, files, service.log.read_text()])
    assert "POST /v1/evals/runs" in service.log.read_text()


def test_two_replicas_agree_on_limits_and_status(tmp_path, postgres_url, gateway, release):
    options = ("--gateway", gateway.url, "--max-runs", "2", "--run-lease", "4")
    with (
        service_process(tmp_path / "one", *options, database=postgres_url) as one,
        service_in_thread(
            tmp_path / "two", database=postgres_url, gateway=gateway.url, max_runs=2
        ) as two,
    ):
        here = one.org()
        there = here.at(two)
        here.dataset("d", "done", "wait")

        def start(org):
            body = {"dataset": "d", "model": "small", "judge": {"model": "judge"}}
            return org.send("POST", "/runs", {"Prefer": "respond-async"}, json=body)

        first = start(here).json()
        with ThreadPoolExecutor(8) as pool:
            answers = sorted(pool.map(start, [here, there] * 4), key=lambda each: each.status_code)
        assert [each.status_code for each in answers] == [202] + [429] * 7
        second = answers[0].json()
        there.when(first, status="running", scored=1)
        here.when(second, status="running", scored=1)
        (there if answers[0].url.startswith(here.url) else here).post(
            f"/runs/{second['id']}/cancel", status=202
        )
        here.when(second, status="cancelled")

        one.process.kill()
        there.when(first, status="interrupted")
        assert ended_experiment(there, first).status == "interrupted"
        release.set()
        assert there.post(f"/runs/{first['id']}/resume", status=200)["scored"] == 2
        assert calls_for(gateway, "done") == 2, "once for each run"
        assert len(there.rows("/scores", runName=first["runName"])) == 2


def test_a_store_outage_is_a_503_and_loses_no_run(tmp_path, gateway, release):
    with (
        running_postgres() as postgres,
        service_in_thread(tmp_path, scores=postgres.url(), gateway=gateway.url) as service,
        ThreadPoolExecutor(1) as pool,
    ):
        org = service.org()
        org.dataset("d", "wait")
        cut_off = pool.submit(org.run, "d", 503, runName="r")
        eventually(lambda: gateway.requests)
        postgres.crash()
        release.set()
        problem = org.post("/scores", {"name": "q", "value": 1}, 503)
        assert str(postgres.port) not in str(problem)
        org.get("/scores", 503)
        org.post("/v1/traces", otlp.export(otlp.span(1)), 503)
        org.run("d", 503)
        cut_off.result()

        postgres.start()
        assert [run["status"] for run in org.rows("/runs")] == ["interrupted"]
        assert org.run("d", runName="r", resume=True)["scored"] == 1
        assert (len(org.rows("/scores")), calls_for(gateway, "wait")) == (1, 1)


def test_a_replica_that_cannot_renew_its_lease_stops_the_run(tmp_path, gateway, release):
    with running_postgres() as postgres, ThreadPoolExecutor(1) as pool:
        settings = {"database": postgres.url(), "gateway": gateway.url, "run_lease_s": 3}
        with service_in_thread(tmp_path, **settings) as service:
            org = service.org()
            org.dataset("d", "done", "wait")
            cut_off = pool.submit(org.run, "d", 503, runName="r")
            eventually(lambda: org.rows("/scores"))
            postgres.crash()
            cut_off.result()
            org.get("/runs", 503)

            postgres.start()
            release.set()
            org.when(*org.rows("/runs"), status="interrupted")
            assert org.run("d", runName="r", resume=True)["scored"] == 2
    assert calls_for(gateway, "done") == 1


@pytest.mark.parametrize("announced", [False, True])
def test_a_run_that_was_stopped_before_its_cases_were_stored_starts_over(org, service, announced):
    org.dataset("d", "a")
    judges = (JudgeSpec("q", "judge", "Good."),)
    plan = RunPlan(dataset="d", name="r", model="small", judges=judges, user="ana", items=1)
    tenant = service.app.state.service.tenant(org.name)
    run = tenant.runs.begin(plan, Lease("gone", 60, 1))
    if announced:
        announcement = Experiment(run_id=run.experiment_id, eval="d-runs", started_at=1)
        tenant.store.put_experiment(announcement)
    tenant.runs.end(run, "interrupted", None)
    eventually(lambda: not tenant.runs.abandoned())
    assert [each.status for each in tenant.store.list_experiments()] == ["interrupted"] * announced
    assert org.get(f"/runs/{run.id}").items() >= {"items": 1, "verdict": "error"}.items()
    assert org.run("d", runName="r", resume=True, judge=None)["scored"] == 1


def test_a_run_that_was_resumed_meanwhile_is_not_ended_as_abandoned(each_org, each_service):
    plan = RunPlan(dataset="d", name="r", model="small", judges=(), user="ana", items=1)
    runs = each_service.app.state.service.tenant(each_org.name).runs
    stale = runs.begin(plan, Lease("gone", 0, 1))
    runs.reopen(stale.id, Lease("alive", 60, 1))
    runs.settle(stale, "interrupted", Outcome(items=1, scored=0, errored=0), pytest.fail)
    assert runs.get(stale.id).status == "running"


def fill(org):
    org.dataset("d", "a", "score=0.25")
    org.post("/scores", {"name": "q", "value": 1})
    org.post("/v1/traces", otlp.export(otlp.span(1, **otlp.chat())), 200)
    assert org.run("d")["avgScore"] == 0.625
    return everything(org)


def everything(org):
    paths = ("datasets", "datasets/d/items", "runs", "scores", "traces", "observations")
    return [org.rows(f"/{path}") for path in paths]


@pytest.mark.parametrize("backend", ["files", "clickhouse"])
def test_scores_go_to_any_store(tmp_path, gateway, backend):
    place = 'path = "elsewhere"'
    if backend == "clickhouse":
        pytest.importorskip("chdb", reason="chDB, the embedded ClickHouse, is not installed")
        place = 'url = "chdb://elsewhere"'
    data = tmp_path / "data"
    data.mkdir()
    (data / "assay.toml").write_text(f'[score_store.big]\nbackend = "{backend}"\n{place}\n')
    options = ("--gateway", gateway.url, "--scores", "score_store:big")
    with service_process(data, *options, python=FOR_SERVERS.command) as service:
        assert list(map(len, fill(service.org()))) == [1, 2, 1, 3, 3, 5]
        assert service.org().rows("/scores") == []
    assert ((data / "elsewhere").exists(), (data / "scores.db").exists()) == (True, False)


def test_a_backup_of_sqlite_taken_while_serving_restores_everything(tmp_path, gateway):
    (tmp_path / "backup").mkdir()
    with service_in_thread(tmp_path / "live", gateway=gateway.url) as live:
        org = live.org()
        before = fill(org)
        for name in ("service.db", "scores.db"):
            with closing(sqlite3.connect(tmp_path / "live" / name)) as database:
                database.execute("VACUUM INTO ?", [str(tmp_path / "backup" / name)])
        org.send("DELETE", "/datasets/d")
    with service_in_thread(tmp_path / "backup", gateway=gateway.url) as restored:
        assert everything(org.at(restored)) == before
        assert org.at(restored).run("d")["scored"] == 2


def test_a_dump_of_postgres_restores_everything(tmp_path, gateway, postgres_server):
    old, new, dump = (
        postgres_server.new_database(),
        postgres_server.new_database(),
        tmp_path / "dump",
    )
    programs = find_programs()
    with service_in_thread(tmp_path / "live", database=old, gateway=gateway.url) as live:
        org = live.org()
        before = fill(org)
        subprocess.run([programs / "pg_dump", "-Fc", "-f", dump, old], check=True)
    subprocess.run([programs / "pg_restore", "--no-owner", "-d", new, dump], check=True)
    with service_in_thread(tmp_path / "empty", database=new) as restored:
        assert everything(org.at(restored)) == before


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--gateway", "gateway"], "http://"),
        (["--scores", "mysql://x"], "--scores takes"),
        (["--jwt-issuer", "i"], "together"),
        (["--forward-jwt"], "needs --jwt-issuer"),
    ],
)
def test_a_wrong_setting_stops_the_start(tmp_path, options, cause):
    command = [*FOR_SERVERS.command, "-m", "assay", "serve", "--data", tmp_path, "--port", "0"]
    command += options
    result = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert (result.returncode, cause in result.stderr) == (2, True), result.stderr


def test_a_database_of_a_newer_version_is_left_alone(tmp_path):
    Catalog(tmp_path).close()
    with closing(sqlite3.connect(tmp_path / "service.db")) as database, database:
        database.execute("UPDATE assay_service_version SET version_num = '9999'")
    with pytest.raises(StoreError, match="Upgrade Assay"):
        Catalog(tmp_path)

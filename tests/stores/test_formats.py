"""Every format that was ever written stays readable, and a newer one is left alone.

The stores under formats/ all hold the same data, as far as their version can, and so do the
service's catalogs. Add one for each new version; never edit one.
"""

import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy as sa

from assay import Score, ScoreFilter
from assay.core.errors import StoreError
from assay.datasets.items import item_version
from assay.server.langfuse.tables import HeldExperiment
from assay.stores import TraceFilter, download, open_store
from assay.stores.arrivals import Arrival
from tests.support.forking import FOR_SERVERS
from tests.support.service import Org, service_in_thread
from tests.support.stored_runs import START

FORMATS = Path(__file__).with_name("formats")


def execute(setting, sql):
    if setting["backend"] == "sqlite":
        with closing(sqlite3.connect(setting["path"])) as connection:
            connection.executescript(sql)
    else:
        import psycopg

        with psycopg.connect(setting["url"]) as connection:
            connection.execute(sql)


def restore(name, request, tmp_path):
    backend = name.partition("-")[0]
    setting = {"backend": backend, "path": str(tmp_path / "store")}
    if backend == "files":
        shutil.copytree(FORMATS / name, setting["path"])
        return setting
    if backend == "postgres":
        setting = {"backend": backend, "url": request.getfixturevalue("postgres_url")}
    execute(setting, (FORMATS / name).read_text(encoding="utf-8"))
    return setting


def check_contents(name, setting, folder):
    with open_store(setting) as store:
        monitors = [(each.name, each.term, each.position.trace_id) for each in store.monitors()]
        assert monitors == ([] if Path(name).stem.endswith("-1") else [("live", 3, "ingested")])
        [experiment] = store.list_experiments()
        assert (experiment.run_id, experiment.summary.pass_rate) == ("run-1", 0.5)
        assert [trial.output for trial in download(store, "run-1", folder).trials()] == [
            "é\0",
            "no",
        ]
        assert [item.trial.status for item in store.get_experiment("run-1").items] == [
            "pass",
            "fail",
        ]
        assert store.get_trace("run-1/a#0").spans[0].usage.priced_usd == 0.25
        assert store.get_trace("ingested").name == "chat"
        assert [row.trace_id for row in store.arrivals(Arrival(0), 0, 9).rows] == ["ingested"]
        assert [trace.trace_id for trace in store.traces(TraceFilter(live=True))] == ["ingested"]
        assert [row.traces for row in store.activity(0, 2 * START, 24).traffic] == [1]
        assert store.latest_alignment("polite", "v1").kappa == 0.75
        # An id that is derived today must still name the label that was stored then.
        edit = Score.human("exact", False, run_id="run-1", case="b", timestamp=START + 9)
        store.put_scores([edit])
        assert store.scores(ScoreFilter(source="human")) == [edit]
        assert (len(store.scores()), len(store.score_history(edit.score_id))) == (3, 2)


def stored(*backends):
    return sorted(path.name for backend in backends for path in FORMATS.glob(f"{backend}-*"))


@pytest.mark.parametrize("name", stored("files", "sqlite", "postgres"))
def test_a_stored_format_opens(name, request, tmp_path):
    check_contents(name, restore(name, request, tmp_path), tmp_path / "copy")


@pytest.mark.parametrize("name", stored("catalog"))
def test_a_stored_catalog_opens(name, request, tmp_path):
    sql, backend = (FORMATS / name).read_text(encoding="utf-8"), name.split("-")[1]
    url = request.getfixturevalue("postgres_url") if backend == "postgres" else None
    execute({"backend": backend, "url": url, "path": tmp_path / "service.db"}, sql)
    with service_in_thread(tmp_path, database=url) as service:
        org = Org(service.url, re.match(r"-- Its key: (\S+)", sql)[1])
        pushed, old = org.rows("/datasets/faq/items")
        assert (pushed["expectedOutput"], pushed["pushed"]) == ("É", item_version(pushed))
        assert (old["status"], old.get("pushed")) == ("ARCHIVED", None)
        assert [each["criteria"] for each in org.rows("/evaluators")] == ["It helps."]
        org.post("/scores", {"name": "stars", "value": 6}, 400)
        [run] = org.rows("/runs")
        assert (run["runName"], run["status"], run["avgScore"]) == ("first", "finished", 1)

        catalog = service.app.state.service.catalog
        [(experiment,)] = catalog.read(sa.text("SELECT id FROM assay_service_experiments"))
        with catalog.writing("acme") as connection:
            held = HeldExperiment(connection, "acme", experiment)
            assert [each.item.item_id for each in held.items()] == ["pushed"]
            assert held.state().closed


def test_a_newer_files_store_is_refused_and_untouched(request, tmp_path):
    setting = restore("files-1", request, tmp_path)
    (tmp_path / "store" / "format").write_text("2\n")
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    with pytest.raises(StoreError, match="Upgrade Assay"):
        open_store(setting)
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before


@pytest.mark.parametrize("name", ["sqlite-1.sql", "postgres-1.sql"])
def test_a_newer_database_is_refused_and_untouched(name, request, tmp_path):
    setting = restore(name, request, tmp_path)
    execute(setting, "UPDATE assay_store_version SET version_num = '9999'")
    before = [path.read_bytes() for path in tmp_path.iterdir()]
    with pytest.raises(StoreError, match=r"9999.*Upgrade Assay"):
        open_store(setting)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == before
    execute(setting, "UPDATE assay_store_version SET version_num = '0001'")
    check_contents(name, setting, tmp_path / "copy")


@pytest.mark.parametrize("name", stored("clickhouse"))
def test_a_stored_clickhouse_format_opens_and_a_newer_one_is_refused(name, tmp_path):
    """In a process of its own, since the embedded engine serves one folder a process."""
    pytest.importorskip("chdb", reason="chDB, the embedded ClickHouse, is not installed")
    command = [*FOR_SERVERS.command, "-m", "tests.stores.test_formats", name, tmp_path]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True)


def check_clickhouse(name, folder):
    import chdb

    setting = {"backend": "clickhouse", "url": f"chdb://{folder}/store"}
    with closing(chdb.connect(f"{folder}/store")) as engine:
        for statement in (FORMATS / name).read_text(encoding="utf-8").split(";\n")[:-1]:
            engine.query(statement)
        check_contents(name, setting, Path(folder, "copy"))
        engine.query("INSERT INTO assay_store_version VALUES (9999)")
        with pytest.raises(StoreError, match=r"9999.*Upgrade Assay"):
            open_store(setting)


if __name__ == "__main__":
    check_clickhouse(*sys.argv[1:])

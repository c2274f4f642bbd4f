"""How long the pages of traces take among a million, served by `assay serve`.

python benchmarks/trace_pages.py [--traces N] [--data FOLDER] [--database URL]

The traces cover 30 days. Each has a root span, a model call and two monitors' scores, and is
written by SQL into the store's own tables. A folder that is already filled is used as it is.
With `--database`, the rows are then copied into that PostgreSQL database, unless it has some.
"""

import argparse
import os
import re
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from html import unescape
from pathlib import Path
from statistics import median
from urllib.request import ProxyHandler, Request, build_opener

import sqlalchemy as sa

from assay.server.catalog.database import Catalog
from assay.server.catalog.keys import create_key
from assay.stores.activity import rough_ms
from assay.stores.sql.postgres import PostgresDatabase
from assay.stores.sql.sqlite import SqliteDatabase
from assay.stores.tables.schema import SCORES, SPANS, TRACES, Table

ORG = "acme"
# Ids rise with time only so that filling is quick. No page reads traces in the order of their ids.
FACTS = """
CREATE TEMP TABLE facts AS
WITH RECURSIVE numbers(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM numbers WHERE n < :count - 1)
SELECT n, printf('%032x', n) AS id, :start + n * :step AS time,
    (1 + abs(random() % 40)) * (1 + abs(random() % 40)) * 5.0 AS ms,
    n % 97 = 0 AS failed, abs(random() % 100) >= 8 AS passed,
    iif(n % 5, 'answer', 'summarise') AS name, 'user-' || (n / 4 % 5000) AS user,
    'session-' || (n / 4) AS session, iif(n % 7, 'gpt-4o-mini', 'gpt-4o') AS model,
    'Where is order ' || n || '? I placed it last week, and have heard nothing since.' AS input,
    'Order ' || n || ' left our warehouse today, and should reach you by Friday.' AS output
FROM numbers
"""
TRACE = """
'"trace_id":"' || id || '","timestamp":' || (time / 1e6) || ',"name":"' || name || '","input":"'
|| input || '","output":"' || output || '","duration_ms":' || ms || ',"model":"' || model
|| '","user":"' || user || '","session_id":"' || session || iif(failed, '","error":"Timed out', '')
|| '"'
"""
SPAN = """
'"trace_id":"' || id || '","span":{"op_id":"' || op || '","op_name":"' || op || '","op_full_name":"'
|| op || '","start":' || (time / 1e6) || ',"duration_ms":' || ms || ',"inputs":"' || input
|| '","outputs":"' || output || iif(is_call, '","op_type":"llm","parent_id":"answer","model":"'
|| model || '","usage":{"calls":1,"tokens_in":400,"tokens_out":60,"priced_usd":0.0004}}',
'","op_type":"chain"}')
"""
SCORE = """
'"name":"' || judge || '","passed":' || iif(passed OR is_easy, 'true', 'false') || ',"trace_id":"'
|| id || '","rule":"live","timestamp":' || (time / 1e6)
"""
PAGES = [
    "",
    "traces",
    "traces?q=order+5",
    "traces?q=nowhere",
    f"traces?q={7:032x}",
    "traces?until={week_ago}",
    "traces?name=summarise",
    "traces?name=none",
    "traces?model=gpt-4o",
    "traces?model=none&name=answer",
    "traces?user=user-7",
    "traces?session=session-7",
    "traces?error=yes",
    "traces?result=fail",
    "traces?score=short&result=fail",
    "traces?score=polite&at_most=-1",
    "traces?error=yes&result=fail&model=gpt-4o&q=nowhere",
    f"trace?id={7:032x}",
    "session?id=session-7",
    "dashboard",
    "dashboard?last=7d",
    "dashboard?last=30d",
]

open_url = build_opener(ProxyHandler({})).open


def fill(path: Path, count: int) -> None:
    SqliteDatabase(path).close()
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.executescript(
            "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA temp_store = MEMORY;"
            "PRAGMA cache_size = -1000000; BEGIN"
        )
        database.create_function("rough_ms", 1, rough_ms)
        span = 30 * 86400 * 10**6
        start = int(time.time() * 1e6) - span
        database.execute(FACTS, {"count": count, "start": start, "step": span // count})

        def insert(table: Table, body: str, each: str = "SELECT 1", **values: str) -> None:
            values |= {"org": f"'{ORG}'", "version": "0", "trace_id": "id", "time": "time"}
            values["body"] = f"CAST('{{' || {body} || '}}' AS BLOB)"
            selected = ", ".join(values.get(column, "''") for column in table.columns)
            database.execute(
                f"INSERT INTO {table.name} ({', '.join(table.columns)}) "
                f"SELECT {selected} FROM facts CROSS JOIN ({each})"
            )

        insert(
            TRACES,
            TRACE,
            attempt="0",
            name="name",
            role="'system'",
            session_id="session",
            user_id="user",
            live="1",
            failed="failed",
            rough_ms="rough_ms(ms)",
        )
        insert(
            SPANS,
            SPAN,
            "SELECT 'answer' AS op, 0 AS is_call UNION ALL SELECT 'chat', 1",
            op_id="op",
            ordinal="is_call",
            is_call="is_call",
            live="1",
            model="iif(is_call, model, '')",
            failed="0",
            duration_ms="ms",
            tokens_in="400",
            tokens_out="60",
            priced_usd="0.0004",
            unpriced="0",
        )
        insert(
            SCORES,
            SCORE,
            "SELECT 'polite' AS judge, 0 AS is_easy UNION ALL SELECT 'short', 1",
            score_id="id || judge",
            name="judge",
            rule="'live'",
            source="'code'",
            value="passed OR is_easy",
            passed="passed OR is_easy",
            target="'trace'",
        )
        database.execute("COMMIT")


def copy_to_postgres(path: Path, url: str) -> None:
    with closing(PostgresDatabase(url)) as database, closing(sqlite3.connect(path)) as source:
        if database.read(sa.select(TRACES.c.org).limit(1)):
            return
        for table in (TRACES, SPANS, SCORES):
            rows = source.execute(f"SELECT {', '.join(table.columns)} FROM {table.name}")
            while batch := rows.fetchmany(20_000):
                database.write({table: batch})
        with database.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as session:
            session.exec_driver_sql("VACUUM ANALYZE")  # As autovacuum would have over the month.


def measure(url: str, key: str) -> None:
    def timed(address: str) -> tuple[float, str]:
        began = time.perf_counter()
        with open_url(Request(address, headers={"Cookie": f"assay_credential={key}"})) as response:
            page = response.read().decode()
        return (time.perf_counter() - began) * 1000, page

    week_ago = time.strftime("%Y-%m-%dT%H:%M", time.gmtime(time.time() - 7 * 86400))
    print(f"{'Page':56} {'First':>6} {'Median':>6} {'Worst':>6}  ms; later ones page on")
    for path in PAGES:
        address, times = f"{url}/ui/{path.format(week_ago=week_ago)}", []
        for _ in range(6):
            took, page = timed(address)
            times.append(took)
            if following := re.search(r'rel="next" href="([^"]+)"', page):
                address = url + unescape(following[1])
        paused = re.search(r"paused after [\d,]+ rows", page)
        figures = f"{times[0]:6.0f} {median(times[1:]):6.0f} {max(times[1:]):6.0f}"
        print(f"/{path:55} {figures}  {paused[0] if paused else ''}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--traces", type=int, default=1_000_000)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--database", help="A PostgreSQL database, in place of SQLite.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        data = options.data or Path(scratch)
        if not (data / "scores.db").exists():
            fill(data / "scores.db", options.traces)
        if options.database:
            copy_to_postgres(data / "scores.db", options.database)
            os.environ["ASSAY_DATABASE"] = options.database
        with closing(Catalog(data, options.database)) as catalog:
            key = create_key(catalog, ORG, None, write=True)
        command = [sys.executable, "-m", "assay", "serve", "--data", str(data), "--port", "0"]
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ) as service:
            try:
                assert service.stdout is not None
                found = (re.search(r"serving at (\S+),", line) for line in service.stdout)
                measure(next(filter(None, found))[1], key)
            finally:
                service.terminate()


if __name__ == "__main__":
    main()

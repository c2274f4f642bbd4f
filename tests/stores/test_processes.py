"""Several processes on one store, and processes that are killed."""

import json
import subprocess
import sys

import pytest

from assay import Score, ScoreFilter
from assay.stores import open_store
from tests.support.forking import FOR_COMMANDS

TOGETHER = """
import json, sys
import alembic.command, assay.stores.sql.sqlite
from assay import Score
from assay.stores import open_store
print("ready", flush=True)
sys.stdin.read()
me = sys.argv[2]
with open_store(json.loads(sys.argv[1])) as store:
    for batch in range(3):
        mine = [Score(name=me, value=1, trace_id=f"{batch}-{n}") for n in range(60)]
        shared = [Score(name="shared", value=1, trace_id=f"{batch}-{n}") for n in range(60)]
        store.put_scores(shared + mine if int(me) % 2 else mine + shared[::-1])
        store.put_cached({f"{me}-{batch}": b"1"})
        assert store.scores(limit=1)
"""

ENDLESS = """
import itertools, json, sys
from assay import Score
from assay.stores import open_store
store = open_store(json.loads(sys.argv[1]))
for batch in itertools.count():
    store.put_scores([Score(name=str(batch), value=1, trace_id=f"t{n}") for n in range(200)])
    print(batch, flush=True)
"""


@pytest.fixture(params=["files", "sqlite", "postgres"])
def setting(request):
    """A store with no schema yet. Embedded ClickHouse serves one process at a time."""
    if request.param == "postgres":
        return {"backend": "postgres", "url": request.getfixturevalue("postgres_url")}
    return request.getfixturevalue(f"{request.param}_setting")


def python(script, setting, *arguments, forked=False):
    start = FOR_COMMANDS.command if forked else [sys.executable]
    command = [*start, "-c", script, json.dumps(setting), *arguments]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def test_eight_processes_create_a_store_and_write_at_once(setting):
    writers = [python(TOGETHER, setting, str(number), forked=True) for number in range(8)]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.close()
        writer.stdout.close()
    assert [writer.wait() for writer in writers] == [0] * 8
    with open_store(setting) as store:
        assert len(store.scores()) == 9 * 180
        assert len(store.get_cached([f"{me}-{n}" for me in range(8) for n in range(3)])) == 24


def test_a_killed_writer_loses_nothing_that_was_acknowledged(setting):
    with python(ENDLESS, setting) as writer:
        acknowledged = [writer.stdout.readline() for _ in range(5)]
        writer.kill()
        acknowledged += writer.stdout.readlines()
    with open_store(setting) as store:
        store.put_scores([Score(name="after", value=1, trace_id="t")])
        counts = dict.fromkeys((batch.decode().strip() for batch in acknowledged), 200)
        for name, count in (counts | {"after": 1}).items():
            assert len(store.scores(ScoreFilter(name=name))) == count

"""Deleting and expiring traces, on each database that holds the tables."""

import time
from contextlib import closing

import pytest
from msgspec.structs import replace

from assay.core.scores import Score
from assay.stores import Trace
from assay.stores.arrivals import Arrival
from assay.stores.tables.store import TableStore
from tests.support.stored_runs import START, call


@pytest.fixture
def clickhouse_setting(clickhouse_setting):
    """Expiry visits every org, and the earlier tests' many would take half a minute."""
    if (url := clickhouse_setting["url"]).startswith("chdb://"):
        import chdb

        with closing(chdb.connect(url.removeprefix("chdb://"))) as engine:
            for table in ("assay_arrivals", "assay_arrivals_ledger"):
                engine.query(f"TRUNCATE TABLE {table}")
    return clickhouse_setting


def test_a_trace_goes_with_all_that_is_about_it(store):
    if not isinstance(store, TableStore):
        pytest.skip("only databases delete traces")
    neighbour = store.for_org(f"{store.org}-neighbour")
    labels = {id: Score.human("good", True, trace_id=id) for id in ("t", "t2", "u")}
    for org in (store, neighbour):
        for id, label in labels.items():
            trace = Trace(trace_id=id, timestamp=START, user=id[0], spans=(call("c", "m"),))
            judge = replace(trace, trace_id=f"{id}/live/check", role="judge", user=None)
            org.put_traces([trace, judge])
            org.put_scores([label])
    before = store.stored_bytes()
    assert store.trace_sizes(["t", "absent"]).keys() == {"t"}

    assert [store.delete_traces(trace_id="t") for _ in range(2)] == [1, 0]
    assert (len(store.traces()), store.score_history(labels["t"].score_id)) == (4, [])
    assert store.delete_traces(user="t") == 1
    assert {trace.trace_id for trace in store.traces()} == {"u", "u/live/check"}
    assert (store.scores(), len(store.observations())) == ([labels["u"]], 2)
    assert [row.trace_id for row in store.arrivals(Arrival(0), -60, 10).rows] == ["u"]
    assert 0 < store.stored_bytes() < before / 2 < neighbour.stored_bytes()
    assert (len(neighbour.traces()), len(neighbour.scores())) == (6, 3)

    assert not store.expire_some_traces(0)
    while store.expire_some_traces(time.time() + 60):
        pass
    assert store.stored_bytes() == neighbour.stored_bytes() == 0

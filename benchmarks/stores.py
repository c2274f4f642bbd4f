"""Speed of the score stores, on generated data.

    python benchmarks/stores.py [--full] [--only scores|items|search|live] [BACKEND ...]

`--full` fills ClickHouse with 10 million scores and 10,000 experiments, and the other backends
with a tenth of that. It takes about ten minutes; the default is a tenth of those sizes.
`search` is measured only when asked for, and takes about a minute a backend.
"""

import argparse
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from assay import ExperimentFilter, Score, ScoreFilter
from assay.core.experiments import Fingerprint
from assay.stores import ItemFilter, Publisher, open_store, publish_record
from tests.support import stored_runs as runs
from tests.support.postgres import running_postgres

BACKENDS = ("files", "sqlite", "postgres", "clickhouse")
DOCS = Path(__file__).parents[1] / "docs"
DAY = 86400
CHECKS = ("exact", "polite", "short", "grounded")
SCORES_A_RUN = 1000
RUNS_A_BATCH = 10

START_UP = """
import sys, time
import assay.config, assay.stores.record
from pathlib import Path
began = time.process_time()
from assay.stores import Publisher, open_store
publisher = Publisher(Path(sys.argv[1]), open_store({"path": sys.argv[2]}))
publisher.start()
print(time.process_time() - began)
"""


def show(label, figure, unit):
    print(f"  {label:<44}{figure:>12,.{0 if figure >= 100 else 2}f} {unit}", flush=True)


def timed(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def latency(label, read, *arguments, **options):
    read = partial(read, *arguments, **options)
    assert read(), f"{label} found nothing"
    show(label, statistics.median(timed(read) for _ in range(5)) * 1000, "ms")


def setting_for(backend, folder, stack):
    if backend == "postgres":
        url = stack.enter_context(running_postgres(fsync=True)).new_database()
        return {"backend": backend, "url": url}
    if backend == "clickhouse":
        return {"backend": backend, "url": f"chdb://{folder / 'clickhouse'}"}
    return {"backend": backend, "path": str(folder / backend)}


def scores_of(number, started_at):
    return [
        Score(
            name=CHECKS[position % len(CHECKS)],
            value=position % 7 > 0,
            run_id=f"run-{number:05d}",
            case=f"case-{position // len(CHECKS)}",
            dataset=f"dataset-{number % 10}",
            evaluator_version="5f1c2a9e0b7d4c36",
            timestamp=started_at + position * 0.01,
        )
        for position in range(SCORES_A_RUN)
    ]


def fill(store, experiments, first_day):
    writing, batch = 0.0, []
    for number in range(experiments):
        started_at = first_day + number * 30 * DAY / experiments
        fields = {
            "started_at": started_at,
            "status": "finished",
            "fingerprint": Fingerprint(code_version=f"{number:040x}", version_dirty=False),
        }
        store.put_experiment(runs.experiment(f"run-{number:05d}", f"eval-{number % 10}", **fields))
        batch += scores_of(number, started_at)
        if (number + 1) % RUNS_A_BATCH == 0:
            writing += timed(partial(store.put_scores, batch))
            batch = []
    show("write, in batches of 10,000", experiments * SCORES_A_RUN / writing, "scores/s")


def measure_scores(store, experiments):
    print(f" {experiments * SCORES_A_RUN:,} scores, {experiments:,} experiments")
    first_day = time.time() - 30 * DAY
    fill(store, experiments, first_day)
    show("first read (files: builds the index)", timed(partial(store.scores, limit=1)), "s")
    baseline = ExperimentFilter(
        eval="eval-3", code_version=f"{13:040x}", status="finished", clean=True
    )
    latency("find a git baseline", store.list_experiments, baseline, limit=1)
    latency("page of experiments", store.list_experiments, limit=100)
    deep = store.scores(ScoreFilter(until=first_day + 15 * DAY), limit=1).next_cursor
    latency("page of scores, from the middle", store.scores, limit=100, cursor=deep)
    for where in (
        {},
        {"name": "polite"},
        {"name": "polite", "run_id": "run-00013"},
        {"dataset": "dataset-3"},
        {"name": "polite", "trace_id": "run-00013/case-7#0"},
    ):
        label = f"page of scores by {' and '.join(where) or 'time'}"
        latency(label, store.scores, ScoreFilter(**where), limit=100)
    for label, name in (("30-day series of one name", "polite"), ("30-day series of all", None)):
        latency(label, store.score_series, ScoreFilter(name=name, since=first_day), DAY)


def large_record(folder, size):
    question = "What does it cost to send {} parcels to Oslo before the weekend, with insurance?"
    cases = [runs.case(f"c{n}", question.format(n), tags=(f"t{n % 50}",)) for n in range(size)]
    trials = [
        runs.trial(f"c{n}", "pass" if n % 10 else "fail", output=f"That comes to {n * 7} kroner.")
        for n in range(size)
    ]
    return runs.finished_record(folder, trials, cases, run_id="large")


def measure_items(store, record):
    size = record.experiment.summary.trials
    print(f" one experiment of {size:,} cases")
    everything = ItemFilter(run_id="large")
    taken = timed(partial(publish_record, record, store))
    taken += timed(partial(store.count_items, everything))
    show("publish and index", size / taken, "trials/s")

    def page_with_counts(where):
        return store.items(where, limit=100), store.count_items(where)

    for where in (
        {},
        {"status": "fail"},
        {"check": "exact"},
        {"tag": "t7"},
        {"flaky": True},
        {"flaky": False},
        {"search": f"TO {(size - 1) * 7} KRONER"},
    ):
        label = f"page with counts: {' '.join(f'{k}={v}' for k, v in where.items()) or 'all'}"
        latency(label, page_with_counts, ItemFilter(run_id="large", **where))
    latency("one case", store.case_items, "large", "c777")
    latency("one trace", store.get_trace, "large/c777#0")


def measure_search(store, folder):
    """The words are this project's manual's, so that letters are as common as in real text."""
    manual = "".join(page.read_text() for page in sorted(DOCS.glob("*.md")))
    words, choose = [word for word in manual.split() if word.isalpha()], random.Random(1).choices
    cases = [runs.case(f"c{n}", " ".join(choose(words, k=40))) for n in range(100_000)]
    trials = [
        runs.trial(case.id, repeat=repeat, output=" ".join(choose(words, k=85)))
        for case in cases
        for repeat in range(3)
    ]
    print(" 100,000 cases, 3 repeats, about 650 bytes of text each")
    publish_record(runs.finished_record(folder, trials, cases, run_id="long", repeats=3), store)

    def page_with_counts(where):
        page = store.items(where, limit=150)
        return page, page.next_cursor and store.count_items(where, page.next_cursor)

    for text in ("the", "reason", "timeout", "not there", "the zebra"):
        latency(f"search for {text!r}", page_with_counts, ItemFilter(run_id="long", search=text))


def measure_live(record, folder):
    print("the default store's cost to a live run")
    began = time.process_time()
    publisher = Publisher(record.folder, open_store({"path": str(folder / "live")}))
    publisher.start()
    assert publisher.finish(60) is None
    spent = time.process_time() - began
    show("CPU a trial", spent / record.experiment.summary.trials * 1e6, "microseconds")
    small = runs.finished_record(folder / "small", [runs.trial("a")])
    command = [sys.executable, "-c", START_UP, small.folder, folder / "live"]
    # With compiled bytecode, as an installed package has.
    compiled = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(folder / "bytecode")}
    run = partial(subprocess.check_output, command, env=os.environ | compiled)
    start_ups = [float(run()) for _ in range(9)]
    show("CPU at start-up", statistics.median(start_ups) * 1000, "ms")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backends", nargs="*", default=BACKENDS)
    parser.add_argument("--full", action="store_true")
    parser.add_argument("--only", choices=("scores", "items", "search", "live"))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        needs_record = options.only not in ("scores", "search")
        record = large_record(folder / "large", 100_000) if needs_record else None
        if options.only in (None, "live"):
            measure_live(record, folder)
        for backend in () if options.only == "live" else options.backends:
            print(backend)
            experiments = (1000 if options.full else 100) * (10 if backend == "clickhouse" else 1)
            with ExitStack() as stack:
                store = stack.enter_context(open_store(setting_for(backend, folder, stack)))
                if options.only in (None, "scores"):
                    measure_scores(store, experiments)
                if options.only in (None, "items"):
                    measure_items(store, record)
                if options.only == "search":
                    measure_search(store, folder / f"long-{backend}")


if __name__ == "__main__":
    main()

"""The CPU time and memory of each report, beside the run that it reports on.

python benchmarks/reports.py [CASES]
"""

import contextlib
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

from assay import Eval, exact
from assay.reports import FORMATS, Report, terminal_report, write_reports
from assay.stores.record import Record


async def echo(text: str) -> str:
    return text


def write(folder: Path, format: str) -> int:
    """One report from a cold record, as `assay report` makes it. Returns its size."""
    report = Report(Record(folder))
    if format == "terminal":
        return len(terminal_report(report, color=False).encode())
    return write_reports(report, [format], "out")[0].stat().st_size


def measure(cases: int, failing: int) -> None:
    rows = (
        {"id": f"c{n}", "input": f"q{n}", "expected": "no" if n % 10 < failing else f"q{n}"}
        for n in range(cases)
    )
    start = time.process_time()
    folder = Eval("bench", graph=echo, dataset=rows, evaluators=[exact()]).run_sync().record.folder
    run_seconds = time.process_time() - start
    print(f"\n{cases:,} cases, {failing * 10}% failing; the run took {run_seconds:.2f} s of CPU")
    print(f"{'report':10}{'CPU s':>8}{'of the run':>12}{'peak MB':>10}{'bytes':>14}")
    for format in ("terminal", *FORMATS):
        start = time.process_time()
        size = write(folder, format)
        seconds = time.process_time() - start
        tracemalloc.start()
        write(folder, format)
        peak = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        print(f"{format:10}{seconds:8.3f}{seconds / run_seconds:12.0%}{peak:10.1f}{size:14,}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for tenths in (0, 1):
            measure(int(sys.argv[1]) if len(sys.argv) > 1 else 100_000, tenths)

"""What the pytest plugin adds to a test, against the same test with a plain call and assert.

python benchmarks/pytest_plugin.py [TESTS]

Each figure is the difference of two whole sessions, best of three, divided by the tests. So it
includes the plugin's start-up, the record, the score store and the report.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HEAD = """
import pytest
ROWS = [dict(id=f"c{{n}}", input=f"question {{n}}", expected=f"question {{n}}") for n in range({})]
def answer(text): return text
async def answer_later(text): return text
def short(output): return len(output) < 99
"""
PLAIN = '@pytest.mark.parametrize("case", ROWS, ids=lambda row: row["id"])\n'
PLUGIN = """
from assay import exact
from assay.pytest_plugin import cases
@pytest.mark.parametrize("case", cases(ROWS))
"""
# Name: (the test without the plugin, the test with it, the async plugin that both load).
KINDS = {
    "sync test": (
        'def test(case): assert answer(case["input"]) == case["expected"]',
        "def test(case, run_case): run_case.sync(answer, case, [exact()])",
        [],
    ),
    "sync test, own check": (
        'def test(case): assert short(answer(case["input"]))',
        "def test(case, run_case): run_case.sync(answer, case, [short])",
        [],
    ),
    "pytest-asyncio": (
        'async def test(case): assert await answer_later(case["input"]) == case["expected"]',
        "async def test(case, run_case): await run_case(answer_later, case, [exact()])",
        ["-p", "asyncio", "--asyncio-mode=auto"],
    ),
}


def session(source: str, options: list[str]) -> tuple[float, float]:
    """Wall and CPU seconds."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_it.py").write_text(source)
        command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *options]
        environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        began, used = time.perf_counter(), cpu_seconds()
        subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
        return time.perf_counter() - began, cpu_seconds() - used


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main(tests: int) -> None:
    head = HEAD.format(tests)
    print(f"{tests:,} tests; ms a test{'plain':>13}{'plugin':>8}{'added':>8}{'added CPU':>11}")
    for name, (plain, with_plugin, options) in KINDS.items():
        before, after = [], []
        for _ in range(3):
            before.append(session(head + PLAIN + plain, options))
            loaded = [*options, "-p", "assay.pytest_plugin"]
            after.append(session(head + PLUGIN + with_plugin, loaded))
        (wall, cpu), (new_wall, new_cpu) = (
            [min(times) * 1000 / tests for times in zip(*runs, strict=True)]
            for runs in (before, after)
        )
        print(f"{name:<28}{wall:7.2f}{new_wall:8.2f}{new_wall - wall:8.2f}{new_cpu - cpu:11.2f}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 2000)

"""What Assay itself costs a case, beside the least that any loop could do.

    python benchmarks/overhead.py [CASES ...]

Each side is a whole process that reads a JSONL file, awaits a trivial target, applies three
checks and saves every result. Assay has its default settings, but for a concurrency of 64.
"""

import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ASSAY = """
from assay import Eval, contains, exact

async def shout(text):
    return text.upper()

def fits(output):
    return len(output) < 300

bench = Eval("bench", shout, "cases.jsonl", [exact(), contains(), fits], concurrency=64)
"""
BARE_LOOP = """
import asyncio, msgspec

async def shout(text):
    return text.upper()

async def main():
    with open("cases.jsonl", "rb") as cases, open("results.jsonl", "wb", buffering=0) as results:
        for case in map(msgspec.json.decode, cases):
            output = await shout(case["input"])
            checks = [output == case["expected"], case["expected"] in output, len(output) < 300]
            assert all(checks)
            results.write(msgspec.json.encode([case["id"], output, checks]) + b"\\n")

asyncio.run(main())
"""
SIDES = {
    "bare loop": ["-c", BARE_LOOP],
    "Python": ["-c", "from evals import bench; assert bench.run_sync().gate.verdict == 'pass'"],
    "command line": ["-m", "assay", "run", "bench"],
}


def measure(arguments, folder):
    """Seconds and peak megabytes of one process."""
    began = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, *arguments],
        cwd=folder,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, arguments
    return time.perf_counter() - began, usage.ru_maxrss / 1024


def write_cases(path, count):
    letters = random.Random(count)
    with path.open("w") as file:
        for number in range(count):
            text = letters.randbytes(100).hex()
            print(
                json.dumps({"id": str(number), "input": text, "expected": text.upper()}), file=file
            )


def main():
    print(f"{'cases':>9}  {'side':<13}{'seconds':>8}{'MB':>6}{'x bare loop':>13}")
    for count in map(int, sys.argv[1:] or ["100", "100000"]):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "evals.py").write_text(ASSAY)
            write_cases(Path(folder, "cases.jsonl"), count)
            floor = None
            for side, arguments in SIDES.items():
                samples = [measure(arguments, folder) for _ in range(5 if count <= 10**5 else 1)]
                seconds, megabytes = map(statistics.median, zip(*samples, strict=True))
                floor = floor or seconds
                figures = f"{seconds:>8.2f}{megabytes:>6.0f}{seconds / floor:>13.1f}"
                print(f"{count:>9,}  {side:<13}{figures}")


if __name__ == "__main__":
    main()

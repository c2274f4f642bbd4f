"""Times reading and validating generated datasets: python benchmarks/datasets.py [CASES ...]"""

import csv
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from assay import Dataset

ASSAY = [sys.executable, "-c", "from assay.cli import main; main()"]


def generate(path: Path, count: int, *, full: bool) -> Path:
    def row(n: int) -> dict[str, object]:
        plain = {"id": f"c{n}", "input": f"Hi, where is café order {n}?", "expected": str(n % 97)}
        tags = "orders" if path.suffix == ".csv" else ["orders"]
        return plain | {"tags": tags, "split": "test"} if full else {**plain}

    with path.open("w", encoding="utf-8", newline="") as file:
        if path.suffix == ".csv":
            writer = csv.DictWriter(file, list(row(0)))
            writer.writeheader()
            writer.writerows(map(row, range(count)))
        else:
            file.writelines(json.dumps(row(n), ensure_ascii=False) + "\n" for n in range(count))
    return path


def cpu_seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def report_reading(path: Path, count: int) -> None:
    def parse_only() -> None:
        with path.open("rb") as lines:
            for line in lines:
                json.loads(line)

    read, parsed = cpu_seconds(lambda: len(Dataset(path))), cpu_seconds(parse_only)
    print(
        f"  cases() from JSONL: {read / count * 1e6:.2f} us a case, {read / parsed:.2f}x json.loads"
    )


def report_validation(path: Path, count: int) -> None:
    start = time.perf_counter()
    output = subprocess.check_output([*ASSAY, "dataset", "validate", str(path), "--json"])
    seconds = time.perf_counter() - start
    assert json.loads(output)["cases"] == count
    print(f"  validate {path.name}: {seconds:.2f} s, {seconds / count * 1e6:.1f} us a case")


def main() -> None:
    for count in list(map(int, sys.argv[1:])) or [100_000, 1_000_000]:
        print(f"{count:,} cases")
        with tempfile.TemporaryDirectory() as folder:
            report_reading(generate(Path(folder, "plain.jsonl"), count, full=False), count)
            for name in ("tagged.jsonl", "tagged.csv"):
                report_validation(generate(Path(folder, name), count, full=True), count)


if __name__ == "__main__":
    main()

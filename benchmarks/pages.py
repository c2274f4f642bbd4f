"""How long each page of a large experiment takes, served by `assay ui` over loopback.

python benchmarks/pages.py [CASES]

"First" includes reading the run. Each of the five later requests asks for something new where the
page has anything to vary: another case, search or page. With Chromium, it also opens a 1 MB output.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from html import unescape
from pathlib import Path
from statistics import median
from urllib.request import ProxyHandler, Request, build_opener

EVALS = """
import os
from zlib import crc32

from assay import Eval, Gate, exact, llm
from assay.core.spans import Usage
from assay.models import Reply

BROKEN = int(os.environ.get("BROKEN", 0))

async def grade(messages):
    return Reply("fine", usage=Usage(tokens_in=1, tokens_out=1))

grader = llm(grade, prices={"input": 1, "output": 1})

async def answer(question):
    if question == "long":
        return "word " * 100_000 + ("old " if BROKEN < 20 else "new ") + "word " * 100_000
    number = int(question.split()[-1])
    wrong = crc32(question.encode()) % 100 < BROKEN
    return {"order": number + wrong, "reply": f"Your order {number + wrong} is on its way to you."}

async def polite(input):
    if input.endswith(" 0"):  # One model call makes it a judge.
        await grader(input)
    return crc32(input.encode()) % 7 > 0 or input == "long"

def same_words(output):
    return "new" not in output

big = Eval("big", answer, "dataset:big", [exact("order", name="order"), polite],
           gate=Gate(tolerance=0.02), scores_timeout=600)
long = Eval("long", answer, [{"id": "long", "input": "long"}], [same_words],
            gate=Gate(tolerance=0.02))
"""
FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]

open_url = build_opener(ProxyHandler({})).open


def assay(root: Path, *arguments: str, **variables: str) -> subprocess.Popen[str]:
    command = [sys.executable, "-m", "assay", "-C", str(root), *arguments]
    return subprocess.Popen(command, env=os.environ | variables, stdout=subprocess.PIPE, text=True)


def build(root: Path, cases: int) -> dict[str, list[str]]:
    (root / "datasets").mkdir()
    (root / "evals.py").write_text(EVALS)
    with (root / "datasets/big.jsonl").open("w") as file:
        for n in range(cases):
            question = f"Hello, I have waited a week. Could you tell me where to find order {n}"
            row = {"id": f"c{n}", "input": question, "expected": {"order": n}}
            print(json.dumps(row | {"tags": [f"team-{n % 12}"]}), file=file)
    runs: dict[str, list[str]] = {"big": [], "long": []}
    for name, ids in runs.items():
        for broken in ("5", "25"):
            baseline = ["--baseline", ids[0]] if ids else []
            assay(root, "run", name, *baseline, BROKEN=broken).communicate()
            found = {path.name for path in (root / ".assay/runs/evals" / name).glob("[!.]*")}
            ids += found - set(ids)
    return runs


def fetch(url: str, form: bytes | None = None) -> str:
    with open_url(Request(url, form, {"Origin": url[: url.index("/", 8)]})) as response:
        return response.read().decode()


def report(name: str, request: Callable[[int], object]) -> float:
    times = []
    for turn in range(6):
        start = time.perf_counter()
        request(turn)
        times.append((time.perf_counter() - start) * 1000)
    print(f"{name:30}{times[0]:10.0f}{median(times[1:]):10.0f}{max(times[1:]):10.0f}")
    return median(times[1:])


def time_pages(url: str, old: str, new: str, cases: int) -> None:
    run = f"{url}/runs/{new}"
    paths: dict[str, Callable[[int], str]] = {
        "evals": lambda n: f"{url}/",
        "an eval": lambda n: f"{url}/evals/big",
        "a run": lambda n: run,
        "failed, with a tag": lambda n: f"{run}?status=fail&tag=team-{n}",
        "a check, with a tag": lambda n: f"{run}?check=polite&tag=team-{n}",
        "flaky": lambda n: f"{run}?flaky=yes&tag=team-{n}",
        "stable": lambda n: f"{run}?flaky=no&tag=team-{n}",
        "search that matches all": lambda n: f"{run}?q={'waited'[: n + 1]}",
        "search that matches few": lambda n: f"{run}?q=order+{cases - 1 - n}",
        "comparison": lambda n: f"{run}/comparison?page={1 + n * cases // 1000}",
        "comparison with any run": lambda n: (
            f"{url}/runs/{old}/comparison?baseline={new}&page={n + 1}"
        ),
        "a case": lambda n: f"{run}/case?id=c{cases - 1 - n}",
        "review": lambda n: f"{run}/review",
    }
    print(f"{'ms':30}{'first':>10}{'median':>10}{'worst':>10}")
    medians = [report(name, lambda n, path=path: fetch(path(n))) for name, path in paths.items()]
    pages = [fetch(f"{run}/review")]

    def label(_: int) -> None:
        action = unescape(re.findall(r'class="answer" method="post" action="(.*?)"', pages[-1])[0])
        pages.append(fetch(url + action, b"label=pass"))

    report("a label and the next page", label)
    print(f"The slowest page's median is {max(medians):.0f} ms.")


def time_browser(url: str, run: str) -> None:
    if not (chromium := shutil.which("chromium")):
        print("Chromium is not on PATH, so the 1 MB output was not opened.")
        return
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=FLAGS).new_page()

        def draw(path: str) -> None:
            page.goto(f"{url}/runs/{run}{path}")
            page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")

        print("\nA 1 MB output, from the request until Chromium has drawn it:")
        for name, path in {"run": "", "case": "/case?id=long", "comparison": "/comparison"}.items():
            report(name, lambda _, path=path: draw(path))


if __name__ == "__main__":
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 100_000
    with tempfile.TemporaryDirectory() as scratch:
        made = build(Path(scratch), count)
        with assay(Path(scratch), "ui", "--port", "0") as server:
            try:
                address = re.findall(r"http://\S+", server.stdout.readline())[0]
                print(f"Two runs of {count:,} cases")
                time_pages(address, *made["big"], count)
                time_browser(address, made["long"][1])
            finally:
                server.terminate()

"""Memory and disk when many cases share one file: python benchmarks/attachments.py [CASES]

Each target runs as a process of its own, at the default concurrency, once on cases that share a
5 MB image and once on cases that have none. The SDK also runs in a bare loop, since it makes its
own copy of the file for each request.
"""

import asyncio
import json
import os
import sys
import tempfile
from pathlib import Path

from aiohttp import web

EVALS = """
import asyncio, time
from openai import AsyncOpenAI
from assay import Dataset, Eval, contains, http, judge, llm

def reads(input):
    held = [part.read_bytes() for part in input[1:]]
    time.sleep(0.02)
    return f"PASS {len(held)}"

client = AsyncOpenAI(base_url=URL, api_key="none")

async def sdk(input):
    parts = [{"type": "image_url", "image_url": {"url": part.data_url()}} for part in input[1:]]
    message = {"role": "user", "content": [{"type": "text", "text": input[0]}, *parts]}
    reply = await client.chat.completions.create(model="m", messages=[message])
    return reply.choices[0].message.content

async def bare():
    slots = asyncio.Semaphore(own.concurrency)
    async def one(case):
        async with slots:
            assert await sdk(case.input) == "PASS"
    await asyncio.gather(*map(one, Dataset("dataset:cases")))

own = Eval("own", sdk, "dataset:cases", [contains("PASS")])
model = llm(model="m", base_url=URL)
function = Eval("function", reads, "dataset:cases", [contains("PASS")])
endpoint = Eval("endpoint", http(URL), "dataset:cases", [contains("PASS")])
judged = Eval("judged", model, "dataset:cases", [judge(model, "It is right.")])
"""
TARGETS = {
    "function": "A function that reads the file",
    "endpoint": "http()",
    "bare": "The openai SDK in a bare loop",
    "own": "A function that sends the file through the openai SDK",
    "judged": "A model, and a judge that sees the file too",
}
# The peak is read in the process itself, since a child's starts at its parent's.
RUN = """
import asyncio, sys, evals
if sys.argv[1] == "bare":
    asyncio.run(evals.bare())
else:
    run = getattr(evals, sys.argv[1]).run_sync(progress=False)
    assert run.gate.verdict == "pass", run.gate
print(next(line.split()[1] for line in open("/proc/self/status") if "VmHWM" in line))
"""


async def answer(request: web.BaseRequest) -> web.Response:
    judging = None
    async for data in request.content.iter_any():
        judging = b'"system"' in data[:200] if judging is None else judging
    await asyncio.sleep(0.02)
    said = json.dumps({"reason": "It is.", "verdict": "PASS"}) if judging else "PASS"
    return web.json_response({"choices": [{"message": {"content": said}}]})


def disk_mb(folder: Path) -> float:
    files = (path.stat() for path in folder.rglob("*") if path.is_file())
    return sum({file.st_ino: file.st_size for file in files}.values()) / 1e6


async def measure(name: str, url: str, cases: int, *, attached: bool) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        (root / "evals.py").write_text(f"URL = {url!r}\n{EVALS}")
        (root / "datasets").mkdir()
        (root / "datasets/scan.png").write_bytes(b"\x89PNG\r\n\x1a\n" + os.urandom(5_000_000))
        files = [{"$file": "scan.png"}] * attached
        rows = ({"id": f"c{n}", "input": [f"Question {n}", *files]} for n in range(cases))
        (root / "datasets/cases.jsonl").write_text("".join(json.dumps(r) + "\n" for r in rows))
        process = await asyncio.create_subprocess_exec(
            sys.executable, "-c", RUN, name, cwd=root, stdout=asyncio.subprocess.PIPE
        )
        peak_kib, _ = await process.communicate()
        return int(peak_kib) * 1024 / 1e6, disk_mb(root / ".assay")


async def main(cases: int) -> None:
    runner = web.ServerRunner(web.Server(answer, access_log=None))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    url = f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
    for name, title in TARGETS.items():
        memory, disk = await measure(name, url, cases, attached=False)
        more_memory, more_disk = await measure(name, url, cases, attached=True)
        print(
            f"{title}: {more_memory - memory:+.0f} MB of memory on {memory:.0f}, "
            f"{more_disk - disk:+.1f} MB of disk on {disk:.1f}"
        )
    await runner.cleanup()


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else 1000))

"""However users' code hangs, the other results are saved and the process exits."""

import pytest

from tests.support.projects import numbered

HANGS = {
    "sync sleep": "def hang():\n    time.sleep(10_000)",
    "sync spin": "def hang():\n    while True: pass",
    "async sleep": "async def hang():\n    await asyncio.sleep(10_000)",
    "blocks the loop": "async def hang():\n    await asyncio.sleep(0)\n    time.sleep(10_000)",
    "spins on the loop": "async def hang():\n    while True: pass",
    "ignores cancellation": (
        "async def hang():\n    while True:\n        try: await asyncio.sleep(10_000)\n"
        "        except asyncio.CancelledError: pass"
    ),
    "asyncio's threads": "async def hang():\n    await asyncio.to_thread(time.sleep, 10_000)",
    "its own pool": "def hang():\n    ThreadPoolExecutor().submit(time.sleep, 10_000).result()",
}
EVALS = """
import asyncio, inspect, time
from concurrent.futures import ThreadPoolExecutor
from assay import Eval, exact

{hang}

if inspect.iscoroutinefunction(hang):
    async def risky(input):
        await (hang() if input == 2 else asyncio.sleep(0.05))
        return True
else:
    def risky(input):
        return hang() if input == 2 else True

e = Eval("e", {graph}, "dataset:cases", [exact(), {check}], timeout=1.5, concurrency=3)
"""


@pytest.mark.parametrize("hang", HANGS.values(), ids=list(HANGS))
@pytest.mark.parametrize("where", ["target", "evaluator"])
def test_a_hang_costs_one_trial(sandbox, hang, where):
    parts = {"graph": "risky", "check": ""}
    if where == "evaluator":
        parts = {"graph": "lambda _: True", "check": "risky"}
    sandbox.write("evals.py", EVALS.format(hang=hang, **parts))
    sandbox.cases(numbered(6, expected=True))
    items = sandbox.run(exit=3)["items"]
    assert [item["status"] for item in items] == ["pass", "pass", "error", "pass", "pass", "pass"]
    assert "did not finish within 1.5 s" in items[2]["error"]
    if where == "evaluator":
        assert items[2]["checks"]["exact"]["status"] == "pass"


def test_a_pattern_that_backtracks_without_end_times_out(sandbox):
    sandbox.write(
        "evals.py",
        """
        from assay import Eval, regex
        cases = [{"input": "a" * 60 + "!"}, {"input": "aa"}]
        e = Eval("e", str, cases, [regex("^(a+)+$")], timeout=1)
        """,
    )
    assert [item["status"] for item in sandbox.run(exit=3)["items"]] == ["error", "pass"]

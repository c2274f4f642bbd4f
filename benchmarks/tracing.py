"""What tracing and trajectory matching cost, in CPU time: python benchmarks/tracing.py"""

import asyncio
import contextvars
import random
import time

from assay import TraceView, op, trajectory
from assay.tracing import watching
from assay.tracing.capture import Capture

ROUNDS = 9
TRIALS, STEPS = 1000, 20
CALLS = 500


def search(query, limit=3):
    return {"hits": ["a", "b"], "total": 2}


async def search_async(query, limit=3):
    return {"hits": ["a", "b"], "total": 2}


def best(work):
    """The CPU seconds of the quickest round."""
    times = []
    for _ in range(ROUNDS):
        start = time.process_time()
        contextvars.copy_context().run(work)
        times.append(time.process_time() - start)
    return min(times)


def trials(step, traced=True):
    for _ in range(TRIALS):
        capture = Capture("case", 0) if traced else None
        for _ in range(STEPS):
            step("weather in Oslo", limit=5)
        if capture:
            capture.finish("done")


async def async_trials(step):
    for _ in range(TRIALS):
        capture = Capture("case", 0)
        for _ in range(STEPS):
            await step("weather in Oslo", limit=5)
        capture.finish("done")


def empty_traces(output):
    for _ in range(TRIALS * STEPS):
        Capture("case", 0).finish(output)


def step_costs():
    marked, marked_async = op(search), op(search_async)
    plain = best(lambda: trials(search))
    plain_async = best(lambda: asyncio.run(async_trials(search_async)))
    return {
        "a sync step, to its finished span": best(lambda: trials(marked)) - plain,
        "an async step, to its finished span": (
            best(lambda: asyncio.run(async_trials(marked_async))) - plain_async
        ),
        "a step outside an eval": best(lambda: trials(marked, traced=False)) - plain,
        "an empty trace, text output": best(lambda: empty_traces("done")),
        "an empty trace, object output": best(lambda: empty_traces({"intent": "refund"})),
    }


def matching(reference, made, mode, args):
    """From the messages to the verdict."""
    messages = []
    for arguments in made:
        call = {"id": "1", "function": {"name": "find", "arguments": arguments}}
        messages.append({"role": "assistant", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": "1", "content": "ok"})
    check = trajectory.tool_calls([{"name": "find", "args": a} for a in reference], mode, args)
    return best(lambda: check(TraceView(Capture("case", 0).finish(messages)), {}))


def matching_costs():
    distinct = [{"city": "Oslo", "day": day} for day in range(CALLS)]
    shuffled = random.Random(0).sample(distinct, CALLS)
    loose_first = [{"city": "Oslo"}] * (CALLS // 2) + distinct[: CALLS // 2]
    others = [{"city": "Rome", "day": day} for day in range(CALLS)]
    return {
        "shuffled, exact": matching(distinct, shuffled, "unordered", "exact"),
        "loose entries first, subset": matching(loose_first, distinct, "unordered", "subset"),
        "nothing matches, strict": matching(distinct, others, "strict", "exact"),
    }


if __name__ == "__main__":
    with watching():
        for label, seconds in step_costs().items():
            print(f"{label:<48}{seconds / (TRIALS * STEPS) * 1e6:8.2f} µs")
        for label, seconds in matching_costs().items():
            print(f"{f'{CALLS} calls against {CALLS}: {label}':<56}{seconds:8.3f} s")

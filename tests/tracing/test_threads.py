import asyncio
import contextvars
import queue
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from assay import TraceView, graph, op
from assay.core.errors import EvaluatorError
from assay.models.session import ModelSession, current_session
from assay.tracing import watching
from assay.tracing.capture import Capture
from tests.support.traces import trace_of


@op(type="tool")
def work(owner):
    return owner


def owners(spans):
    return [call.args["owner"] for call in TraceView(spans).tool_calls()]


class Trial:
    """A trial that the test moves along by hand, so that overlaps are exact."""

    def __init__(self):
        self._context = contextvars.copy_context()
        self._capture = self._context.run(Capture, "case", 0)
        self.run = self._context.run
        self.finish = self._capture.finish


@pytest.fixture
def run_in_progress():
    with watching():
        yield


@pytest.fixture
def worker():
    """A hand-made worker thread, which starts at its first job and serves every caller."""
    jobs = queue.SimpleQueue()

    def serve():
        while job := jobs.get():
            job[1].put(work(job[0]))

    thread = threading.Thread(target=serve)

    def ask(owner):
        if thread.ident is None:
            thread.start()
        jobs.put((owner, replies := queue.SimpleQueue()))
        return replies.get()

    yield ask
    jobs.put(None)
    thread.join()


def in_thread(owner):
    thread = threading.Thread(target=work, args=(owner,))
    thread.start()
    thread.join()


def in_pool(owner):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(work, owner=owner).result()


def in_subclass(owner):
    class Job(threading.Thread):
        def run(self):
            in_pool(owner)
            done.set()

    done = threading.Event()
    Job().start()
    done.wait()


def in_to_thread(owner):
    asyncio.run(asyncio.to_thread(work, owner))


def in_default_executor(owner):
    async def main():
        await asyncio.get_running_loop().run_in_executor(None, work, owner)

    asyncio.run(main())


WAYS = [in_thread, in_pool, in_subclass, in_to_thread, in_default_executor]


@pytest.mark.parametrize("way", WAYS)
def test_steps_in_other_threads_stay_under_their_parent(way):
    trace = trace_of(graph(way, name="flow"), "a")
    assert [row.op_full_name for row in trace.rows] == ["flow", "flow.work"]


@pytest.mark.parametrize("way", WAYS)
def test_trials_at_the_same_time_keep_their_own_steps(way, run_in_progress):
    def trial(number):
        capture = Capture(str(number), 0)
        way(number)
        way(number)
        return owners(capture.finish("done"))

    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda n: contextvars.Context().run(trial, n), range(40)))
    assert found == [[number, number] for number in range(40)]


def test_a_pool_that_trials_share_serves_each_in_turn(run_in_progress):
    first, second = Trial(), Trial()
    with ThreadPoolExecutor(1) as pool:
        for trial, owner in [(first, "a"), (second, "b"), (first, "a")]:
            trial.run(pool.submit, work, owner).result()
        assert owners(first.finish("done")) == ["a", "a"]
        assert owners(second.finish("done")) == ["b"]


def test_a_worker_from_before_the_trial_makes_the_trace_an_error(worker, run_in_progress):
    worker("warm-up")
    trial = Trial()
    trial.run(graph(worker), "a")
    bystander = Trial()
    with pytest.raises(EvaluatorError, match="incomplete"):
        TraceView(trial.finish("done"))
    assert bystander.finish("done") == ()


@pytest.mark.parametrize("starter_ends_first", [True, False])
def test_a_worker_that_one_trial_starts_and_others_use_makes_each_an_error(
    worker, run_in_progress, starter_ends_first
):
    starter, other = Trial(), Trial()
    starter.run(worker, "a")
    traces = [starter.finish("done")] if starter_ends_first else []
    other.run(graph(worker), "b")
    traces.append(other.finish("done"))
    if not starter_ends_first:
        traces.append(starter.finish("done"))
    for spans in traces:
        with pytest.raises(EvaluatorError, match="incomplete"):
            TraceView(spans)


def test_a_trial_without_threads_is_not_blamed_for_another_that_joins_its_own(run_in_progress):
    stepped, release = threading.Event(), threading.Event()

    def slow():
        work("a")
        stepped.set()
        release.wait()

    threaded, plain = Trial(), Trial()
    thread = threading.Thread(target=slow)
    threaded.run(thread.start)
    stepped.wait()
    threaded.run(thread.join, 0)
    plain.run(work, "b")
    spans = plain.finish("done")
    release.set()
    thread.join()
    assert (owners(spans), owners(threaded.finish("done"))) == (["b"], ["a"])


def test_an_abandoned_call_harms_no_later_trial(run_in_progress):
    abandoned = Trial()
    abandoned.run(work, "a")
    spans = abandoned.finish(None)
    later = Trial()
    abandoned.run(work, "a, late")
    abandoned.run(in_pool, "a, later still")
    later.run(work, "b")
    assert (owners(spans), owners(later.finish("done"))) == (["a"], ["b"])


@pytest.mark.parametrize("starter_ends_first", [True, False])
async def test_a_task_that_one_trial_starts_and_others_use_makes_the_trace_an_error(
    run_in_progress, starter_ends_first
):
    jobs = asyncio.Queue()

    async def serve():
        while True:
            work(await jobs.get())
            jobs.task_done()

    starter, other = Trial(), Trial()
    task = starter.run(asyncio.create_task, serve())
    jobs.put_nowait("a")
    await jobs.join()
    traces = [starter.finish("done")] if starter_ends_first else []
    other.run(graph(jobs.put_nowait), "b")
    await jobs.join()
    traces.append(other.finish("done"))
    if not starter_ends_first:
        traces.append(starter.finish("done"))
    task.cancel()
    for spans in traces:
        with pytest.raises(EvaluatorError, match="incomplete"):
            TraceView(spans)


async def test_a_step_left_to_run_in_the_background_harms_no_trial(run_in_progress):
    @op
    async def log():
        await asyncio.sleep(0)
        work("late")

    first, second = Trial(), Trial()
    task = first.run(asyncio.create_task, log())
    await asyncio.sleep(0)
    spans = first.finish("done")
    await task
    second.run(work, "b")
    assert [(row.op_name, row.status) for row in TraceView(spans).rows] == [("log", "cancelled")]
    assert owners(second.finish("done")) == ["b"]


async def test_a_trial_is_not_blamed_for_the_tasks_of_another(run_in_progress):
    async def branch():
        work("a")
        await release.wait()

    release, busy, plain = asyncio.Event(), Trial(), Trial()
    branches = busy.run(asyncio.gather, branch(), branch())
    await asyncio.sleep(0)
    plain.run(work, "b")
    assert owners(plain.finish("done")) == ["b"]
    release.set()
    await branches
    assert owners(busy.finish("done")) == ["a", "a"]


async def test_threads_get_the_runs_budget_and_none_of_the_applications_variables(run_in_progress):
    user = contextvars.ContextVar("user", default="nobody")
    user.set("ada")
    async with ModelSession(max_cost=1) as session:
        with ThreadPoolExecutor(1) as pool:
            seen = Trial().run(pool.submit, lambda: (current_session(), user.get())).result()
    assert seen == (session, "nobody")


def test_the_hooks_last_until_the_last_run_ends():
    def hooks():
        return threading.Thread.start, ThreadPoolExecutor.submit, list(sys.meta_path)

    before = hooks()
    first, second = watching(), watching()
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    trial = Trial()
    trial.run(in_thread, "a")
    second.__exit__(None, None, None)
    assert owners(trial.finish("done")) == ["a"]
    assert hooks() == before

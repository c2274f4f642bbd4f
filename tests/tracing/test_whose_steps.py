"""A trace holds all of its trial's steps and no others, or says that it may not."""

import multiprocessing

import pytest

from assay import Eval, graph, op
from tests.support.traces import answers, asks, says

USER = {"role": "user", "content": "Refund it."}
REFUND = [asks(("call_1", "refund", {"order": 7})), answers("call_1", "done")]
HISTORY = [USER, *REFUND, says("Refunded."), USER]


def calls_seen(target, given):
    def names(trace):
        return {"passed": True, "reason": ",".join(call.name for call in trace.tool_calls())}

    [trial] = Eval("e", target, [{"input": given}], [names]).run_sync().trials()
    return trial.checks["names"]


@pytest.mark.parametrize("given", [HISTORY, {"messages": HISTORY}, {"history": HISTORY, "n": 1}])
@pytest.mark.parametrize(
    ("returned", "calls"),
    [
        ([*HISTORY, says("No.")], ""),
        ([{"role": "system", "content": "Help."}, *HISTORY[1:], says("No.")], ""),
        ([*HISTORY, *REFUND, says("Again.")], "refund"),
        ([*REFUND, says("Again.")], "refund"),
    ],
)
def test_calls_in_the_inputs_history_are_not_the_trials(sandbox, given, returned, calls):
    assert calls_seen(lambda _: returned, given).reason == calls


@op(type="tool")
def delete_everything():
    pass


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize(("work", "status"), [(delete_everything, "error"), (int, "pass")])
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_step_in_another_process_does_not_go_unnoticed(sandbox, work, status, method):
    @graph
    def answer(_):
        process = multiprocessing.get_context(method).Process(target=work)
        process.start()
        process.join()

    assert calls_seen(answer, 1).status == status

"""A check of what the model asked for does not hide tools that have stopped working."""

import pytest

from assay import Eval, FakeModel, Gate, op, trajectory
from assay.models import ToolRequest

CASES = [{"id": f"c{n}", "input": n, "trajectory": {"tool_calls": ["refund"]}} for n in range(20)]


def run(broken, how="raises", baseline=None):
    @op(type="tool")
    def refund(order):
        if order in broken:
            raise KeyError(order)

    async def agent(order):
        reply = await FakeModel(ToolRequest("refund", {"order": order})).chat("Refund it.")
        try:
            if how == "raises" or order not in broken:
                refund(**reply.tool_calls[0].args)
        except KeyError:
            return "Sorry."
        return "Done."

    gate = Gate(baseline=baseline.run_id, tolerance=0.3) if baseline else Gate()
    return Eval("agent", agent, CASES, [trajectory.tool_calls()], gate=gate).run_sync()


@pytest.mark.parametrize("how", ["raises", "is skipped"])
def test_a_tool_that_stops_working_keeps_a_run_from_passing(sandbox, how):
    broken = run(range(10), how, baseline=run(()))
    assert (broken.summary.passed, broken.gate.exit_code) == (20, 2)
    assert "'refund' failed or never ran in 10 passing trials" in broken.gate.reasons[0]


@pytest.mark.parametrize("now", [range(8), range(8, 16), range(10)])
def test_one_that_fails_about_as_often_as_before_does_not(sandbox, now):
    assert run(now, baseline=run(range(8))).gate.verdict == "pass"

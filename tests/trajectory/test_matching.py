"""The checks against a search of every assignment."""

from itertools import permutations

from hypothesis import given, settings
from hypothesis import strategies as st

from assay import trajectory
from assay.evaluators.matching import compare
from tests.support.traces import asks, trace_of

MODES = st.sampled_from(["strict", "unordered", "subset", "superset"])
CALLS = st.lists(
    st.fixed_dictionaries(
        {
            "name": st.sampled_from("fg"),
            "args": st.dictionaries(st.sampled_from("xy"), st.sampled_from([0, 1])),
        }
    ),
    max_size=4,
)


def brute_force(reference, taken, fits, mode):
    if mode in ("strict", "unordered") and len(reference) != len(taken):
        return False
    if mode == "strict":
        return all(map(fits, reference, taken))
    if mode == "subset":
        return any(all(map(fits, order, taken)) for order in permutations(reference, len(taken)))
    return any(all(map(fits, reference, order)) for order in permutations(taken, len(reference)))


@settings(derandomize=True, max_examples=600, deadline=None)
@given(CALLS, CALLS, MODES, st.sampled_from(["exact", "subset", "ignore"]))
def test_tool_calls_agree_with_brute_force(reference, made, mode, args):
    def fits(wanted, call):
        agree = {
            "exact": wanted["args"] == call["args"],
            "subset": wanted["args"].items() <= call["args"].items(),
            "ignore": True,
        }
        return wanted["name"] == call["name"] and agree[args]

    trace = trace_of(lambda: [asks(*[("id", call["name"], call["args"]) for call in made])])
    verdict = trajectory.tool_calls(reference, mode, args)(trace=trace, row={})
    assert verdict.passed == brute_force(reference, made, fits, mode)
    assert verdict.passed or verdict.reason


@settings(derandomize=True, max_examples=400, deadline=None)
@given(st.lists(st.sets(st.integers(0, 5), max_size=3), max_size=6))
def test_the_fewest_possible_steps_are_reported(options):
    most = max(sum(map(set.__contains__, options, order)) for order in permutations(range(6)))
    mismatch = compare(options, range(6), set.__contains__, "unordered")
    assert (len(mismatch.missing), len(mismatch.extra)) == (len(options) - most, 6 - most)


def test_a_long_chain_of_exchanges():
    size = 1200
    options = [{row, row + 1} for row in range(size - 1)] + [{0}]
    assert not compare(options, range(size), set.__contains__, "unordered")

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import UNSET

from assay.core.spans import GAP, Span
from assay.reports.html.charts import Axis
from assay.reports.html.diffs import diff
from assay.reports.html.values import conversation, one_line, shown
from assay.reports.html.waterfall import MAX_STEPS, lay_out

quick = settings(derandomize=True, max_examples=200, deadline=None)
texts = st.lists(st.sampled_from(["cat", "dogs", " ", "\n", ".", "é", "12345"])).map("".join)


@quick
@given(texts, texts)
def test_a_diff_loses_nothing_and_leaves_only_shared_text_unmarked(old, new):
    found = diff(old, new)
    assert ["".join(p.text for p in side) for side in (found.old, found.new)] == [old, new]
    same = ["".join(p.text for p in side if p.kind == "same") for side in (found.old, found.new)]
    assert same[0] == same[1] or found.note.startswith("Rewritten")


def test_the_cut_in_two_long_texts_is_not_marked_as_a_change():
    body = " ".join(f"word{n}" for n in range(5000))
    found = diff(f"So, {body} one", f"So, briefly, {body} two")
    assert [piece.kind for piece in found.old] == ["same", "gap"]
    assert [piece.kind for piece in found.new] == ["same", "changed", "same", "gap"]


def test_a_change_of_type_alone_is_marked():
    found = diff(7, "7")
    assert (found.new[0].kind, found.note) == ("changed", "Only the type changed.")


@quick
@given(st.lists(st.floats(0, 1), min_size=1))
def test_an_axis_holds_its_shares_and_stays_within_all_and_none(shares):
    axis = Axis.around(shares, 0.05)
    assert -1e-9 <= axis.low <= min(shares) + 1e-9 and max(shares) - 1e-9 <= axis.high <= 1 + 1e-9
    assert 2 <= len(axis.ticks) <= 7


def test_empty_values_are_told_apart():
    values = [0, "0", False, "", [], None, UNSET]
    assert len({(shown(value).kind, shown(value).text) for value in values}) == len(values)
    assert one_line("") == '""'


def test_a_conversation_reads_as_turns_and_loses_no_key():
    call = {"id": "1", "function": {"name": "find", "arguments": '{"city": "Oslo"}'}}
    messages = [{"role": "user", "content": "Hi"}, {"role": "assistant", "tool_calls": [call]}]
    turns = conversation({"messages": messages, "seed": 1})
    assert [part.text for turn in turns for part in turn.parts] == [
        "Hi",
        'find({"city": "Oslo"})',
        '{\n  "seed": 1\n}',
    ]
    assert conversation([{"role": "user"}, 3]) == conversation({"role": "admin"}) == []


def step(name, start, ms, parent=None, type="op", **fields):
    return Span(name, name, name, type, start, ms, parent, **fields)


def test_steps_sit_under_their_parents_and_to_scale():
    spans = [step("b", 1, 3000), step("a1", 2, 1000, "a"), step("a", 0, 3000)]
    fall = lay_out([*spans, step("gap", 0, 0, type=GAP, error="a thread was lost")], 1000)
    assert [(s.span.op_id, s.depth, s.start, s.width) for s in fall.steps] == [
        ("a", 0, 0, pytest.approx(75)),
        ("a1", 1, pytest.approx(50), pytest.approx(25)),
        ("b", 0, pytest.approx(25), pytest.approx(75)),
    ]
    assert fall.gaps == ["a thread was lost"]


def test_a_huge_trace_whose_parents_loop_is_cut():
    fall = lay_out([step(str(n), n, 1, str((n + 1) % 5)) for n in range(5000)], 1000)
    assert (len(fall.steps), fall.total) == (MAX_STEPS, 5000)


@pytest.mark.parametrize(
    ("old", "new", "marked"),
    [
        (
            "您的订单已经发货了" * 20 + "明天到达",
            "您的订单已经发货了" * 20 + "后天到达",
            (["明"], ["后"]),
        ),
        ("我今天去北京开会", "我明天去上海开会", (["今", "北京"], ["明", "上海"])),
        ("注文は3日に届きます", "注文は5日に届きます", (["3"], ["5"])),
        ("ฉันกินข้าว", "ฉันกินข่าว", (["ข้"], ["ข่"])),
    ],
)
def test_text_without_spaces_has_only_its_changed_characters_marked(old, new, marked):
    found = diff(old, new)
    sides = found.old, found.new
    assert tuple([p.text for p in side if p.kind == "changed"] for side in sides) == marked

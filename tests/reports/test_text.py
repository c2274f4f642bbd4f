import re
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from assay.reports import wording
from assay.reports.text import clip, markdown_code, markdown_text, printable, xml_text

MARKUP = st.lists(
    st.sampled_from([*"`\\|<>[]()!*_~$&#@:/.-+= \n\x00\x1b\xa0aB1é", "www.", "http://", "GH-"])
).map("".join)
ANY_TEXT = st.one_of(MARKUP, st.text(st.characters(exclude_categories=())))
seeded = settings(derandomize=True, max_examples=300, deadline=None)
markdown = MarkdownIt().enable("strikethrough")


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("café 日本語 👩‍💻 a::b #1", "café 日本語 👩‍💻 a::b #1"),
        ("\x1b[1mhi\r\n", r"\x1b[1mhi\r\n"),
        ("\x9b2J \u202e \ud800", r"\x9b2J \u202e \ud800"),
        ("  ::error::x", r"  \x3a:error::x"),
        ("a ##[error]b ##vso[c]", r"a \x23#[error]b \x23#vso[c]"),
    ],
)
def test_printable(text, shown):
    assert printable(text) == shown


@seeded
@given(ANY_TEXT)
def test_printable_is_one_harmless_line(text):
    shown = printable(text)
    assert len(shown.encode().decode().splitlines()) <= 1
    assert not shown.lstrip().startswith("::")
    assert "##[" not in shown
    assert printable(shown) == shown


@seeded
@given(ANY_TEXT)
def test_xml_text_reads_back(text):
    element = ElementTree.fromstring(f'<a b="{xml_text(text)}">{xml_text(text)}</a>')
    assert element.get("b") == (element.text or "") == printable(text)


@seeded
@given(ANY_TEXT.filter(str.strip))
def test_a_code_span_holds_exactly_the_text(text):
    [span] = markdown.parseInline(markdown_code(text))[0].children
    assert (span.type, span.content) == ("code_inline", printable(text))


@seeded
@given(ANY_TEXT)
def test_prose_is_only_words_and_code(text):
    for token in markdown.parseInline(markdown_text(text))[0].children:
        assert token.type in ("text", "code_inline")
        if token.type == "text":
            assert not re.search(r"[@#|!~]|://|\bwww\.\w|\bGH-\d|:\w+:", token.content)


def test_ordinary_prose_is_left_alone():
    sentence = "The pass rate, 87.5% (7 of 8), fell by -3.0 points; try `--run-baseline`."
    assert markdown_text(sentence) == sentence


def test_clip_keeps_both_ends():
    assert clip("The answer, after some thought, is 42", 16) == "The answer…is 42"
    assert clip("short", 5) == "short"


@pytest.mark.parametrize(
    ("word", "number", "text"),
    [
        (wording.percent, 0.99999, "99.9%"),
        (wording.percent, 0.00001, "0.1%"),
        (wording.percent, 1, "100.0%"),
        (wording.percent, 0, "0.0%"),
        (wording.points, -0.0882, "-8.8"),
        (wording.points, 0, "0.0"),
        (wording.points, -0.0004, "-0.04"),
        (wording.dollars, None, "unknown"),
        (wording.dollars, 0, "$0.00"),
        (wording.dollars, 0.00056, "$0.000560"),
        (wording.dollars, 1e-9, "<$0.000001"),
        (wording.duration, 999.7, "1.0 s"),
        (wording.duration, 125_000, "2 min 5 s"),
        (wording.p_value, 0.0031507, "0.003151"),
    ],
)
def test_numbers(word, number, text):
    assert word(number) == text


def test_a_change_that_rounds_to_nothing_has_no_minus_sign():
    assert wording.relative_change(1000, 999) == " (+0%)"


def test_a_small_p_stays_prose():
    assert markdown_text("significant (p < 0.0001)") == "significant (p &lt; 0.0001)"

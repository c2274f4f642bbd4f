"""The page of a group of variants, and labels in lists."""

from tests.support.pages import project_pages, words
from tests.support.projects import numbered

EVALS = """
from assay import Eval, FakeModel, exact

model = FakeModel("x")

async def answer(input, style):
    await model("hello")
    return input if style == "plain" or input < 2 else style

e = Eval("e", answer, "dataset:cases", [exact()], variants={"style": ["<b>bold</b>", "plain"]})
"""


def test_variants_are_plotted_and_have_a_column_each(sandbox):
    sandbox.cases(numbered(30))
    sandbox.write("evals.py", EVALS)
    sandbox.assay("run", "--label", "<i>first</i>", exit=1)
    with project_pages(sandbox) as pages:
        page = pages.page("/evals/e")
        assert "style=plain is best" in words(page)
        assert page.xpath("//svg[@class='tradeoff']//text[@class='number']/text()") == ["2", "1"]
        assert "Quality against mean latency" in words(page)  # Neither variant costs anything.
        [table] = page.xpath("//table[@class='side-by-side']")
        assert table.xpath("thead//a/text()") == ["style=plain", "style=<b>bold</b>"]
        first = table.xpath("tbody/tr[1]/*")
        assert list(map(words, first))[1:] == ["Pass 2", "Fail <b>bold</b>"]
        assert "<b>bold</b>" in pages.text(first[2].xpath("a/@href")[0])
        last = pages.page(page.xpath("//a[@rel='next']/@href")[0])
        assert len(last.xpath("//table[@class='side-by-side']/tbody/tr")) == 3
        history = pages.text("/evals/e--plain")
        assert "<i>first</i>" in history
        assert "fake" in history
        assert "No runs yet" not in pages.text("/")

"""Each guide works from top to bottom, and prints what it shows.

After a change to a report's wording, REFRESH_GUIDES=1 rewrites the output that the guides show.
An empty `text` block gets all that was printed.
"""

import os
import shutil
from pathlib import Path

import pytest

from tests.guides import stand_ins
from tests.guides.reader import Reader, as_printed
from tests.support.model_server import ModelServer

GUIDES = sorted(Path(__file__).parents[2].glob("docs/guides/*.md"))


@pytest.mark.parametrize("guide", GUIDES, ids=lambda guide: guide.stem)
def test_a_guide_prints_what_it_shows(guide, sandbox):
    shown = guide.read_text()
    sandbox.may_fork &= guide.stem != "first-eval"  # One reader uses the installed command itself.
    if "\ncurl " in shown and not shutil.which("curl"):
        pytest.skip("curl is not installed")
    with (
        ModelServer(stand_ins.model_for(guide.stem)) as model,
        Reader(sandbox, model.url) as reader,
    ):
        printed = reader.follow(guide)
    if os.environ.get("REFRESH_GUIDES"):
        guide.write_text(printed)
    assert printed == guide.read_text(), "If this is right, run the test with REFRESH_GUIDES=1."


@pytest.mark.parametrize(
    ("shown", "refreshed"),
    [
        ("PASS in 9 ms\n...\nend\n", "PASS in 9 ms\n...\nend\n"),
        ("PASS\n  in 9 ms\n2 ... passed\nend\n", "PASS\n  in 9 ms\n2 ... passed\nend\n"),
        ("...\nend\n...\nend\n", "...\nend\n...\n(nothing)\n"),
        ("...\n3 of 4 passed\n...\n", "...\n2 of 4 passed\n...\n"),
        ("PASS in 9 ms\nend\n", "PASS in 1.2 s\n2 of 4 passed\nend\n"),
    ],
)
def test_only_times_ids_and_marked_gaps_may_differ(shown, refreshed):
    assert as_printed(shown, ["PASS in 1.2 s", "2 of 4 passed", "end"]) == refreshed

"""Finding which file a local server was started from."""

import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from assay.workflows.workers.watch.layout import LAYOUT_FILE, Layout
from assay.workflows.workers.watch.listeners import listener_at, search_ahead
from assay.workflows.workers.watch.servers import require_no_application


class SlowLayout:
    """Counts the searches, and keeps each going until the other threads have asked too."""

    searches = 0
    repository = "/nowhere"

    @contextmanager
    def looking(self):
        self.searches += 1
        time.sleep(0.05)
        yield

    def locate(self, path):
        return None, None

    def mentions(self, text):
        return []


def test_trials_that_start_together_share_one_search():
    layout = SlowLayout()
    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor(8) as pool:
        found = set(pool.map(listener_at, [layout] * 8, [server.getsockname()[1]] * 8))
    assert ({each.file for each in found}, layout.searches) == ({None}, 1)


def test_a_server_that_is_already_up_costs_a_trial_no_search():
    layout = SlowLayout()
    with socket.create_server(("127.0.0.1", 0)) as server:
        search_ahead(layout)
        ahead = layout.searches
        found = listener_at(layout, server.getsockname()[1])
        assert (found.file, layout.searches) == (None, ahead)


@pytest.mark.parametrize(
    ("server", "is_doubted"),
    [
        ("172.18.0.2:4000", True),
        ("172.18.0.3:4000", False),
        ("localhost:9", True),
        ("1.2.3.4", False),
    ],
    ids=["a container", "a shared one", "an unseen process", "a public address"],
)
def test_a_models_api_that_may_be_the_applications_own_is_doubted(tmp_path, server, is_doubted):
    """Only the address is judged. Nothing is sent to it."""
    lists = (
        "changed",
        "untracked",
        "built",
        "maybe_built",
        "other_checkouts",
        "has_modelfile",
        "shared",
    )
    facts = {"repository": "/new", "worktree": "/old", "shared_services": ["172.18.0.3"]}
    (tmp_path / LAYOUT_FILE).write_text(json.dumps(dict.fromkeys(lists, ()) | facts))
    layout = Layout(tmp_path)
    require_no_application(layout, f"http://{server}/v1/chat/completions")
    assert [server in doubt for _, doubt in layout.notes()[0]] == [True] * is_doubted


@pytest.mark.parametrize("has_modelfile", [False, True])
def test_ollama_is_doubted_where_the_repository_defines_a_model(tmp_path, has_modelfile):
    lists = ("changed", "untracked", "built", "maybe_built", "other_checkouts", "shared")
    facts = {"repository": "/new", "worktree": "/old", "has_modelfile": has_modelfile}
    facts |= dict.fromkeys((*lists, "shared_services"), ())
    (tmp_path / LAYOUT_FILE).write_text(json.dumps(facts))
    require_no_application(layout := Layout(tmp_path), "http://172.18.0.2:11434/api/chat")
    assert len(layout.notes()[0]) == has_modelfile

"""Finding which file a local server was started from."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from assay.workflows.workers.watch.listeners import listener_at, search_ahead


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

"""Has a forked command start its trial processes as forks too, of a server of their own."""

import asyncio
import sys
from contextlib import suppress
from pathlib import Path

import psutil

_TRIAL_PROCESS = (sys.executable, "-P", "-m", "assay.workflows.workers.child")


def fork_trial_processes(command):
    """`command` is a `ForkedPython`'s. Its forks behave as the children of their clients."""
    start, parents = asyncio.create_subprocess_exec, psutil._ppid_map
    clients = Path(command[-2], "clients")

    def start_forked(*arguments, **options):
        if arguments[: len(_TRIAL_PROCESS)] == _TRIAL_PROCESS:
            arguments = (*command, *arguments[1:])
            # A fork can join a new group, and so get its signals, but not a new session.
            if options.pop("start_new_session", False):
                options["process_group"] = 0
        return start(*arguments, **options)

    def parents_with_clients():
        """A run looks at what its descendants have open."""
        found = parents()
        for link in clients.iterdir():
            with suppress(FileNotFoundError):
                found[int(link.name)] = int(link.readlink().name)
        return found

    asyncio.create_subprocess_exec, psutil._ppid_map = start_forked, parents_with_clients

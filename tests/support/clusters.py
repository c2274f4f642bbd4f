"""A real Dask scheduler and worker processes, all on loopback."""

import json
import os
import subprocess
from pathlib import Path

from tests.support.forking import FOR_DASK
from tests.support.projects import wait_until

_SCHEDULER = "scheduler --host 127.0.0.1 --port 0 --no-dashboard --dashboard-address 127.0.0.1:0"
_WORKER = (
    "worker --host 127.0.0.1 --no-dashboard --dashboard-address 127.0.0.1:0 --no-nanny "
    "--memory-limit 0 --death-timeout 60"
)


class Cluster:
    """Its workers start in a folder that is no project, so they use the run's own path."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self._processes = []

    def __enter__(self):
        file = self.folder / "scheduler.json"
        try:
            self.scheduler = self._start([*_SCHEDULER.split(), "--scheduler-file", file])
            wait_until(lambda: file.exists() and file.read_text().rstrip().endswith("}"))
        except BaseException:
            self.__exit__()
            raise
        self.address = json.loads(file.read_text())["address"]
        return self

    def __exit__(self, *_):
        for process in self._processes:
            process.kill()
            process.wait()

    def add_workers(self, count=1, *, threads=1, cwd=None, **env):
        """Each has its number in $WORKER. Returns once the scheduler knows them."""
        command = [*_WORKER.split(), self.address, "--nthreads", threads]
        command += ["--local-directory", self.folder]
        workers = [
            self._start(command, cwd, WORKER=str(len(self._processes)), **env) for _ in range(count)
        ]
        for worker in workers:
            wait_until(lambda log=worker.log: "Registered to" in log.read_text())
        return workers

    def _start(self, arguments, cwd=None, **env):
        log = self.folder / f"{len(self._processes)}.log"
        with log.open("w") as output:
            process = subprocess.Popen(
                [*FOR_DASK.command, "-P", "-m", "dask", *map(str, arguments)],
                cwd=cwd or self.folder,
                env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"} | env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        process.log = log
        self._processes.append(process)
        return process


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return state.stdout.strip()[:1] not in ("", "Z")

"""Imports some modules, and then forks for each client: `fork_server.py SOCKET TRIALS MODULE...`.

TRIALS is the command, in JSON, that its forks start their trial processes with.
It tells the client the fork's id and then its exit code, or 0 where a fork would not do.
"""

import atexit
import ctypes
import gc
import json
import marshal
import os
import runpy
import select
import signal
import socket
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from types import ModuleType

from assay.core.sources import project_modules

_READ_AT_START = (b"PYTHON", b"LANG", b"LC_", b"TZ", b"LD_", b"SSL_", b"OTEL_", b"DASK_")
exit_codes = []


def read_at_start(env):
    """The variables that Python, or a library that is being imported, reads once and for all."""
    names = env.keys() - {b"PYTHONDONTWRITEBYTECODE"}
    return {name: env[name] for name in names if name.startswith(_READ_AT_START)}


def serve(listener):
    """Returns only in a fork, with the request that it is for. It ends with its standard input."""
    own, forks = read_at_start(os.environb), {}
    while True:
        ready = select.select([0, listener, *forks, *(x for _, x in forks.values())], [], [])[0]
        for ended, (fork, client) in list(forks.items()):
            if ended in ready or client in ready or 0 in ready:
                os.kill(fork, signal.SIGKILL)  # Unless it has ended, its client has been killed.
                Path(f"clients/{fork}").unlink()
                tell(client, os.waitstatus_to_exitcode(os.waitpid(fork, 0)[1]))
                del forks[ended]
                os.close(ended)
                client.close()
        if 0 in ready:
            os._exit(0)
        if listener not in ready:
            continue
        client = listener.accept()[0]
        message, streams, *_ = socket.recv_fds(client, 2**18, 3)
        request, fork = message and marshal.loads(message), 0
        if request and read_at_start(request[-1]) == own and not any(map(os.isatty, streams)):
            if not (fork := os.fork()):
                for ended, (_, other) in forks.items():
                    os.close(ended)
                    other.close()
                client.close()
                return streams, *request
            forks[os.pidfd_open(fork)] = fork, client
            Path(f"clients/{fork}").symlink_to(str(request[0]))
        for stream in streams:
            os.close(stream)
        tell(client, fork)
        if not fork:
            client.close()


def tell(client, number):
    with suppress(OSError):  # It has been killed.
        client.send(b"%d" % number)


def replace_environment(env):
    """Also where Linux shows the one that a process started with, which a merge-base is given."""
    os.environb.clear()
    os.environb.update(env)
    start, end = map(int, Path("/proc/self/stat").read_text().rpartition(")")[2].split()[47:49])
    entries = b"".join(b"%s=%s\0" % entry for entry in env.items())
    assert len(entries) <= end - start, "The environment is too large for a fork."
    ctypes.memmove(start, entries.ljust(end - start, b"="), end - start)  # An entry with no name.


def become(streams, client, arguments, cwd, env):
    """Do what `python [-P] -m MODULE ...` or `python -c CODE ...` would."""
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    with suppress(OSError):  # A group cannot be joined from another session.
        os.setpgid(0, os.getpgid(client))
    os.chdir(cwd)
    replace_environment(env)
    sys.dont_write_bytecode = bool(env.get(b"PYTHONDONTWRITEBYTECODE"))
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
    is_safe = arguments[0] == "-P"
    sys.argv[0], program, *sys.argv[1:] = arguments[is_safe:]
    if not is_safe:
        sys.path.insert(0, cwd if sys.argv[0] == "-m" else "")
    try:
        if sys.argv[0] == "-m":
            if not hasattr(sys.modules.get(program), "__path__"):
                sys.modules.pop(program, None)  # It was loaded for what it imports.
            runpy.run_module(program, run_name="__main__", alter_sys=True)
        else:
            exec(program, vars(new_main_module()))
        sys.exit(0)
    except SystemExit as stop:
        if isinstance(stop.code, int):
            exit_codes.append(stop.code)
        raise


def new_main_module():
    sys.modules["__main__"] = ModuleType("__main__")
    return sys.modules["__main__"]


def skip_teardown():
    """The last step of an exit takes each module apart, which would copy all the shared pages."""
    if exit_codes:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(*exit_codes)


def beside(name):
    return runpy.run_path(str(Path(__file__).with_name(name)))


def main(descriptor, trials, *preloaded):
    bytecode = beside("bytecode.py")
    atexit.register(skip_teardown)  # The first to be registered runs last.
    gc.disable()
    for name in preloaded:
        import_module(name)
    beside("fork_warm_up.py")
    if command := json.loads(trials):
        beside("fork_trials.py")["fork_trial_processes"](command)
    list(project_modules())  # It remembers which modules are libraries'.
    shared = set(sys.modules)
    atexit.register(lambda: bytecode["cache_libraries"](sys.modules.keys() - shared))
    gc.freeze()  # Or the collector would make each fork copy every page that it shares.
    gc.enable()
    with socket.socket(fileno=int(descriptor)) as listener:
        request = serve(listener)
    become(*request)


main(*sys.argv[1:])

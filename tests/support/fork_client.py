"""Stands in for `python`: `fork_client.py FOLDER SERVERS ARGUMENT...`, as `forking.py` describes.

It starts for every command, so it imports only what is built in or written in C.
"""

import _signal
import _socket
import marshal
import posix
import sys


def connect(folder, servers):
    """To each of the servers in turn."""
    turns = posix.open(f"{folder}/turns", posix.O_WRONLY | posix.O_APPEND)
    posix.write(turns, b".")
    server = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
    server.connect(f"{folder}/{posix.lseek(turns, 0, 1) % servers}")
    return server


def pass_on(number, fork):
    try:
        posix.kill(fork, number)
    except ProcessLookupError:
        return  # Its exit code is on the way.


def main(folder, servers, *arguments):
    passed_on = (_signal.SIGINT, _signal.SIGTERM)
    blocked = _signal.pthread_sigmask(_signal.SIG_BLOCK, passed_on)  # Until there is a fork.
    server = connect(folder, int(servers))
    streams = b"".join(number.to_bytes(4, sys.byteorder) for number in range(3))
    request = marshal.dumps((posix.getpid(), arguments, posix.getcwd(), posix.environ))
    server.sendmsg([request], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, streams)])
    fork = int(server.recv(16))
    for number in passed_on if fork else ():
        _signal.signal(number, lambda number, _: pass_on(number, fork))
    _signal.pthread_sigmask(_signal.SIG_SETMASK, blocked)
    if not fork:
        posix.execv(sys.executable, [sys.executable, *arguments])
    if (code := int(server.recv(16))) < 0:
        if _signal.getsignal(-code) != _signal.SIG_DFL:
            _signal.signal(-code, _signal.SIG_DFL)
        _signal.raise_signal(-code)
    posix._exit(code)


main(*sys.argv[1:])

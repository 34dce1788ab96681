"""Checks that the kernel really tells the broker who is at the other end of a socket.

Some sandboxes, such as older versions of gVisor, answer with the identity of whoever asks. Every
caller would then pass for the broker itself, and so for an administrator.
"""

import os
import socket
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ...clients.http import peer_of

WRONG_PID = "This Linux kernel or sandbox does not say which process has connected to a socket"
WRONG_UID = "This Linux kernel or sandbox does not say which user has connected to a socket"
REMEDY = "Upgrade the sandbox, or run gpufrac outside it."

# It becomes another user if it may, connects, prints its uid, and waits to be looked at.
_CALLER = """
import _socket, os, sys
try:
    os.setuid(1)
except OSError:
    pass
connection = _socket.socket(_socket.AF_UNIX)
connection.connect("\\0" + sys.argv[1])
print(os.geteuid(), flush=True)
sys.stdin.read()
"""


@dataclass(frozen=True)
class Trust:
    """Whether the kernel gives a caller's true pid, and its true uid."""

    pid: bool
    uid: bool


def try_a_caller() -> Trust:
    """Have a child process connect, and compare what the kernel says of it with the truth."""
    name = f"gpufrac-{os.urandom(8).hex()}"
    command = [sys.executable, "-I", "-S", "-c", _CALLER, name]
    peers = []
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"\0{name}")
        listener.listen()
        listener.setblocking(False)
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
            assert child.stdout
            uid = int(child.stdout.readline() or -1)
            with suppress(OSError):  # raised when no connection is left
                while True:
                    with listener.accept()[0] as connection:
                        peers.append(peer_of(connection))
    return Trust(
        pid=any(peer[0] == child.pid for peer in peers), uid=any(peer[1] == uid for peer in peers)
    )


@cache
def _uids() -> tuple[int | None, list[range]]:
    """The uid that the kernel shows for accounts outside our user namespace, and those inside."""
    try:
        rows = [line.split() for line in Path("/proc/self/uid_map").read_text().splitlines()]
        stand_in = int(Path("/proc/sys/kernel/overflowuid").read_text())
    except OSError:
        return None, []
    inside = [range(int(first), int(first) + int(count)) for first, _, count in rows]
    has_every_uid = sum(map(len, inside)) >= 2**32 - 1
    return None if has_every_uid else stand_in, inside


def is_anonymous(pid: int, uid: int) -> bool:
    """Whether the caller is outside our user namespace, where all accounts look alike to us."""
    stand_in, inside = _uids()
    return uid == stand_in and (pid == 0 or not any(uid in uids for uids in inside))

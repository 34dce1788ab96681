"""The driver moves a process on that process's own threads, so one that is stopped would hang.

A suspended process is therefore continued for its move, and suspended again afterwards, unless its
user has continued it in the meantime. That SIGCONT does nothing visible to a process that already
runs, but it does discard every stop signal that is pending. So one is left pending as a reminder,
on a thread that blocks all signals. The next broker can read that reminder too.
"""

import asyncio
import ctypes
import platform
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from ..store.records import ProcessRecord
from ..system import procfs

LOOK_EVERY = 0.05
REMINDER = signal.SIGTTIN
# glibc has had a function for this system call only since version 2.30.
_TGKILL = {"x86_64": 234, "aarch64": 131, "ppc64le": 250}.get(platform.machine())
_BLOCKABLE = frozenset(range(1, 32)) - {signal.SIGKILL, signal.SIGSTOP}


def _deaf_threads(pid: int) -> list[int]:
    """Threads that block every signal, as the gate's own do."""
    return [t for t in procfs.other_threads(pid) if procfs.signals(t, "SigBlk") >= _BLOCKABLE]


def _has_reminder(pid: int) -> bool:
    return any(REMINDER in procfs.signals(thread, "SigPnd") for thread in _deaf_threads(pid))


def _continue_with_reminder(process: ProcessRecord) -> bool:
    """Returns whether a reminder could be left."""
    threads = _deaf_threads(process.pid)
    procfs.send(process.id, signal.SIGCONT)
    if threads and _TGKILL:
        ctypes.CDLL(None).syscall(_TGKILL, process.pid, threads[0], int(REMINDER))
    return _has_reminder(process.pid)


@asynccontextmanager
async def kept_awake(process: ProcessRecord, inherited: bool = False) -> AsyncIterator[None]:
    """Keep a process running for the length of a move, even if its user has suspended it.

    An `inherited` move was begun by an earlier broker, which may have woken the process.
    """
    pid = process.pid
    woken = reminded = inherited and _has_reminder(pid)
    had_terminal = procfs.is_in_foreground(pid)

    def wake() -> None:
        nonlocal woken, reminded, had_terminal
        if procfs.suspended(pid):
            had_terminal = procfs.is_in_foreground(pid)
            woken = True
            reminded = _continue_with_reminder(process)

    async def watch() -> None:
        while True:
            await asyncio.sleep(LOOK_EVERY)
            wake()

    wake()
    watcher = asyncio.create_task(watch())
    try:
        yield
    finally:
        watcher.cancel()
        if woken:
            # A shell's `fg` sends no signal to a job that it has seen running.
            brought_forward = procfs.is_in_foreground(pid) and not had_terminal
            if not brought_forward and (not reminded or _has_reminder(pid)):
                procfs.send(process.id, signal.SIGSTOP)

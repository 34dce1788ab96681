"""Processes by identity, so that a reused pid is never taken for the old one."""

import os
import select
import shlex
import signal
import time
from collections.abc import Collection
from contextlib import closing, suppress
from functools import cache
from pathlib import Path

import psutil

from ...common.text import printable

_TICKS = os.sysconf("SC_CLK_TCK")


@cache
def boot() -> str:
    """Return the id of this boot of the machine."""
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def _stat(pid: int) -> list[bytes]:
    """From the state on; empty if the process is gone or a zombie."""
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            fields = file.read(1024).rpartition(b")")[2].split()
    except OSError:
        return []
    return fields if fields and fields[0] not in b"ZX" else []


def identity(pid: int) -> str | None:
    """Return a name for a process that no other process will ever have.

    `PID:START:BOOT`. psutil's start time will not do: it moves when the clock is set.
    """
    fields = _stat(pid)
    return f"{pid}:{int(fields[19])}:{boot()}" if fields else None


def pid_of(who: str) -> int:
    """Return the pid in an identity."""
    return int(who.partition(":")[0])


def alive(who: str | None) -> bool:
    """Say whether the process with this identity still runs."""
    return who is not None and identity(pid_of(who)) == who


def stopped(pid: int) -> bool:
    """Say whether a process is stopped, by a signal or by a debugger."""
    return _stat(pid)[:1] in ([b"T"], [b"t"])


def suspended(pid: int) -> bool:
    """Stopped by a signal, not by a debugger, so SIGCONT lets it go on."""
    return _stat(pid)[:1] == [b"T"]


def lineage(pid: int) -> tuple[int, ...]:
    """The process and its ancestors, nearest first."""
    found: list[int] = []
    while pid and pid not in found and (fields := _stat(pid)):
        found.append(pid)
        pid = int(fields[1])
    return tuple(found)


def _status(pid: int, key: str) -> list[str]:
    with suppress(OSError), open(f"/proc/{pid}/status", errors="replace") as file:
        return next((line.split()[1:] for line in file if line.startswith(f"{key}:")), [])
    return []


def all_pids() -> list[int]:
    """List the processes on the machine."""
    return psutil.pids()


def other_threads(pid: int) -> list[int]:
    """The ids of all its threads but the main one, oldest first."""
    with suppress(OSError):
        return sorted({int(name) for name in os.listdir(f"/proc/{pid}/task")} - {pid})
    return []


def signals(thread: int, key: str) -> set[int]:
    """The signals that a thread blocks (`SigBlk`), or that wait for it (`SigPnd`)."""
    mask = int(next(iter(_status(thread, key)), "0"), 16)
    return {number for number in range(1, 65) if mask >> (number - 1) & 1}


def is_in_foreground(pid: int) -> bool:
    """Whether its process group has its terminal."""
    fields = _stat(pid)
    return bool(fields) and fields[2] == fields[5]


def describe(pid: int) -> str:
    """Name a process by what `ps` shows to anyone, without its arguments."""
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        return printable(f"process {pid} ({process.name()}, run by {process.username()})")
    return f"process {pid}"


def command_of(pid: int) -> str:
    """Return the beginning of a process's command line, or nothing if it cannot be read."""
    with suppress(psutil.Error):
        return printable(shlex.join(psutil.Process(pid).cmdline())[:500])
    return ""


def descendants_known_as(pid: int, numbers: Collection[int]) -> dict[int, int]:
    """Our pids for those of its descendants that its own pid namespace numbers so."""
    depth = len(_status(pid, "NSpid")) - 1
    if depth < 1:
        return {number: number for number in numbers if pid in lineage(number)[1:]}
    with suppress(psutil.Error):
        below = (
            (child.pid, _status(child.pid, "NSpid")) for child in psutil.Process(pid).children(True)
        )
        inner = {int(pids[depth]): ours for ours, pids in below if len(pids) > depth}
        return {number: inner[number] for number in numbers if number in inner}
    return {}


def is_beside_us(pid: int) -> bool:
    """Say whether a process is in the broker's pid namespace."""
    return len(_status(pid, "NSpid")) <= len(_status(os.getpid(), "NSpid")) and bool(_stat(pid))


def is_on_the_host(pid: int) -> bool:
    """Say whether a process is outside any container, as seen from the broker.

    A mount namespace alone makes no container: systemd gives one to many services.
    """
    try:
        return all(
            os.path.samefile(f"/proc/{pid}/{part}", f"/proc/self/{part}")
            for part in ("root", "ns/pid", "ns/user")
        )
    except OSError:
        return False


def gains_no_privileges(pid: int) -> bool:
    """Say whether a process is barred from gaining privileges, as through sudo."""
    return _status(pid, "NoNewPrivs") == ["1"]


def started_before(pid: int, time_of_day: float) -> bool:
    """Say whether a process began before this time of day."""
    fields = _stat(pid)
    age = time.clock_gettime(time.CLOCK_BOOTTIME) - int(fields[19] if fields else 0) / _TICKS
    return time.time() - age < time_of_day


def from_an_earlier_boot(who: str | None) -> bool:
    """Say whether the machine has been restarted since this identity was made."""
    return who is not None and not who.endswith(boot())


class Handle:
    """One process, by a pidfd. Before Linux 5.3 there is only its identity."""

    def __init__(self, who: str) -> None:
        self._who, self._fd = who, -1
        with suppress(OSError, AttributeError):
            self._fd = os.pidfd_open(pid_of(who))
        if not alive(who):  # asked once it is held, so the number cannot have been reused
            self.close()

    def close(self) -> None:
        if self._fd >= 0:
            os.close(self._fd)
        self._fd = -1

    def alive(self) -> bool:
        if self._fd < 0:
            return alive(self._who)
        ended = select.poll()
        ended.register(self._fd, select.POLLIN)
        return not ended.poll(0)

    def send(self, number: int) -> None:
        if self._fd >= 0:
            signal.pidfd_send_signal(self._fd, number)
        elif self.alive():
            os.kill(pid_of(self._who), number)


def send(who: str | None, number: int) -> None:
    """Signal a process, if it is still the same one and ours to signal."""
    if who:
        with suppress(ProcessLookupError, PermissionError), closing(Handle(who)) as held:
            held.send(number)


def limits_of(pid: int) -> dict[str, tuple[int, ...]]:
    """Its resource limits, by their numbers. The file is open to all, where prlimit is not."""
    with suppress(OSError, ValueError):
        rows = Path(f"/proc/{pid}/limits").read_text().replace("unlimited", "-1       ")
        pairs = (tuple(map(int, row[26:].split()[:2])) for row in rows.splitlines()[1:])
        return {str(number): pair for number, pair in enumerate(pairs)}
    return {}


def uid_of(pid: int) -> int | None:
    """Return a process's uid, or None if it has ended."""
    return next(map(int, _status(pid, "Uid")), None)


def has_loaded(pid: int, library: str) -> bool | None:
    """Say whether a process has mapped a file with this name.

    None if the process has ended, or if we may not look.
    """
    try:
        return f"/{library}".encode() in Path(f"/proc/{pid}/maps").read_bytes()
    except OSError:
        return None

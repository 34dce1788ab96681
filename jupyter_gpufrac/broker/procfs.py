"""Processes by identity, so that a reused pid is never taken for the old one."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path


@cache
def _boot() -> str:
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
    """`PID:START:BOOT`. psutil's start time will not do: it moves when the clock is set."""
    fields = _stat(pid)
    return f"{pid}:{int(fields[19])}:{_boot()}" if fields else None


def pid_of(who: str) -> int:
    return int(who.partition(":")[0])


def alive(who: str | None) -> bool:
    return who is not None and identity(pid_of(who)) == who


def stopped(pid: int) -> bool:
    return _stat(pid)[:1] in ([b"T"], [b"t"])


def lineage(pid: int) -> tuple[int, ...]:
    """The process and its ancestors, nearest first."""
    found: list[int] = []
    while pid and pid not in found and (fields := _stat(pid)):
        found.append(pid)
        pid = int(fields[1])
    return tuple(found)


def send(who: str | None, number: int) -> None:
    """Signal a process, if it is still the same one and ours to signal."""
    if who and alive(who):
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid_of(who), number)


def uid_of(pid: int) -> int | None:
    try:
        return os.stat(f"/proc/{pid}").st_uid
    except OSError:
        return None


def has_loaded(pid: int, library: str) -> bool:
    try:
        return f"/{library}".encode() in Path(f"/proc/{pid}/maps").read_bytes()
    except OSError:
        return False

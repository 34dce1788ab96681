"""Finds the threads of a process that are blocked inside the CUDA driver.

Calls through the driver's private tables pass the gate by, and block silently while the process is
parked. Linux shows the stack pointer of each blocked thread, and such a thread has a return address
into the driver just above that. This reads the stacks, and neither stops nor signals the process.

Nothing is unwound, so an old address that lies in an unused part of a frame can mislead it. It errs
towards seeing a call, because a missed one would wait for ever.
"""

import os
import re
from bisect import bisect_right
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

# The C library's own frames, between the system call and whoever called it, fit in so many bytes.
NEAR = 512
STACK_READ = 32 * 1024
_SYSTEM = re.compile(r"/(libc|libpthread|librt|libdl|ld-linux)[-.][^/]*$|^\[")
_CODE = re.compile(r"^(\w+)-(\w+) ..x. \S+ \S+ \S+ *(.*)$", re.MULTILINE)


class Call(NamedTuple):
    """A thread that is blocked in the driver, and exactly where."""

    thread: int
    stack_pointer: int
    address: int


class _Ranges:
    def __init__(self, ranges: list[tuple[int, int]]) -> None:
        self._edges = [edge for bounds in sorted(ranges) for edge in bounds]

    def __contains__(self, address: int) -> bool:
        return bisect_right(self._edges, address) % 2 == 1


def _read(path: str) -> str:
    with open(path, "rb", buffering=0) as file:
        return file.read().decode(errors="replace")


def _gate_folder(pid: int) -> str | None:
    found = re.search(r"(?:^|\0)GPUFRAC_GATE=([^\0]*)", _read(f"/proc/{pid}/environ"))
    return os.path.dirname(os.path.realpath(found[1])) if found else None


class Stacks:
    """Looks at the threads of one process. It raises `OSError` where that is not allowed."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._seen: dict[int, tuple[str, Call | None]] = {}  # by thread, with where it was then
        _read(f"/proc/{pid}/syscall")
        gate, driver, program, files = _gate_folder(pid), [], [], set()
        for start, end, path in _CODE.findall(_read(f"/proc/{pid}/maps")):
            bounds = int(start, 16), int(end, 16)
            if "/libcuda.so" not in path:
                program += [] if _SYSTEM.search(path) else [bounds]
            elif os.path.dirname(path) != gate:
                driver.append(bounds)
                files.add(path)
        if len(files) != 1:
            raise OSError("The driver cannot be told from the gate.")
        self._driver, self._program = _Ranges(driver), _Ranges(program)

    def _call_in(self, thread: int, position: str) -> Call | None:
        if position.startswith("running"):
            return None
        stack_pointer, counter = (int(word, 16) for word in position.split()[-2:])
        with open(f"/proc/{self._pid}/mem", "rb", buffering=0) as memory:
            stack = os.pread(memory.fileno(), STACK_READ, stack_pointer)
        words = memoryview(stack[: len(stack) // 8 * 8]).cast("Q")
        address = next((a for a in (counter, *words[: NEAR // 8]) if a in self._driver), None)
        # The driver's own threads are always in it, but no program has called them there.
        if address is None or not any(word in self._program for word in words):
            return None
        name = Path(f"/proc/{self._pid}/task/{thread}/comm").read_bytes()
        is_the_drivers = name.startswith(b"cuda") and thread != self._pid
        return None if is_the_drivers else Call(thread, stack_pointer, address)

    def calls(self, afresh: bool = False) -> set[Call]:
        """Return the calls that are blocked now. A thread that has not moved is not read again."""
        before, self._seen = {} if afresh else self._seen, {}
        for thread in map(int, os.listdir(f"/proc/{self._pid}/task")):
            with suppress(OSError, ValueError, OverflowError):  # the thread has ended
                position = _read(f"/proc/{self._pid}/task/{thread}/syscall")
                known, call = before.get(thread, ("", None))
                call = call if position == known else self._call_in(thread, position)
                self._seen[thread] = position, call
        return {call for _, call in self._seen.values() if call}

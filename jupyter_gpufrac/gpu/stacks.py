"""Finds the threads of a process that are blocked inside the CUDA driver.

Calls through the driver's private tables pass the gate by, and block silently while the process is
parked. Linux shows the stack pointer of each blocked thread, and such a thread has a return address
into the driver just above that. This reads the stacks, and neither stops nor signals the process.

Nothing is unwound, so an old address that lies in an unused part of a frame can mislead it. It errs
towards seeing a call, because a missed one would wait for ever.
"""

import ctypes
import os
import platform
import re
from bisect import bisect_right
from contextlib import suppress
from typing import NamedTuple

# The C library's own frames, between the system call and whoever called it, fit in so many bytes.
NEAR = 512
# The C library's record of a thread names the function in which it began, within so many bytes
# after the head of its list of robust locks. Linux gives the address of that head.
THREAD_RECORD = 1024
_GET_ROBUST_LIST = {"x86_64": 274, "aarch64": 100, "ppc64le": 299}.get(platform.machine(), -1)
_LIBC = ctypes.CDLL(None)
_CODE = re.compile(r"^(\w+)-(\w+) ..x. \S+ \S+ \S+ *(.*/libcuda\.so.*)$", re.MULTILINE)


class Call(NamedTuple):
    """A thread that is blocked in the driver, and exactly where."""

    thread: int
    stack_pointer: int
    address: int


class _Ranges:
    def __init__(self, mappings: list[tuple[str, str, str]]) -> None:
        self._edges = sorted(int(edge, 16) for start, end, _ in mappings for edge in (start, end))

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
        gate, libraries = _gate_folder(pid), _CODE.findall(_read(f"/proc/{pid}/maps"))
        driver = [each for each in libraries if os.path.dirname(each[2]) != gate]
        if len({path for *_, path in driver}) != 1:
            raise OSError("gpufrac cannot tell the driver's library apart from the gate.")
        self._driver, self._driver_or_gate = _Ranges(driver), _Ranges(libraries)

    def _words_at(self, address: int, size: int) -> memoryview:
        with open(f"/proc/{self._pid}/mem", "rb", buffering=0) as memory:
            data = os.pread(memory.fileno(), size, address)
        return memoryview(data[: len(data) // 8 * 8]).cast("Q")

    def _is_the_programs(self, thread: int) -> bool:
        """The threads that the driver has started are always inside it."""
        head, size = ctypes.c_void_p(), ctypes.c_size_t()
        _LIBC.syscall(_GET_ROBUST_LIST, thread, ctypes.byref(head), ctypes.byref(size))
        if thread == self._pid or not head.value:
            return True
        return not any(
            word in self._driver_or_gate for word in self._words_at(head.value, THREAD_RECORD)
        )

    def _call_in(self, thread: int, position: str) -> Call | None:
        if position.startswith("running"):
            return None
        stack_pointer, counter = (int(word, 16) for word in position.split()[-2:])
        words = counter, *self._words_at(stack_pointer, NEAR)
        address = next((word for word in words if word in self._driver), None)
        if address is None or not self._is_the_programs(thread):
            return None
        return Call(thread, stack_pointer, address)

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

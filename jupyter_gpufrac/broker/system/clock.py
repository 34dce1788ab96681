"""A clock for stored deadlines and running times, which setting the machine's clock does not move.

It shows the time of day as that was when the first broker since the boot started, plus the time
that has really passed. Later brokers read the difference from a file.
"""

import time
from contextlib import suppress
from pathlib import Path

from . import procfs

_offset = time.time() - time.monotonic()


def share_with_other_brokers(state_dir: Path) -> None:
    """Use the same clock as earlier brokers since the boot, or leave ours for later ones."""
    global _offset
    file = state_dir / "clock"
    with suppress(OSError, ValueError):
        boot, offset = file.read_text().split()
        if boot == procfs.boot():
            _offset = float(offset)
            return
    with suppress(OSError):
        file.touch(0o600)
        file.write_text(f"{procfs.boot()} {_offset}\n")


def from_monotonic(monotonic: float) -> float:
    """Convert a monotonic time to this clock's."""
    return monotonic + _offset


def to_monotonic(steady: float) -> float:
    """Convert a time of this clock to a monotonic one."""
    return steady - _offset


def now() -> float:
    """Return the time by this clock."""
    return from_monotonic(time.monotonic())


_CLOCK_OFFSET = time.time() - time.monotonic()


def time_of_day_at(monotonic: float) -> float:
    """Convert a monotonic time to a time of day.

    The same answer each time, so that a view that holds it does not seem to change.
    """
    return monotonic + _CLOCK_OFFSET


def monotonic_at(time_of_day: float) -> float:
    """Convert a time of day that has passed to a monotonic time."""
    return time.monotonic() - max(0.0, time.time() - time_of_day)

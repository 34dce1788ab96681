"""Handles SIGTERM and the like in an event loop, without ever losing one.

asyncio learns which signal has come from a socket that threads also use to wake the loop. After
thousands of writes to the ledger that socket can be full, and asyncio then drops the signal.
"""

import asyncio
import signal
from collections.abc import Callable


def on_signal(number: int, act: Callable[[], object]) -> None:
    """Call `act` in the running loop after each such signal."""
    loop = asyncio.get_running_loop()
    loop.add_signal_handler(number, lambda: None)  # this wakes the loop, from whichever thread
    signal.set_wakeup_fd(signal.set_wakeup_fd(-1), warn_on_full_buffer=False)
    signal.signal(number, lambda *_: loop.call_soon_threadsafe(act))
    signal.siginterrupt(number, False)

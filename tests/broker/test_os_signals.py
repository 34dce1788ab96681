"""A broker that is busy must still hear that it is to stop."""

import subprocess
import sys

FLOODED = """
import asyncio, signal
from jupyter_gpufrac.broker.system.os_signals import on_signal

async def main():
    stopping = asyncio.Event()
    on_signal(signal.SIGTERM, stopping.set)
    for _ in range(10_000):  # as the ledger's thread does after each write
        asyncio.get_running_loop().call_soon_threadsafe(int)
    signal.raise_signal(signal.SIGTERM)
    await stopping.wait()
    print("stopped")

asyncio.run(main())
"""


def test_a_signal_is_heard_although_threads_have_filled_the_loops_socket():
    ran = subprocess.run(
        [sys.executable, "-c", FLOODED], capture_output=True, text=True, timeout=60
    )
    assert (ran.stdout, ran.stderr) == ("stopped\n", "")

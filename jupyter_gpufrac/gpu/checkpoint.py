"""The CUDA process checkpoint API, called through a helper process."""

import asyncio
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from enum import IntEnum
from pathlib import Path

from ..common import environment
from ..common.timeouts import wait_for

HELPER = Path(__file__).with_name("helper.py")
START_TIMEOUT = 120.0
NOT_INITIALIZED, NOT_READY = 3, 600  # a process that does not use CUDA; a Lock that timed out


class DriverState(IntEnum):
    """The states of a process, as the checkpoint API numbers them."""

    RUNNING = 0
    LOCKED = 1
    CHECKPOINTED = 2
    FAILED = 3
    CHECKPOINTING = 4
    RESTORING = 5


class DriverError(Exception):
    """A checkpoint call has failed.

    `code` is None if the call hung or the helper died: what it did is then unknown.
    """

    def __init__(self, verb: str, code: int | None) -> None:
        super().__init__(f"{verb} gave {'no answer' if code is None else f'CUDA error {code}'}")
        self.code = code


class Helper:
    """A process that makes checkpoint calls for us.

    One call at a time. It is kept alive, since a new one pays for the driver's start-up.
    """

    def __init__(self, added: Mapping[str, str] | None = None) -> None:
        self._environment = environment.extend(environment.without_claim(os.environ), added or {})
        self._process: asyncio.subprocess.Process | None = None

    async def start(self) -> int:
        """Returns the pid of a helper that is ready."""
        if self._process is None or self._process.returncode is not None:
            self._process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-I", "-S", HELPER),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                env=self._environment,
                start_new_session=True,  # Ctrl-C must not cut a restore short
            )
            try:
                await self.call("Init", patience=START_TIMEOUT)  # Restore needs it in the caller
            except DriverError:
                await self.stop()
                raise
        return self._process.pid

    async def call(self, verb: str, *numbers: int, patience: float) -> int:
        process = self._process
        if process is None or process.returncode is not None:
            await self.start()
            return await self.call(verb, *numbers, patience=patience)
        assert process.stdin
        assert process.stdout
        try:
            process.stdin.write(f"{verb} {' '.join(map(str, numbers))}\n".encode())
            code, value = map(int, (await wait_for(process.stdout.readline(), patience)).split())
        except (asyncio.TimeoutError, OSError, ValueError):
            await self.stop()
            raise DriverError(verb, None) from None
        if code:
            raise DriverError(verb, code)
        return value

    def kill(self) -> None:
        """The call in flight then ends with no answer."""
        if self._process:
            with suppress(ProcessLookupError):
                self._process.kill()

    async def stop(self) -> None:
        process, self._process = self._process, None
        if process:
            # A process that is stuck inside the driver may outlast even SIGKILL.
            with suppress(ProcessLookupError, asyncio.TimeoutError):
                process.kill()
                await wait_for(process.wait(), 5)
            assert process.stdin
            process.stdin.close()
            # This collects the error of a failed write, which asyncio would otherwise log.
            with suppress(OSError, asyncio.TimeoutError):
                await wait_for(process.stdin.wait_closed(), 5)

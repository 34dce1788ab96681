"""Parks and resumes with CUDA's process checkpoint API. Only these calls can destroy a process.

They can hang, so a helper process makes them, and it can be killed. The driver shows a process that
a restore has ruined as checkpointed still. So the helper also notes in a file, one for each
restore in flight, how far it has come.
"""

import asyncio
import time
from collections.abc import Container, Mapping
from contextlib import suppress
from pathlib import Path

from ...common.units import GiB
from ...gpu.checkpoint import NOT_INITIALIZED, NOT_READY, DriverError, DriverState, Helper
from ...gpu.helper import BEGUN, FAILED, NOT_BEGUN
from ...policy.model.state import Phase
from ..store.records import ProcessRecord
from ..system import procfs
from .parker import MoveError, Standing, StillWorking

# A gate that has lost its link makes another within a fifth of a second, unless it is gone.
UNLINKED_FOR = 3.0
DEAD_FOR = 0.3  # a call about a dead process fails by itself sooner than this, if it ever does
SHORT_CALL = 60.0
_STANDINGS: dict[int, Standing] = {
    DriverState.RUNNING: Standing.RUNNING,
    DriverState.CHECKPOINTED: Standing.PARKED,
    DriverState.FAILED: Standing.LOST,
}


def open_journal(state_dir: Path, pids: Container[int]) -> Path:
    """Return the folder for the notes on restores, with only the notes on these processes."""
    folder = state_dir / "restores"
    folder.mkdir(0o700, exist_ok=True)
    for note in folder.iterdir():
        if not (note.name.isdecimal() and int(note.name) in pids):
            note.unlink()
    return folder


def _patience(process: ProcessRecord) -> float:
    """Far beyond any move that is still making progress."""
    return SHORT_CALL + 5 * process.used / GiB


def _as_move_error(error: DriverError) -> MoveError:
    return MoveError(str(error), refused=error.code is not None)


class CudaCheckpoint:
    """A `Parker` for one GPU."""

    def __init__(self, journal: Path, variables: Mapping[str, str]) -> None:
        self._journal = journal
        self._helper = Helper({"GPUFRAC_JOURNAL": str(journal), **variables})

    async def start(self) -> str | None:
        try:
            return procfs.identity(await self._helper.start())
        except DriverError as error:
            raise _as_move_error(error) from None

    async def stop(self) -> None:
        await self._helper.stop()

    async def lock(self, process: ProcessRecord, timeout: float) -> None:
        began = time.monotonic()
        try:
            await self._call("Lock", process, SHORT_CALL, int(timeout * 1000))
        except DriverError as error:
            if error.code == NOT_READY and time.monotonic() - began >= timeout / 2:
                raise StillWorking(str(error), refused=True) from None
            raise _as_move_error(error) from None

    async def save(self, process: ProcessRecord) -> None:
        await self._step("Checkpoint", process)

    def prepare_restore(self, process: ProcessRecord) -> None:
        (self._journal / str(process.pid)).write_bytes(NOT_BEGUN)

    async def restore(self, process: ProcessRecord) -> None:
        await self._step("Restore", process)

    async def unlock(self, process: ProcessRecord) -> None:
        await self._step("Unlock", process)

    def forget_restore(self, process: ProcessRecord) -> None:
        with suppress(OSError):
            (self._journal / str(process.pid)).unlink()

    async def standing_of(self, process: ProcessRecord) -> Standing:
        try:
            state = await self._call("GetState", process, SHORT_CALL)
        except DriverError as error:
            return Standing.NO_CUDA if error.code == NOT_INITIALIZED else Standing.UNKNOWN
        if state == DriverState.CHECKPOINTED and process.phase is Phase.RESUMING:
            return self._standing_after_restore(process)
        return _STANDINGS.get(state, Standing.UNKNOWN)

    def _standing_after_restore(self, process: ProcessRecord) -> Standing:
        note = BEGUN
        with suppress(OSError):
            note = (self._journal / str(process.pid)).read_bytes()
        if note == NOT_BEGUN:
            return Standing.PARKED
        return Standing.RESTORE_FAILED if note == FAILED else Standing.RESTORE_CUT_SHORT

    async def _step(self, verb: str, process: ProcessRecord) -> None:
        try:
            await self._call(verb, process, _patience(process))
        except DriverError as error:
            raise _as_move_error(error) from None

    async def _call(self, verb: str, process: ProcessRecord, patience: float, *more: int) -> int:
        """If the process ends while a forked child lives on, the driver's call would hang."""
        was_linked = process.link is not None

        async def give_up_when_gone() -> None:
            while process.alive:
                unlinked = was_linked and not process.link
                if unlinked and time.monotonic() - process.checked_at > UNLINKED_FOR:
                    break
                await asyncio.sleep(0.05)
            await asyncio.sleep(DEAD_FOR)
            self._helper.kill()

        watcher = asyncio.create_task(give_up_when_gone())
        try:
            return await self._helper.call(verb, process.pid, *more, patience=patience)
        finally:
            watcher.cancel()

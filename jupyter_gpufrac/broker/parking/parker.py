"""The small interface through which a process is moved off its GPU, and back.

The mover decides when to call these, and has checked that it is safe. `cuda_checkpoint` is the one
implementation. Another way to park needs only another class like it, and a line in `Mover`.
"""

from enum import Enum, auto
from typing import Protocol

from ..store.records import ProcessRecord


class MoveError(Exception):
    """A step of a move has failed. Unless it was `refused`, nobody knows what it did."""

    def __init__(self, message: str, refused: bool) -> None:
        super().__init__(message)
        self.refused = refused


class StillWorking(MoveError):
    """A process could not be locked, because work that it has queued is still running."""


class Standing(Enum):
    """Where a process really is, after a move that failed or whose end nobody saw."""

    RUNNING = auto()
    PARKED = auto()
    RESTORE_FAILED = auto()  # it looks parked, but a restore has ruined it
    RESTORE_CUT_SHORT = auto()  # it looks parked, and a restore may have ruined it
    LOST = auto()
    NO_CUDA = auto()  # it has called `exec`, so it has nothing on the GPU any more
    UNKNOWN = auto()


class Parker(Protocol):
    """Moves the processes of one GPU, one call at a time. A step that fails raises `MoveError`."""

    async def start(self) -> str | None:
        """Get ready. Return the identity of the process that will make the calls."""

    async def stop(self) -> None: ...

    async def lock(self, process: ProcessRecord, timeout: float) -> None:
        """Hold the process still, once its queued work has run. This can be undone."""

    async def save(self, process: ProcessRecord) -> None:
        """Move a locked process's GPU state to host RAM."""

    def prepare_restore(self, process: ProcessRecord) -> None:
        """Write down that a restore is coming. This blocks, and raises `OSError` on a full disk."""

    async def restore(self, process: ProcessRecord) -> None:
        """Move its state back. With too little free GPU memory, this destroys the process."""

    async def unlock(self, process: ProcessRecord) -> None:
        """Let a locked process run. This is harmless for one that is not locked."""

    def forget_restore(self, process: ProcessRecord) -> None:
        """Drop the notes on a restore, once the ledger knows that it has ended."""

    async def standing_of(self, process: ProcessRecord) -> Standing: ...

"""The words for states and waits, for every front end. Standard library only.

`python docs/generate.py` copies these tables into the widget and the manual.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from .wire import ProcessState, WaitCause


class StateWords(NamedTuple):
    """How a state is put to the owner of the memory. Lists of claims show the state itself."""

    label: str
    meaning: str


class WaitWords(NamedTuple):
    """How a wait is put to people."""

    label: str
    awaited: str  # completes "This cell has waited 3 s for"


# The most active comes first. A claim has the first state that any of its processes has.
STATES: dict[ProcessState, StateWords] = {
    "active": StateWords("active", "You are using the GPU, so your memory stays on it."),
    "resuming": StateWords("resuming", "Your memory is being moved back to the GPU."),
    "parking": StateWords("parking", "Your GPU memory is being moved to host RAM."),
    "idle": StateWords(
        "idle",
        "You have not used the GPU for a while, so your memory may be lent. Nothing is lost.",
    ),
    "parked": StateWords(
        "parked", "Your GPU memory is safe in host RAM. It comes back when a cell uses the GPU."
    ),
    "lost": StateWords(
        "lost",
        "The driver could not bring your GPU memory back. Save your work, and restart the kernel.",
    ),
}
WAITS: dict[WaitCause, WaitWords] = {
    "resume": WaitWords("resuming", "its memory to come back from host RAM"),
    "room": WaitWords("waiting for room", "room to be made"),
    "line": WaitWords("in line", "other notebooks to end their turns"),
    "turn": WaitWords("waiting for a turn", "its turn with borrowed memory"),
    "loan": WaitWords("waiting for room", "room that it can borrow"),
    "time": WaitWords("waiting for GPU time", "GPU time"),
}
UNFINISHED = ("running", "paused", "queued")
ENDED = ("done", "failed", "cancelled")  # the states in which a job stays


def awaited(cause: WaitCause) -> str:
    """Say what is waited for. A newer broker may name a cause that is not known here."""
    return WAITS[cause].awaited if cause in WAITS else "the GPU"


def wait_label(cause: WaitCause) -> str:
    """Name a wait in a few words."""
    return WAITS[cause].label if cause in WAITS else "waiting"

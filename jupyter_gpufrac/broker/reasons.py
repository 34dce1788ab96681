"""Why each job waits, in words. It takes a plan, so it is worked out only for someone who asks."""

import time

from ..policy.placing import Cause
from ..policy.plan import waits
from ..policy.starting import Obstacle
from ..policy.state import State
from .node import Node
from .snapshot import snapshot

FRESH_FOR = 1.0
BEHIND = "your earlier jobs come first"
PAUSED = "owners need its room; it goes on when there is room again"
_WORDS = {
    Cause.CLEARING: "room is being made for it",
    Cause.ROOM: "no GPU that suits it has that much free or idle; a smaller --gpu may fit",
    Cause.RAM: (
        "it could not be paused again: the host, or the memory limit that it would run under, has "
        "too little spare RAM, or handoff is off"
    ),
    Cause.PROMISED: "no GPU that suits it has that much left to guarantee",
    Cause.HELD: "the room is kept for a job that has waited longer; a short --time may get past",
    Cause.INSTANCE: "no MIG instance of its size is free, and there is no room to make one",
    Cause.NEXT: "it is next: the room for its MIG instance is kept for it, as others leave",
    Cause.CLOSED: "no GPU that suits it takes jobs now: drained, booked, or gpufrac is off",
}


def _in_words(node: Node, wait: Obstacle) -> str:
    held = " and ".join(str(node.cards[uuid].card.index) for uuid in wait.held)
    return f"it is next: GPU {held} is kept for it, as others leave" if held else _WORDS[wait.cause]


def explain_queue(node: Node, state: State | None = None) -> None:
    if (now := time.monotonic()) - node.explained_at < FRESH_FOR:
        return
    state = state or snapshot(node)
    found = waits(state, now) if state.queue else {}
    for job in node.explained.values():
        job.reason, job.view = "", None
    node.explained, node.explained_at = {job.id: node.jobs[job.id] for job in state.queue}, now
    for job in node.explained.values():
        job.reason, job.view = _in_words(node, found.get(job.id, Obstacle(Cause.CLEARING))), None

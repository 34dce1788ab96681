"""Hands each action of a plan to the part of the broker that carries it out."""

import time

from ..policy.model import actions
from ..policy.model.state import Phase
from ..policy.model.transitions import on_reservation
from .claims import leftovers, move_reasons
from .claims.explanations import obstacles
from .devices import partitioner
from .gate.link import Link
from .node import Node
from .store.records import ProcessRecord
from .system import clock


def carry_out(node: Node, action: actions.Action) -> None:
    """Begin one action. Those that take time go on in the background."""
    store = node.store
    match action:
        case actions.Start():
            node.jobs.start(action.claim)
        case actions.Requeue():
            node.jobs.make_way(store.jobs[action.claim], move_reasons.of_requeue(node, action))
        case actions.ReserveGpus() | actions.AwaitSlots():
            node.jobs.queue.carry_out(action)
        case actions.SetProtection():
            node.gpus[action.gpu].protection = action.protection
            node.signals.wake()
        case actions.Create() | actions.Destroy() | actions.GiveUp():
            if not node.options.observes:
                partitioner.carry_out(store, node.gpus, action)
        case actions.Reserve() | actions.Unreserve():
            _change_reservation(node, action)
        case actions.Park() | actions.Resume() | actions.CallOff():
            _move(node, store.processes[action.pid], action)
        case actions.Stop():
            leftovers.stop(node, store.processes[action.pid])
        case _:
            _order_gate(node, store.processes[action.pid], action)


def _move(
    node: Node, process: ProcessRecord, order: actions.Park | actions.Resume | actions.CallOff
) -> None:
    if isinstance(order, actions.Park):
        node.store.update(process, move_reason=move_reasons.of_park(node, process, order))
    elif isinstance(order, actions.Resume):
        node.store.update(process, move_reason=move_reasons.of_resume(node, process, order))
    node.mover.carry_out(process, order)


def _change_reservation(node: Node, action: actions.Reserve | actions.Unreserve) -> None:
    claim, now = node.store.claims[action.claim], time.monotonic()
    changes = on_reservation(action, claim.ran_for, now)
    if changes["reserved"]:
        changes["running_since"] = clock.from_monotonic(now)  # since it is stored
        for process in claim.processes:
            if process.phase is Phase.RUNNING:
                node.store.update(process, worked_at=now)
    node.store.update(claim, **changes)


def _order_gate(
    node: Node,
    process: ProcessRecord,
    action: actions.Grant | actions.Trim | actions.Pin | actions.Refuse,
) -> None:
    link = process.link
    if link is None:
        return
    match action:
        case actions.Grant():
            _grant(node, process, link, action)
        case actions.Trim():
            link.trim()
        case actions.Pin():
            link.pin()
        case actions.Refuse() if not _has_dead_sibling(node, process):
            in_the_way = obstacles(node, process) if action.obstructed else ""
            link.refuse(f"{action.reason} {in_the_way}"[:480])


def _grant(node: Node, process: ProcessRecord, link: Link, grant: actions.Grant) -> None:
    more = grant.size - process.excess - link.grant
    if not all(guard.prepare_for_grant(process, more) for guard in node.mover.guards):
        return  # the plan after that restore will grant it
    link.raise_grant(grant.size - process.excess)
    served_at = process.served_at if grant.served_at is None else grant.served_at
    node.store.update(process, counted=link.used, served_at=served_at)


def _has_dead_sibling(node: Node, asker: ProcessRecord) -> bool:
    """Nobody is refused on account of a sibling that has just died. The next round drops it."""
    dead = [p for p in node.store.claims[asker.claim].processes if not p.alive]
    for process in dead:
        if process.link:
            process.link.close()
        node.signals.wake()
    return bool(dead)

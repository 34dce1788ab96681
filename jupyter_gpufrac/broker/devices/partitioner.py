"""Makes and destroys MIG instances as the plan says, and lets notebooks onto theirs.

An instance is entered in the ledger before it is made, and struck out only once it is seen to be
gone. So whenever the broker dies, the next knows all that is ours; the rest is the admin's.
"""

import asyncio
import time

from ...errors import Unavailable
from ...policy.model.actions import Create, Destroy, GiveUp, MigAction, SetPlaces
from ...policy.model.mig_layout import Slot
from ...policy.model.state import NEVER
from ..gate import sessions
from ..node import Node
from ..store.records import ClaimRecord
from .gpus import CardWatch
from .mig_instances import SETTLING, Instances, label_of


def carry_out(node: Node, action: MigAction) -> None:
    match action:
        case SetPlaces(places=places):
            node.places, node.explained_at = places, NEVER
        case GiveUp(claim=name):
            for link in (process.link for process in node.claims[name].processes if process.link):
                link.order("deny its MIG instance could not be made. Try again.")
            node.end_claim(node.claims[name])
        case Create() | Destroy() if (instances := node.cards[action.gpu].instances) is not None:
            instances.changing = action.slot
            node.spawn(_change(node, node.cards[action.gpu], instances, action))


async def _change(
    node: Node, watch: CardWatch, instances: Instances, action: Create | Destroy
) -> None:
    slot, creates = action.slot, isinstance(action, Create)
    what = f"{slot.profile} at slice {slot.start} of GPU {watch.card.index}"
    try:
        if creates:
            watch.record.made = list(dict.fromkeys([*watch.record.made, label_of(slot)]))
            if not await node.ledger.save(watch.record):
                raise Unavailable("the broker's ledger cannot be written")
        await asyncio.to_thread(watch.nvml.change_instance, action.gpu, slot, creates)
        node.log.info("%s the MIG instance %s", "Made" if creates else "Destroyed", what)
    except Unavailable as error:
        instances.bar(slot, f"{what} could not be {'made' if creates else 'destroyed'}: {error}")
        node.log.error("The MIG instance %s", instances.refusal)
    finally:
        instances.changing = None
        watch.epoch += 1
        node.wake()


def _review_claim(node: Node, claim: ClaimRecord, slot: Slot, instances: Instances) -> None:
    found, now = instances.at(slot), time.monotonic()
    if found and found.uuid != claim.device:
        claim.device = found.uuid
        node.ledger.save(claim)
        node.wake(claim.user)
    # A job that has just ended may have left a forked child there.
    just_left = [gone.claim for gone in node.departed if gone.claim.gpu == claim.gpu]
    jobs = (other for other in node.claims_on(claim.gpu) + just_left if other.kind == "job")
    lent = any(job.slot and job.slot.mask & slot.mask for job in jobs)
    if lent or not found:
        claim.clear_by = now + SETTLING
    elif not found.occupied or now > claim.clear_by:
        claim.clear_by = NEVER
    if lent != claim.lent:
        claim.lent = lent
        node.tell(claim.user)
    sessions.show_views(node, claim)


def review(node: Node) -> None:
    """After each reading of the cards, and each plan."""
    for uuid, watch in node.cards.items():
        if (instances := watch.instances) is None:
            continue
        if watch.record.made != (made := instances.still_made):
            watch.record.made = made
            node.ledger.save(watch.record)
        for claim in node.claims_on(uuid):
            if claim.slot and claim.kind == "notebook":
                _review_claim(node, claim, claim.slot, instances)

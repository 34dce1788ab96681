"""Makes and destroys MIG instances as the plan says, and lets notebooks onto theirs.

An instance is entered in the ledger before it is made, and struck out only once it is seen to be
gone. So whenever the broker dies, the next knows all that is ours; the rest is the admin's.
"""

import asyncio
import time

from ...errors import Unavailable
from ...policy.model.actions import Create, Destroy, GiveUp, MigAction
from ...policy.model.mig_layout import Slot
from ...policy.model.state import NEVER
from ..store.records import ClaimRecord
from ..store.store import Store
from ..system.log import log
from ..system.tasks import spawn
from .gpus import Gpus, GpuWatch
from .mig_instances import SETTLING, Instances, label_of

# An owner waits so long for a borrower that has ended to give back the instance's memory.
RETURN_PATIENCE = 15.0


def carry_out(store: Store, gpus: Gpus, action: MigAction) -> None:
    """Begin to make or destroy an instance, or end a claim whose instance cannot be made."""
    if isinstance(action, GiveUp):
        claim = store.claims[action.claim]
        log.warning("Share %s has to end, because its MIG instance cannot be made", claim.id)
        for process in claim.processes:
            if process.link:
                process.link.order(
                    "deny the MIG instance for this process could not be made. Try again."
                )
        store.end_claim(claim)
        return
    watch = gpus[action.gpu]
    assert watch.instances
    watch.instances.changing = action.slot
    spawn(_change(store, watch, watch.instances, action))


async def _change(
    store: Store, watch: GpuWatch, instances: Instances, action: Create | Destroy
) -> None:
    slot, creates = action.slot, isinstance(action, Create)
    what = f"{slot.profile} at slice {slot.start} of GPU {watch.device.index}"
    try:
        if creates:
            made = list(dict.fromkeys([*watch.record.made, label_of(slot)]))
            store.update(watch.record, made=made, save=False)
            if not await store.save(watch.record):
                raise Unavailable("the broker cannot write its ledger")
        await asyncio.to_thread(watch.nvml.change_instance, action.gpu, slot, creates)
        log.info("%s the MIG instance %s", "Made" if creates else "Destroyed", what)
    except Unavailable as error:
        instances.bar(slot, f"{what} could not be {'made' if creates else 'destroyed'}: {error}")
        log.error("The MIG instance %s", instances.refusal)
    finally:
        instances.end_change()
        watch.epoch += 1
        store.signals.wake()


def _review_claim(store: Store, claim: ClaimRecord, slot: Slot, instances: Instances) -> None:
    found, now = instances.at(slot), time.monotonic()
    if found:
        store.update(claim, instance_uuid=found.uuid)
    # A job that has just ended may have left a forked child there.
    just_left = [gone.claim for gone in store.departed if gone.claim.gpu == claim.gpu]
    jobs = (other for other in store.claims_on(claim.gpu) + just_left if other.kind == "job")
    lent = any(job.slot and job.slot.mask & slot.mask for job in jobs)
    if lent or not found:
        store.update(claim, lent=lent, clear_by=now + (RETURN_PATIENCE if lent else SETTLING))
    elif not found.occupied or now > claim.clear_by:
        store.update(claim, lent=False, clear_by=NEVER)
    else:
        store.update(claim, lent=False)


def review(store: Store, gpus: Gpus) -> list[ClaimRecord]:
    """Bring the records in line with the instances. Return the notebooks' claims on MIG."""
    reviewed = []
    for uuid, watch in gpus.items():
        if watch.instances is None:
            continue
        store.update(watch.record, made=watch.instances.still_made)
        for claim in store.claims_on(uuid):
            if claim.slot and claim.kind == "notebook":
                _review_claim(store, claim, claim.slot, watch.instances)
                reviewed.append(claim)
    return reviewed

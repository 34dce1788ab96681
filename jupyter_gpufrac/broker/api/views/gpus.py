"""A GPU, and its MIG instances."""

from dataclasses import asdict

from ....clients.http import Json
from ....policy.admission.guarantees import unpromised, unpromised_time
from ....policy.memory.accounting import split
from ....policy.mig.admission import free_places, free_profiles
from ....policy.mig.fitting import profiles_of
from ....policy.model.mig_layout import Slot
from ....policy.model.state import Gpu, State
from ...devices.gpus import CardWatch
from ...node import Node


def slot_view(slot: Slot) -> Json:
    return {"profile": slot.profile, "start": slot.start, "width": slot.width, "memory": slot.size}


def card_view(watch: CardWatch) -> Json:
    card = watch.card
    return {
        "index": card.index,
        "uuid": card.uuid,
        "name": card.name,
        "memory_total": card.total,
        "memory_usable": watch.usable,
        "pool": watch.pool.name,
        "overcommit": watch.pool.overcommit,
    }


def _mig_view(state: State, gpu: Gpu, watch: CardWatch) -> Json:
    if not (gpu.mig and watch.instances):
        return {"mig": None}
    claims = state.claims_on(gpu)
    owned, borrowed = ({c.slot for c in claims if c.borrows == kind} for kind in (False, True))
    states = {(True, True): "lent", (True, False): "owned", (False, True): "borrowed"}
    instances = [
        {
            **slot_view(each.slot),
            "uuid": found.uuid if (found := watch.instances.at(each.slot)) else None,
            "by_admin": not each.ours,
            "state": states.get((each.slot in owned, each.slot in borrowed))
            or ("outside" if each.squatted or not each.ready else "free"),
        }
        for each in gpu.mig.instances
    ]
    return {
        "memory_unpromised": max((p.slot.size for p in free_places(gpu, claims)), default=0),
        "mig": {
            "width": gpu.mig.whole.width,
            "profiles": profiles_of([gpu.mig]),
            "available": free_profiles(state, [gpu]),
            "instances": instances,
        },
    }


def gpu_views(node: Node, state: State) -> list[Json]:
    return [
        {
            **card_view(watch),
            "drained": watch.record.drained,
            "booked_for": next(iter(watch.booked_for), None),
            "problem": watch.problem or None,
            "memory_set_aside": watch.card.usable - gpu.usable,
            "memory_used": watch.sample.used,
            "memory_split": asdict(split(gpu, state.claims_on(gpu))),
            "memory_promised": sum(claim.promised for claim in state.claims_on(gpu)),
            "memory_unpromised": unpromised(gpu, state.claims_on(gpu)),
            "compute_unpromised": unpromised_time(state.claims_on(gpu)),
            **_mig_view(state, gpu, watch),
        }
        for gpu, watch in zip(state.gpus, node.cards.values(), strict=True)
    ]

"""A GPU, and its MIG instances."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import cast

from ....clients import wire
from ....policy.admission.guarantees import unpromised, unpromised_time
from ....policy.memory.accounting import split
from ....policy.mig.admission import free_profiles, free_slots
from ....policy.mig.fitting import profiles_of
from ....policy.model.mig_layout import Instance, Slot
from ....policy.model.state import Claim, Gpu, State
from ...devices.gpus import GpuWatch
from ...node import Node


def slot_view(slot: Slot) -> wire.Slot:
    """Describe a MIG slot."""
    return {"profile": slot.profile, "start": slot.start, "width": slot.width, "memory": slot.size}


def device_view(watch: GpuWatch) -> wire.Device:
    """Describe what a GPU is, apart from how it is used."""
    device = watch.device
    return {
        "index": device.index,
        "uuid": device.uuid,
        "name": device.name,
        "memory_total": device.total,
        "memory_usable": watch.usable,
        "pool": watch.pool.name,
        "overcommit": watch.pool.overcommit,
    }


def _instance_state(instance: Instance, claims: Sequence[Claim]) -> wire.InstanceState:
    owned = any(claim.slot == instance.slot and not claim.borrows for claim in claims)
    borrowed = any(claim.slot == instance.slot and claim.borrows for claim in claims)
    if owned:
        return "lent" if borrowed else "owned"
    if borrowed:
        return "borrowed"
    return "outside" if instance.squatted or not instance.ready else "free"


def _mig_view(state: State, gpu: Gpu, watch: GpuWatch) -> wire.Mig | None:
    if not (gpu.mig and watch.instances):
        return None
    instances: list[wire.Instance] = []
    for each in gpu.mig.instances:
        found = watch.instances.at(each.slot)
        instances.append(
            {
                **slot_view(each.slot),
                "uuid": found.uuid if found else None,
                "by_admin": not each.ours,
                "state": _instance_state(each, state.claims_on(gpu)),
            }
        )
    return {
        "width": gpu.mig.whole.width,
        "profiles": profiles_of([gpu.mig]),
        "available": free_profiles(state, [gpu]),
        "instances": instances,
    }


def _gpu_view(state: State, gpu: Gpu, watch: GpuWatch) -> wire.Gpu:
    claims = state.claims_on(gpu)
    if gpu.mig:
        available = max((free.slot.size for free in free_slots(gpu, claims)), default=0)
    else:
        available = unpromised(gpu, claims)
    return {
        **device_view(watch),
        "drained": watch.record.drained,
        "booked_for": next(iter(watch.booked_for), None),
        "problem": watch.problem or None,
        "memory_set_aside": watch.device.usable - gpu.usable,
        "memory_used": watch.sample.used,
        "memory_split": cast(wire.MemorySplit, asdict(split(gpu, claims))),
        "memory_promised": sum(claim.promised for claim in claims),
        "memory_unpromised": available,
        "compute_unpromised": unpromised_time(claims),
        "mig": _mig_view(state, gpu, watch),
        "busy": None if gpu.mig else watch.use.busy,
        "busy_claims": len(watch.use.busy_users & {claim.id for claim in claims}),
    }


def gpu_views(node: Node, state: State) -> list[wire.Gpu]:
    """Describe every GPU."""
    return [_gpu_view(state, gpu, node.gpus[gpu.uuid]) for gpu in state.gpus]

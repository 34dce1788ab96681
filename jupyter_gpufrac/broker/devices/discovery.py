"""Finds the GPUs when the broker starts, checks the settings against them, and tries each one."""

import asyncio
import time
from collections.abc import Collection
from dataclasses import replace

from ...common.units import MiB, format_size
from ...errors import BadInput, Unavailable
from ...gpu.host import ram_in_all
from ...gpu.nvml import Device, Nvml
from ...gpu.trial import too_old, try_device
from ...policy.admission.pools import Pool, assign, check_backing
from ..settings import EVERY_GPU, Options
from ..store.store import Store
from ..system.log import log
from .gpus import Gpus, GpuWatch
from .pids import PidCheck
from .set_aside import SetAside

TYPICAL_CONTEXT = 520 * MiB


def _pools_of(devices: list[Device], configured: list[Pool], options: Options) -> dict[str, Pool]:
    names = {name: device.uuid for device in devices for name in (str(device.index), device.uuid)}
    pools = assign(configured, names, ", ".join(str(device.index) for device in devices))
    for device in (device for device in devices if device.slots):  # nobody can take turns there
        pools[device.uuid] = replace(pools[device.uuid], overcommit=1)
    if not options.rescue:
        check_backing(
            [(device.usable, pools[device.uuid].overcommit) for device in devices], ram_in_all()
        )
    login = options.login
    if login and login.pool not in ("", *(p.name for p in pools.values())):
        raise BadInput(
            f"Broker.login_profile names the pool {login.pool!r}. Add it to Broker.pools."
        )
    return pools


def put_in_pools(watches: Collection[GpuWatch], configured: list[Pool], options: Options) -> None:
    """Tell each GPU its pool. If the pools are refused, nothing has changed."""
    pools = _pools_of([watch.device for watch in watches], configured, options)
    least = min((pools[w.device.uuid].overcommit for w in watches if not w.instances), default=1)
    for watch in watches:
        watch.pool = pools[watch.device.uuid]
        watch.by_name = watch.pool.overcommit > max(least, configured[0].overcommit)


def _outside_memory(devices: list[Device], options: Options) -> dict[str, int | None]:
    """Broker.outside_memory for each GPU, by UUID. None leaves the size to be measured."""
    given = options.outside_memory
    known = {EVERY_GPU, *(name for device in devices for name in (str(device.index), device.uuid))}
    if unknown := given.keys() - known:
        choices = ", ".join(str(device.index) for device in devices)
        raise BadInput(
            f"Broker.outside_memory names {min(unknown)!r}, which is not a GPU that this broker "
            f"manages. Choose from {choices}."
        )
    sizes = {}
    for device in devices:
        size = given.get(device.uuid, given.get(str(device.index), given.get(EVERY_GPU)))
        if device.slots or options.observes:
            size = 0
        if size and size >= device.usable:
            raise BadInput(
                f"Broker.outside_memory is {format_size(size)}, but GPU {device.index} has only "
                f"{format_size(device.usable)}. Give a smaller size."
            )
        sizes[device.uuid] = size
    return sizes


async def watch_gpus(options: Options, store: Store) -> tuple[Gpus, bool]:
    """Return the GPUs, and whether the gate works. Only GPUs with no claims are tried."""
    names, try_out = options.gpus, not (options.rescue or options.observes)
    nvml = Nvml()
    for index, reason in nvml.left_out.items():
        log.warning("GPU %d is not managed: %s", index, reason)
    if not nvml.devices:
        raise Unavailable(nvml.without_mig or "NVML lists no working GPU. Check `nvidia-smi`.")
    devices = [
        device for device in nvml.devices if not names or names & {str(device.index), device.uuid}
    ]
    if missing := names - {name for device in devices for name in (str(device.index), device.uuid)}:
        choices = ", ".join(str(device.index) for device in nvml.devices)
        raise BadInput(
            f"Broker.gpus names {min(missing)!r}, which is not a GPU on this machine. Choose from "
            f"{choices}."
        )
    in_use = {uuid for claim in store.claims.values() for uuid in claim.gpus}

    pids, outside_memory, gate_works = PidCheck(nvml), _outside_memory(devices, options), True

    def new_watch(device: Device) -> GpuWatch:
        record = store.gpu_record(device.uuid, TYPICAL_CONTEXT)
        set_aside = SetAside(device, outside_memory[device.uuid], options.policy.max_wait)
        return GpuWatch(nvml, device, record, pids, set_aside, store)

    async def look_at(watched: GpuWatch) -> GpuWatch:
        nonlocal gate_works
        device, record = watched.device, watched.record
        watched.unfit = "" if device.slots else too_old(nvml.driver)
        since = record.managed_since or (None if options.observes else time.time())
        store.update(record, name=device.name, usable=device.usable, managed_since=since)
        if device.slots:  # the instance is the limit, and the gate counts nothing against it
            watched.context = 0
            log.info("GPU %d: %s, in MIG mode", device.index, device.name)
            return watched
        if try_out and device.uuid not in in_use:
            trial = await try_device(nvml, device, options.gate, handoff=not watched.unfit)
            watched.unfit = watched.unfit or trial.handoff_problem
            watched.context = trial.context or record.context
            store.update(record, context=watched.context)
            if trial.sees_blocked_calls is not None:
                store.update(record, sees_blocked_calls=trial.sees_blocked_calls)
            if trial.own_pids is not None:
                pids.conclude(trial.own_pids)
            if trial.gate_problem:
                gate_works = False
                log.error("THE GATE IS OFF, and no limit is enforced: %s", trial.gate_problem)
        sizes = format_size(watched.usable), format_size(record.context)
        log.info(
            "GPU %d: %s, with %s usable. A CUDA context takes %s", device.index, device.name, *sizes
        )
        if watched.problem and not options.observes:
            log.error("PARKING HAS STOPPED on GPU %d: %s", device.index, watched.problem)
        return watched

    watches = [new_watch(device) for device in devices]
    put_in_pools(watches, options.reloadable.pools, options)
    return Gpus(store, await asyncio.gather(*map(look_at, watches))), gate_works

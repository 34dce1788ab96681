"""For a puppet: MIG by hand, as an admin would do it. `Program.load` runs this."""

import ctypes

import pynvml as n

n.nvmlInit()
N = n


def gpu_at(index=0):
    return n.nvmlDeviceGetHandleByIndex(index)


def error_of(call, *arguments):
    try:
        call(*arguments)
    except n.NVMLError as error:
        return type(error).__name__.removeprefix("NVMLError_")
    return None


def profile(slices, index=0):
    return n.nvmlDeviceGetGpuInstanceProfileInfo(gpu_at(index), {7: 4}.get(slices, slices - 1))


def placements(info, index=0):
    found, count = (n.c_nvmlGpuInstancePlacement_t * 8)(), ctypes.c_uint()
    n.nvmlDeviceGetGpuInstancePossiblePlacements(gpu_at(index), info.id, found, ctypes.byref(count))
    return sorted((each.start, each.size) for each in found[: count.value])


def gpu_instance(slices, start, index=0):
    info = profile(slices, index)
    where = n.c_nvmlGpuInstancePlacement_t(start, placements(info, index)[0][1])
    return n.nvmlDeviceCreateGpuInstanceWithPlacement(gpu_at(index), info.id, ctypes.byref(where))


def compute_instance(within, slices):
    info = n.nvmlGpuInstanceGetComputeInstanceProfileInfo(within, {7: 4}.get(slices, slices - 1), 0)
    return n.nvmlGpuInstanceCreateComputeInstance(within, info.id)


def devices(index=0):
    count, ask = (
        n.nvmlDeviceGetMaxMigDeviceCount(gpu_at(index)),
        n.nvmlDeviceGetMigDeviceHandleByIndex,
    )
    return [ask(gpu_at(index), i) for i in range(count) if not error_of(ask, gpu_at(index), i)]


def uuids(index=0):
    return [n.nvmlDeviceGetUUID(device) for device in devices(index)]


def make(slices, start, index=0):
    """Gives its UUID."""
    before = uuids(index)
    compute_instance(gpu_instance(slices, start, index), slices)
    return next(uuid for uuid in uuids(index) if uuid not in before)


def _listed(call, owner, info, kind):
    found, count = (kind * 8)(), ctypes.c_uint()
    call(owner, info.id, found, ctypes.byref(count))
    return found[: count.value]


def gpu_instances(index=0):
    ask = n.nvmlDeviceGetGpuInstanceProfileInfo
    infos = (ask(gpu_at(index), k) for k in range(10) if not error_of(ask, gpu_at(index), k))
    call, kind = n.nvmlDeviceGetGpuInstances, n.c_nvmlGpuInstance_t
    return [each for info in infos for each in _listed(call, gpu_at(index), info, kind)]


def compute_instances(within):
    ask = n.nvmlGpuInstanceGetComputeInstanceProfileInfo
    infos = (ask(within, k, 0) for k in range(5) if not error_of(ask, within, k, 0))
    call, kind = n.nvmlGpuInstanceGetComputeInstances, n.c_nvmlComputeInstance_t
    return [each for info in infos for each in _listed(call, within, info, kind)]


def layout(index=0):
    """Each GPU instance's start and width, and how many compute instances it has."""
    places = ((n.nvmlGpuInstanceGetInfo(each).placement, each) for each in gpu_instances(index))
    return sorted((at.start, at.size, len(compute_instances(each))) for at, each in places)


def clear(index=0):
    for within in gpu_instances(index):
        for each in compute_instances(within):
            n.nvmlComputeInstanceDestroy(each)
        n.nvmlGpuInstanceDestroy(within)

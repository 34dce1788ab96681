"""Every way to take memory on the card. `Program.load` runs this in a program, which has `gpu`.

Each way takes a size, raises if it is refused, and gives an address (or None) and how to free it.
"""

from cuda.bindings import driver as cuda

from jupyter_gpufrac.tour.tour_gpu import Gpu, check

gpu = Gpu()
stream = check(cuda.cuStreamCreate(1))
GpuSlot, Kind, PoolAttribute = (
    cuda.CUmemLocationType,
    cuda.CUmemAllocationType,
    cuda.CUmemPool_attribute,
)
ON_CARD, ON_HOST = GpuSlot.CU_MEM_LOCATION_TYPE_DEVICE, GpuSlot.CU_MEM_LOCATION_TYPE_HOST_NUMA


def plain(size):
    address = check(cuda.cuMemAlloc(size))
    return address, lambda: check(cuda.cuMemFree(address))


def pitched(size):
    address, _ = check(cuda.cuMemAllocPitch(4000, size // 4096, 4))
    return address, lambda: check(cuda.cuMemFree(address))


def managed(size):
    address = check(cuda.cuMemAllocManaged(size, 1))
    return address, lambda: check(cuda.cuMemFree(address))


def shape_of(size, descriptor=cuda.CUDA_ARRAY3D_DESCRIPTOR):
    shape = descriptor()
    shape.Width, shape.Height, shape.NumChannels = 4096, size // 2**16, 4
    shape.Format = cuda.CUarray_format.CU_AD_FORMAT_FLOAT
    return shape


def array(size):
    made = check(cuda.cuArrayCreate(shape_of(size, cuda.CUDA_ARRAY_DESCRIPTOR)))
    return None, lambda: check(cuda.cuArrayDestroy(made))


def array_3d(size):
    shape = shape_of(size // 4)
    shape.Depth = 4
    made = check(cuda.cuArray3DCreate(shape))
    return None, lambda: check(cuda.cuArrayDestroy(made))


def mipmap(size):
    made = check(cuda.cuMipmappedArrayCreate(shape_of(size * 3 // 4), 8))
    return None, lambda: check(cuda.cuMipmappedArrayDestroy(made))


def physical(size, place=ON_CARD, exportable=False):
    properties = cuda.CUmemAllocationProp()
    properties.type, properties.location.type = Kind.CU_MEM_ALLOCATION_TYPE_PINNED, place
    properties.requestedHandleTypes = cuda.CUmemAllocationHandleType(int(exportable))
    return check(cuda.cuMemCreate(size, properties, 0))


def map_all(handles, size):
    """One after another, each of this size."""
    whole = size * len(handles)
    address = int(check(cuda.cuMemAddressReserve(whole, 0, 0, 0)))
    for index, handle in enumerate(handles):
        check(cuda.cuMemMap(address + index * size, size, 0, handle, 0))
    access = cuda.CUmemAccessDesc()
    access.location.type, access.flags = ON_CARD, cuda.CUmemAccess_flags(3)
    check(cuda.cuMemSetAccess(address, whole, [access], 1))
    return address


def virtual(size):
    address = map_all([handle := physical(size)], size)
    check(cuda.cuMemRelease(handle))
    return address, lambda: check(cuda.cuMemUnmap(address, size))


def new_pool(place=ON_CARD, kind=Kind.CU_MEM_ALLOCATION_TYPE_PINNED, keeps=0):
    properties = cuda.CUmemPoolProps()
    properties.allocType, properties.location.type = kind, place
    pool = check(cuda.cuMemPoolCreate(properties))
    threshold = PoolAttribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
    check(cuda.cuMemPoolSetAttribute(pool, threshold, cuda.cuuint64_t(keeps)))
    return pool


def reserved_by(pool):
    reserved = PoolAttribute.CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT
    return int(check(cuda.cuMemPoolGetAttribute(pool, reserved)))


def free_in_order(address):
    check(cuda.cuMemFreeAsync(address, stream))
    check(cuda.cuStreamSynchronize(stream))


def default_pool(size):
    address = check(cuda.cuMemAllocAsync(size, stream))
    return address, lambda: free_in_order(address)


def destroyed_pool(size):
    address = check(cuda.cuMemAllocFromPoolAsync(size, pool := new_pool(keeps=2**60), stream))
    check(cuda.cuMemPoolDestroy(pool))
    return address, lambda: free_in_order(address)


def capture(work):
    check(cuda.cuStreamBeginCapture(stream, cuda.CUstreamCaptureMode(0)))
    work()
    return check(cuda.cuStreamEndCapture(stream))


def free_graph_memory(address=None):
    if address:
        check(cuda.cuMemFreeAsync(address, stream))
    gpu.wait()
    check(cuda.cuDeviceGraphMemTrim(0))


def graph(size):
    made = []
    captured = capture(lambda: made.append(check(cuda.cuMemAllocAsync(size, stream))))
    check(cuda.cuGraphLaunch(check(cuda.cuGraphInstantiate(captured, 0)), stream))
    return made[0], lambda: free_graph_memory(made[0])


def uploaded_graph(size):
    options = cuda.CUDA_GRAPH_INSTANTIATE_PARAMS()
    options.flags, options.hUploadStream = 2, stream
    captured = capture(lambda: check(cuda.cuMemAllocAsync(size, stream)))
    check(cuda.cuGraphInstantiateWithParams(captured, options))
    return None, free_graph_memory

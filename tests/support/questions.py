"""Asks the driver every kind of question that needs no GPU memory. `Program.load` runs this."""

import ctypes

from cuda.bindings import driver as cuda

from jupyter_gpufrac.tour.tour_gpu import Gpu, check

driver = ctypes.CDLL("libcuda.so.1")
gpu = Gpu()
stream = int(check(cuda.cuStreamCreate(1)))
began, ended = (int(check(cuda.cuEventCreate(0))) for _ in range(2))
check(cuda.cuEventRecord(began, stream))
gpu.spin(0.001)
check(cuda.cuEventRecord(ended, stream))
code = b"""
    .version 6.3
    .target sm_75
    .address_size 64
    .visible .global .align 8 .b8 table[64];
    .visible .entry gpufrac_spin(.param .u64 unused) { ret; }\0"""
module = int(check(cuda.cuModuleLoadData(code)))
function = int(check(cuda.cuModuleGetFunction(module, b"gpufrac_spin")))
library = check(cuda.cuLibraryLoadData(code, [], [], 0, [], [], 0))
kernel = int(check(cuda.cuLibraryGetKernel(library, b"gpufrac_spin")))
on_gpu = int(check(cuda.cuMemAlloc(3 * 2**20)))
small_on_gpu = int(check(cuda.cuMemAlloc(1000)))
pinned = int(check(cuda.cuMemHostAlloc(4096, cuda.CU_MEMHOSTALLOC_DEVICEMAP)))
ordinary = ctypes.create_string_buffer(100)
pool = int(check(cuda.cuDeviceGetDefaultMemPool(0)))
check(cuda.cuMemAllocAsync(4096, stream))
bus_id = check(cuda.cuDeviceGetPCIBusId(32, 0)).partition(b"\0")[0].strip()
properties = cuda.CUmemAllocationProp()
properties.type = cuda.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
properties.location.type = cuda.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
gpu.wait()

OUT = object()  # stands for a pointer to an answer
POINTERS = (on_gpu + 2**20, small_on_gpu + 8, pinned + 16, ctypes.addressof(ordinary))
STREAMS = (0, stream)
QUESTIONS = [
    ("cuInit", 0),
    ("cuDriverGetVersion", OUT),
    ("cuGetErrorName", 2, OUT),
    ("cuGetErrorString", 700, OUT),
    ("cuGetProcAddress_v2", b"cuMemAlloc", OUT, 12000, 0, OUT),
    ("cuGetProcAddress_v2", b"cuLaunchKernel", OUT, 12000, 2, OUT),
    ("cuModuleGetLoadingMode", OUT),
    ("cuDeviceGetCount", OUT),
    ("cuDeviceGet", OUT, 0),
    ("cuDeviceGet", OUT, 1),
    *(("cuDeviceGetAttribute", OUT, attribute, 0) for attribute in range(1, 140)),
    ("cuDeviceComputeCapability", OUT, OUT, 0),
    ("cuDeviceGetName", OUT, 64, 0),
    ("cuDeviceGetName", OUT, 5, 0),
    ("cuDeviceGetPCIBusId", OUT, 32, 0),
    ("cuDeviceGetByPCIBusId", OUT, bus_id),
    ("cuDeviceGetUuid_v2", OUT, 0),
    ("cuDeviceCanAccessPeer", OUT, 0, 0),
    ("cuDeviceTotalMem_v2", OUT, 0),
    ("cuDevicePrimaryCtxGetState", 0, OUT, OUT),
    ("cuDevicePrimaryCtxRetain", OUT, 0),
    ("cuDevicePrimaryCtxRelease_v2", 0),
    ("cuDeviceGetMemPool", OUT, 0),
    ("cuDeviceGetGraphMemAttribute", 0, 0, OUT),
    ("cuMemPoolGetAttribute", pool, 5, OUT),
    ("cuMemGetAllocationGranularity", OUT, properties.getPtr(), 0),
    ("cuCtxGetCurrent", OUT),
    ("cuCtxGetDevice", OUT),
    ("cuCtxGetFlags", OUT),
    ("cuCtxGetApiVersion", int(gpu.context), OUT),
    ("cuCtxGetId", 0, OUT),
    ("cuCtxGetLimit", OUT, 0),
    ("cuCtxGetStreamPriorityRange", OUT, OUT),
    *((name, each) for name in ("cuStreamQuery", "cuStreamQuery_ptsz") for each in STREAMS),
    *(
        (f"cuStream{name}", each, OUT)
        for name in ("IsCapturing", "GetCtx", "GetFlags", "GetId", "GetPriority")
        for each in STREAMS
    ),
    ("cuStreamGetCaptureInfo_v3", stream, OUT, 0, 0, 0, 0, 0),
    ("cuEventQuery", ended),
    ("cuEventElapsedTime_v2", OUT, began, ended),
    ("cuModuleGetFunction", OUT, module, b"gpufrac_spin"),
    ("cuModuleGetGlobal_v2", OUT, OUT, module, b"table"),
    ("cuFuncGetAttribute", OUT, 0, function),
    ("cuKernelGetAttribute", OUT, 0, kernel, 0),
    ("cuOccupancyMaxActiveBlocksPerMultiprocessor", OUT, function, 128, 0),
    *(
        ("cuPointerGetAttribute", OUT, attribute, pointer)
        for attribute in (1, 2, 3, 4, 8, 9, 11, 12)
        for pointer in POINTERS
    ),
    *(("cuMemGetAddressRange_v2", OUT, OUT, pointer) for pointer in POINTERS[:2]),
    *(("cuMemHostGetFlags", OUT, pointer) for pointer in POINTERS[2:]),
    *(("cuMemHostGetDevicePointer_v2", OUT, pointer, 0) for pointer in POINTERS[2:]),
]


def ask(name, *arguments):
    """The result, and all the bytes of each answer, so that writing too many is seen too."""
    answers = [ctypes.create_string_buffer(b"?" * 70) for each in arguments if each is OUT]
    unused = iter(answers)
    words = [
        next(unused) if each is OUT else each if isinstance(each, bytes) else ctypes.c_uint64(each)
        for each in arguments
    ]
    result = getattr(driver, name)(*words)
    return [result, *(answer.raw.rstrip(b"?\0").hex() for answer in answers)]

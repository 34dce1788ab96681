"""A throw-away CUDA process for `gpufrac doctor`. Standard library only; it is passed as text.

It answers each line, a word and perhaps a number, with one line.
"""

import ctypes
import os
import sys
import time

SIZE = 2**22


def check(code: int) -> None:
    """End this process if a CUDA call has failed."""
    if code:
        sys.exit(f"A CUDA call failed with error {code}")


def main(ptx: str) -> None:
    """Use the GPU as the doctor asks."""
    cuda, block = ctypes.CDLL("libcuda.so.1"), ctypes.c_uint64()
    context, module, spin = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
    check(cuda.cuInit(0))
    check(cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0))
    check(cuda.cuCtxSetCurrent(context))
    check(cuda.cuModuleLoadData(ctypes.byref(module), ptx.encode()))
    check(cuda.cuModuleGetFunction(ctypes.byref(spin), module, b"gpufrac_spin"))
    check(cuda.cuMemAlloc_v2(ctypes.byref(block), ctypes.c_size_t(SIZE)))
    host = os.urandom(SIZE)
    check(cuda.cuMemcpyHtoD_v2(block, host, ctypes.c_size_t(SIZE)))
    for line in sys.stdin:
        word, *numbers = line.split()
        if word == "pid":
            print(os.getpid(), flush=True)
        elif word == "compare":
            back = ctypes.create_string_buffer(SIZE)
            check(cuda.cuMemcpyDtoH_v2(back, block, ctypes.c_size_t(SIZE)))
            print("intact" if back.raw == host else "changed", flush=True)
        elif word == "allocate":
            size = ctypes.c_size_t(int(numbers[0]))
            print(cuda.cuMemAlloc_v2(ctypes.byref(ctypes.c_uint64()), size), flush=True)
        else:  # the part of the clock's time that this many kernels of 10 ms took
            began, length = time.monotonic(), ctypes.c_uint64(10**7)
            arguments = (ctypes.c_void_p * 1)(ctypes.addressof(length))
            for _ in range(int(numbers[0])):
                check(cuda.cuLaunchKernel(spin, 1, 1, 1, 1, 1, 1, 0, None, arguments, None))
            check(cuda.cuCtxSynchronize())
            print(int(numbers[0]) / 100 / (time.monotonic() - began), flush=True)


if __name__ == "__main__":
    main(sys.argv[1])

"""A load for `benchmarks.shares`, with the standard library alone so that many start quickly.

    python worker.py KERNEL_NS greedy
    python worker.py KERNEL_NS server
    python worker.py KERNEL_NS steps KERNELS PAUSE_SECONDS

It prints its pid, and starts when a line comes. A greedy one queues kernels as fast as it may. A
server runs one kernel now and then, and prints how much longer than the kernel each one took. One
that works in steps queues some kernels, waits for them, and pauses, as a training loop does.
"""

import ctypes
import os
import random
import sys
import time
from pathlib import Path


def main(kernel_ns: int, manner: str, kernels: str = "1", pause: str = "0") -> None:
    cuda = ctypes.CDLL("libcuda.so.1")
    context, module, spin = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
    assert not cuda.cuInit(0)
    assert not cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
    assert not cuda.cuCtxSetCurrent(context)
    assert not cuda.cuModuleLoadData(ctypes.byref(module), Path("kernels.ptx").read_bytes())
    assert not cuda.cuModuleGetFunction(ctypes.byref(spin), module, b"gpufrac_spin")
    length = ctypes.c_uint64(kernel_ns)
    arguments = (ctypes.c_void_p * 1)(ctypes.addressof(length))
    print(os.getpid(), flush=True)
    input()
    pauses = random.Random(0)
    while True:
        began = time.monotonic()
        for _ in range(int(kernels)):
            assert not cuda.cuLaunchKernel(spin, 1, 1, 1, 1, 1, 1, 0, None, arguments, None)
        if manner != "greedy":
            assert not cuda.cuCtxSynchronize()
        if float(pause):
            time.sleep(float(pause))
        if manner == "server":
            print(time.monotonic() - began - kernel_ns / 1e9, flush=True)
            time.sleep(pauses.uniform(0.01, 0.04))


if __name__ == "__main__":
    main(int(sys.argv[1]), *sys.argv[2:])

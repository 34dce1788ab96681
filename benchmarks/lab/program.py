"""A kernel or a job in `benchmarks.lab`, with the standard library alone.

    python program.py BYTES [SECONDS]

For each line of input, or once if SECONDS is given, it checks its bytes and computes for so long.
It then prints when it began and ended. A kernel that gets out-of-memory ends with `REFUSED`.
"""

import ctypes
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "chaos"))
from checked import KERNELS, Checked  # type: ignore[import-not-found]

KERNEL_SECONDS = 0.005
KERNELS_A_STEP = 8  # the driver's whole queue would hold half an hour of the week's work


def main(size: int, work: list[str]) -> None:
    data, cuda = Checked(0, size, may_be_refused=not work), ctypes.CDLL("libcuda.so.1")
    module, spin = ctypes.c_void_p(), ctypes.c_void_p()
    assert not cuda.cuModuleLoadData(ctypes.byref(module), Path(KERNELS).read_bytes())
    assert not cuda.cuModuleGetFunction(ctypes.byref(spin), module, b"gpufrac_spin")
    length = ctypes.c_uint64(int(KERNEL_SECONDS * 1e9))
    arguments = (ctypes.c_void_p * 1)(ctypes.addressof(length))
    for seconds in work or sys.stdin:
        data.round()
        began, kernels = time.monotonic(), max(1, round(float(seconds) / KERNEL_SECONDS))
        for number in range(1, kernels + 1):
            assert not cuda.cuLaunchKernel(spin, 1, 1, 1, 1, 1, 1, 0, None, arguments, None)
            if number % KERNELS_A_STEP == 0:
                assert not cuda.cuCtxSynchronize()
        assert not cuda.cuCtxSynchronize()
        print(began, time.monotonic(), kernels * KERNEL_SECONDS, flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])

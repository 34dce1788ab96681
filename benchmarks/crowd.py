"""The broker's CPU time for starting many processes in one claim, as a sweep does."""

import ctypes
import sys
import time
from statistics import median

from .bench import bench, read_line, show

COUNTS = (12, 120)
PROGRAM = """
import ctypes, sys
cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
failed = cuda.cuInit(0) or cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
failed = failed or cuda.cuCtxSetCurrent(context)
failed = failed or cuda.cuMemAlloc_v2(ctypes.byref(ctypes.c_uint64()), ctypes.c_size_t(2**21))
print(failed, flush=True)
sys.stdin.read()
"""


def cpu_seconds(count: int, together: bool) -> float:
    with bench("1xh100-80gb") as on:
        claim = on.claim("1")
        clock = ctypes.c_int()
        ctypes.CDLL(None).clock_getcpuclockid(on.broker_process.pid, ctypes.byref(clock))
        before = time.clock_gettime(clock.value)
        started = []
        for number in range(1, count + 1):
            started.append(on.start([sys.executable, "-I", "-S", "-c", PROGRAM], claim))
            while started and (number == count or not together):
                if (code := read_line(started.pop())) != "0":
                    raise SystemExit(f"A process failed with CUDA error {code}.")
        return time.clock_gettime(clock.value) - before


def main() -> None:
    rows = []
    for how, together in (("all at once", True), ("one after another", False)):
        few, many = (median(cpu_seconds(n, together) for _ in range(3)) for n in COUNTS)
        rows.append((how, f"{few:.3f} s", f"{many:.3f} s", f"{many / few:.1f}"))
    show(["started", *(f"{count} processes" for count in COUNTS), "ratio"], rows)


if __name__ == "__main__":
    main()

"""What a broker costs while 50 claims sit idle, each with a process on the GPU."""

import sys
import time

from jupyter_gpufrac.common.units import format_size

from .bench import bench, read_line, show

CLAIMS, SECONDS = 50, 30
IDLER = """
import ctypes
cuda = ctypes.CDLL("libcuda.so.1")
assert not cuda.cuInit(0) and not cuda.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 0)
print(flush=True)
input()
"""


def main() -> None:
    with bench("1xh100-80gb") as on:
        for _ in range(CLAIMS):
            read_line(on.start([sys.executable, "-S", "-c", IDLER], on.claim(f"1/{CLAIMS}")))
        processes = [on.broker_process, *on.broker_process.children()]
        before = [sum(process.cpu_times()[:2]) for process in processes]
        time.sleep(SECONDS)
        rows = [
            (
                name,
                f"{(sum(p.cpu_times()[:2]) - cpu) / SECONDS:.2%}",
                format_size(p.memory_info().rss),
            )
            for name, p, cpu in zip(("broker", "checkpoint helper"), processes, before, strict=True)
        ]
    show(["process", "of a core", "resident"], rows)


if __name__ == "__main__":
    main()

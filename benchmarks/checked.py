"""The work of a notebook or a job in `benchmarks.chaos`, with the standard library alone.

    python checked.py SEED BYTES ROUNDS PAUSE

Each round it checks all that it last wrote to the card, writes afresh, and allocates a little.
"""

import ctypes
import os
import random
import sys
import time

WRITTEN, SCRATCH = 2**16, 2**21


class Checked:
    def __init__(self, seed: int, size: int) -> None:
        self._cuda, self._rng, self._size = ctypes.CDLL("libcuda.so.1"), random.Random(seed), size
        while self._cuda.cuInit(0) == 100:  # no broker answered, and a person would try again
            pass
        context, self._block = ctypes.c_void_p(), ctypes.c_uint64()
        self._call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
        self._call("cuCtxSetCurrent", context)
        self._call("cuMemAlloc_v2", ctypes.byref(self._block), ctypes.c_size_t(size))
        self._write()

    def _call(self, name: str, *arguments: object) -> None:
        if code := self._cuda[name](*arguments):
            raise RuntimeError(f"BROKEN: {name} gave {code} in process {os.getpid()}")

    def _write(self) -> None:
        self._data, scratch = self._rng.randbytes(WRITTEN), ctypes.c_uint64()
        offset = self._rng.randrange(8) * (self._size // 8 - WRITTEN)
        self._place = ctypes.c_uint64(self._block.value + offset)
        self._call("cuMemcpyHtoD_v2", self._place, self._data, ctypes.c_size_t(WRITTEN))
        self._call("cuMemAlloc_v2", ctypes.byref(scratch), ctypes.c_size_t(SCRATCH))
        self._call("cuMemFree_v2", scratch)

    def round(self) -> None:
        back = ctypes.create_string_buffer(WRITTEN)
        self._call("cuMemcpyDtoH_v2", back, self._place, ctypes.c_size_t(WRITTEN))
        if back.raw != self._data:
            raise RuntimeError(f"BROKEN: wrong bytes in process {os.getpid()}")
        self._write()


def main(seed: int, size: int, rounds: int, pause: float) -> None:
    print("began", flush=True)
    checked, rng = Checked(seed, size), random.Random(seed)
    for _ in range(rounds):
        time.sleep(rng.uniform(0, pause))
        checked.round()


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]), float(sys.argv[4]))

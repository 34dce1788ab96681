"""A notebook or a job for `benchmarks.chaos`, with the standard library alone.

    python checked.py SEED BYTES ROUNDS PAUSE

Each round it checks all that it last wrote to the card, writes afresh, allocates a little, and
pauses. It exits 0 after its rounds or, with none, once its input ends; 3 if anything is wrong.
"""

import ctypes
import os
import random
import select
import sys

WRITTEN, SCRATCH = 2**16, 2**21


def main(seed: int, size: int, rounds: int, pause: float) -> None:
    cuda, rng = ctypes.CDLL("libcuda.so.1"), random.Random(seed)

    def call(name: str, *arguments: object) -> None:
        if code := cuda[name](*arguments):
            print(f"BROKEN: {name} gave {code} in process {os.getpid()}", flush=True)
            sys.exit(3)

    if rounds:
        print("began", flush=True)
    while cuda.cuInit(0) == 100:  # no broker answered, and a person would try again
        pass
    context, block, scratch = ctypes.c_void_p(), ctypes.c_uint64(), ctypes.c_uint64()
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    call("cuCtxSetCurrent", context)
    call("cuMemAlloc_v2", ctypes.byref(block), ctypes.c_size_t(size))
    back, length = ctypes.create_string_buffer(WRITTEN), ctypes.c_size_t(WRITTEN)
    while True:
        data = rng.randbytes(WRITTEN)
        place = ctypes.c_uint64(block.value + rng.randrange(8) * (size // 8 - WRITTEN))
        call("cuMemcpyHtoD_v2", place, data, length)
        call("cuMemAlloc_v2", ctypes.byref(scratch), ctypes.c_size_t(SCRATCH))
        call("cuMemFree_v2", scratch)
        told_to_end = select.select([] if rounds else [0], [], [], rng.uniform(0, pause))[0]
        call("cuMemcpyDtoH_v2", back, place, length)
        if back.raw != data:
            print(f"BROKEN: wrong bytes in process {os.getpid()}", flush=True)
            sys.exit(3)
        if told_to_end or rounds == 1:
            return
        rounds -= bool(rounds)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]), float(sys.argv[4]))

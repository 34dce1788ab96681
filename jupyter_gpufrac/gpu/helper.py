"""The helper process: it makes the driver calls that can hang, so that it can be killed instead.

Run as a script, with the standard library only. It reads `VERB NUMBER...` lines, and answers each
with a CUDA result and a value. When its input ends it exits, so a call in flight is finished even
if the broker has died.
"""

import ctypes
import signal
import sys

NOT_SUPPORTED = 801


def call(driver: ctypes.CDLL, verb: str, pid: int = 0, timeout_ms: int = 0) -> tuple[int, int]:
    value = ctypes.c_int(0)
    if verb == "Init":
        return driver.cuInit(0), 0
    if verb == "Context":
        return driver.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 0), 0
    function = getattr(driver, f"cuCheckpointProcess{verb}", None)
    if function is None:
        return NOT_SUPPORTED, 0
    options = (ctypes.c_uint64 * 8)(timeout_ms)  # 64 bytes; only Lock's first word is not zero
    return function(pid, ctypes.byref(value) if verb == "GetState" else options), value.value


def main() -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    driver = ctypes.CDLL("libcuda.so.1")
    for line in sys.stdin:
        verb, *numbers = line.split()
        print(*call(driver, verb, *map(int, numbers)), flush=True)


if __name__ == "__main__":
    main()

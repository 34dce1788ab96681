"""The helper process: it makes the driver calls that can hang, so that it can be killed instead.

Run as a script, with the standard library only. It reads `VERB NUMBER...` lines, and answers each
with a CUDA result and a value. When its input ends it exits, so a call in flight is finished even
if the broker has died.
"""

import ctypes
import os
import signal
import sys

NOT_SUPPORTED, UNKNOWN = 801, 999
NOT_BEGUN, BEGUN, DONE, FAILED = b"-", b"?", b"+", b"!"
PATTERN, BLOCK = bytes(range(251)) * 1000, ctypes.c_uint64()


def try_out(driver: ctypes.CDLL, verb: str) -> int:
    """For a helper that is itself the subject of a trial."""
    size, context = ctypes.c_size_t(len(PATTERN)), ctypes.c_void_p()
    if verb == "Context":
        failed = driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
        return int(failed or driver.cuCtxSetCurrent(context))
    if verb == "Fill":
        failed = driver.cuMemAlloc_v2(ctypes.byref(BLOCK), size)
        return int(failed or driver.cuMemcpyHtoD_v2(BLOCK, PATTERN, size))
    back = ctypes.create_string_buffer(len(PATTERN))
    return int(driver.cuMemcpyDtoH_v2(back, BLOCK, size) or (0 if back.raw == PATTERN else UNKNOWN))


def call(driver: ctypes.CDLL, verb: str, pid: int = 0, timeout_ms: int = 0) -> tuple[int, int]:
    """Make one driver call, and return its error code and its result."""
    value = ctypes.c_int(0)
    if verb == "Init":
        return driver.cuInit(0), 0
    if verb == "Nvml":
        return ctypes.CDLL("libnvidia-ml.so.1").nvmlInit_v2(), 0
    if verb in ("Context", "Fill", "Check"):
        return try_out(driver, verb), 0
    function = getattr(driver, f"cuCheckpointProcess{verb}", None)
    if function is None:
        return NOT_SUPPORTED, 0
    options = (ctypes.c_uint64 * 8)(timeout_ms)  # 64 bytes; only Lock's first word is not zero
    return function(pid, ctypes.byref(value) if verb == "GetState" else options), value.value


def restore(driver: ctypes.CDLL, pid: int, journal: str) -> tuple[int, int]:
    """Leaves word for a later broker of whether the call was ever made, and whether it failed."""
    with open(os.path.join(journal, str(pid)), "r+b", buffering=0) as file:
        os.pwrite(file.fileno(), BEGUN, 0)
        answer = call(driver, "Restore", pid)
        os.pwrite(file.fileno(), FAILED if answer[0] else DONE, 0)
    return answer


def main() -> None:
    """Answer calls from standard input until it closes."""
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    driver = ctypes.CDLL("libcuda.so.1")
    for line in sys.stdin:
        verb, *numbers = line.split()
        if verb == "Restore" and (journal := os.environ.get("GPUFRAC_JOURNAL")):
            print(*restore(driver, int(numbers[0]), journal), flush=True)
        else:
            print(*call(driver, verb, *map(int, numbers)), flush=True)


if __name__ == "__main__":
    main()

"""The work of a notebook or a job in `benchmarks.chaos`, with the standard library alone.

    python checked.py SEED BYTES ROUNDS PAUSE [HABIT]

It takes BYTES on each GPU that it sees. Each round it checks all that it last wrote to them,
writes afresh, and allocates a little.
A habit is one of the careless things that borrowers do; see `HABITS`.
"""

import ctypes
import os
import random
import signal
import subprocess
import sys
import time
from contextlib import suppress

WRITTEN, SCRATCH = 2**16, 2**21
OUT_OF_MEMORY, CAPTURE_INVALIDATED, INTERRUPTED = 2, 901, 909
REFUSED = 42  # the exit code of a borrower that was refused memory, as it may be
NOT_REFUSED = 43  # and of one that got memory, although it could not have been parked
DISABLED = ".disabled-by-chaos"  # ends the name of a file beside the socket
KERNELS = os.path.join(os.path.dirname(__file__), "../../jupyter_gpufrac/tour/kernels.ptx")


def is_disabled() -> bool:
    """The node's marker goes before the gates are bound again, so the run keeps its own."""
    return os.path.exists(os.environ["GPUFRAC_SOCKET"] + DISABLED)


class _Block:
    """The memory on one GPU, and what was last written there."""

    def __init__(self) -> None:
        self.context, self.start = ctypes.c_void_p(), ctypes.c_uint64()
        self.data, self.place = b"", ctypes.c_uint64()


class Checked:
    def __init__(self, seed: int, size: int, may_be_refused: bool = False) -> None:
        self._may_be_refused, self.met_a_disabled_node = may_be_refused, False
        self._cuda, self._rng, self._size = ctypes.CDLL("libcuda.so.1"), random.Random(seed), size
        while self._cuda.cuInit(0) == 100:  # no broker answered, and a person would try again
            pass
        count = ctypes.c_int()
        self._call("cuDeviceGetCount", ctypes.byref(count))
        self._blocks = [self._allocate(device) for device in range(count.value)]
        for block in self._blocks:
            self._write(block)

    def _allocate(self, device: int) -> _Block:
        block = _Block()
        self._call("cuDevicePrimaryCtxRetain", ctypes.byref(block.context), device)
        self._call("cuCtxSetCurrent", block.context)
        self._call("cuMemAlloc_v2", ctypes.byref(block.start), ctypes.c_size_t(self._size))
        return block

    def _call(self, name: str, *arguments: object) -> None:
        while True:
            was_disabled = is_disabled()
            code = self._cuda[name](*arguments)
            was_disabled |= is_disabled()
            self.met_a_disabled_node |= was_disabled
            if code == INTERRUPTED:  # a person would run the cell again
                continue
            if code != OUT_OF_MEMORY or not was_disabled:
                break
            time.sleep(0.1)  # nothing is guaranteed on a disabled node
        if code == OUT_OF_MEMORY and self._may_be_refused:
            sys.exit(REFUSED)
        if code:
            raise RuntimeError(f"BROKEN: {name} gave {code} in process {os.getpid()}")

    def _write(self, block: _Block) -> None:
        block.data, scratch = self._rng.randbytes(WRITTEN), ctypes.c_uint64()
        offset = self._rng.randrange(8) * (self._size // 8 - WRITTEN)
        block.place = ctypes.c_uint64(block.start.value + offset)
        self._call("cuCtxSetCurrent", block.context)
        self._call("cuMemcpyHtoD_v2", block.place, block.data, ctypes.c_size_t(WRITTEN))
        self._call("cuMemAlloc_v2", ctypes.byref(scratch), ctypes.c_size_t(SCRATCH))
        self._call("cuMemFree_v2", scratch)

    def round(self) -> None:
        back = ctypes.create_string_buffer(WRITTEN)
        for block in self._blocks:
            self._call("cuCtxSetCurrent", block.context)
            self._call("cuMemcpyDtoH_v2", back, block.place, ctypes.c_size_t(WRITTEN))
            if back.raw != block.data:
                raise RuntimeError(f"BROKEN: wrong bytes in process {os.getpid()}")
            self._write(block)


class Careless(Checked):
    """Each habit is acted out once, between two rounds."""

    def never_synchronises(self) -> None:
        """It keeps the driver's queue full, which is about a second of work, for three seconds."""
        module, spin = ctypes.c_void_p(), ctypes.c_void_p()
        with open(KERNELS, "rb") as file:
            self._call("cuModuleLoadData", ctypes.byref(module), file.read())
        self._call("cuModuleGetFunction", ctypes.byref(spin), module, b"gpufrac_spin")
        nanoseconds = ctypes.c_uint64(10**6)
        parameters = (ctypes.c_void_p * 1)(ctypes.addressof(nanoseconds))
        for _ in range(3000):
            self._call("cuLaunchKernel", spin, 1, 1, 1, 32, 1, 1, 0, None, parameters, None)

    def _begin_capture(self) -> ctypes.c_void_p:
        stream = ctypes.c_void_p()
        self._call("cuStreamCreate", ctypes.byref(stream), 1)
        self._call("cuStreamBeginCapture_v2", stream, 2)
        return stream

    def never_ends_a_capture(self) -> None:
        stream = self._begin_capture()
        time.sleep(12)
        code = self._cuda.cuStreamEndCapture(stream, ctypes.byref(ctypes.c_void_p()))
        if code not in (0, CAPTURE_INVALIDATED):
            raise RuntimeError(f"BROKEN: a capture ended with {code}")

    def destroys_a_capturing_stream(self) -> None:
        self._call("cuStreamDestroy_v2", self._begin_capture())

    def forks(self) -> None:
        """The child outlives it, and keeps its memory for longer than any owner may wait."""
        if not os.fork():
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            time.sleep(25)
            os._exit(0)

    def forks_and_is_killed(self) -> None:
        self.forks()
        os.kill(os.getpid(), signal.SIGKILL)

    def fills_its_stderr(self) -> None:
        self._unread, full = os.pipe()
        os.set_blocking(full, False)
        with suppress(BlockingIOError):
            while os.write(full, bytes(4096)):
                pass
        os.set_blocking(full, True)
        os.dup2(full, 2)
        handle = ctypes.create_string_buffer(64)
        # The gate explains its refusal. If there is none, this can never be paused, so it leaves.
        if not self._cuda.cuIpcGetMemHandle(handle, self._blocks[-1].start):
            sys.exit(0)

    def floods_its_log(self) -> None:
        print("0123456789 " * 200_000, flush=True)

    def starts_workers(self) -> None:
        """They come and go while it is being moved, and each has GPU memory of its own."""
        arguments = [str(self._rng.getrandbits(32)), str(SCRATCH), "8", "0.2"]
        command = [sys.executable, "-I", "-S", __file__, *arguments]
        workers = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(4)]
        for worker in workers:
            output = worker.communicate()[0]
            if "BROKEN" in output:
                raise RuntimeError(output)
            if worker.returncode:
                sys.exit(worker.returncode)

    def calls_exec(self) -> None:
        time.sleep(2)  # by when it has often been paused
        os.execvp("sleep", ["sleep", "2"])

    def calls_past_the_gate(self) -> None:
        """As a call through the driver's private tables does. It has often been parked by then."""
        time.sleep(1)
        with open("/proc/self/maps") as maps:
            loaded = [line.split()[-1] for line in maps if "/libcuda.so" in line]
        gate = os.path.dirname(os.environ["GPUFRAC_GATE"])
        ctypes.CDLL(next(p for p in loaded if os.path.dirname(p) != gate)).cuCtxSynchronize()

    def ignores_sigterm(self) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)

    def uses_managed_memory(self) -> None:
        self._call(
            "cuMemAllocManaged", ctypes.byref(ctypes.c_uint64()), ctypes.c_size_t(SCRATCH), 1
        )


HABITS = [name for name in vars(Careless) if not name.startswith("_")]


def _report(kind: object, error: BaseException, trace: object) -> None:
    """Standard error may be blocked, and standard output is broken once the runner is killed."""
    with suppress(OSError):
        os.write(1, f"{error!r}\n".encode())


def main(seed: int, size: int, rounds: int, pause: float, habit: str = "") -> None:
    print("began", flush=True)
    sys.excepthook = _report
    checked, rng = Careless(seed, size, "MAY_BE_REFUSED" in os.environ), random.Random(seed)
    if "MUST_BE_REFUSED" in os.environ:
        sys.exit(REFUSED if checked.met_a_disabled_node else NOT_REFUSED)
    print("filled", flush=True)
    for number in range(rounds):
        time.sleep(rng.uniform(0, pause))
        checked.round()
        if habit and number == 1:
            getattr(checked, habit)()


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]), float(sys.argv[4]), *sys.argv[5:])

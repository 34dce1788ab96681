"""An array on the GPU, through NVIDIA's cuda-bindings. Nothing here knows about gpufrac."""

import ctypes
from pathlib import Path
from typing import Any

from cuda.bindings import driver as cuda

MULTIPLIER = 1664525  # as in gpufrac_step


def check(answer: tuple[Any, ...]) -> Any:
    """Raise if a call failed, and else give what it returned."""
    error, *values = answer
    if error != cuda.CUresult.CUDA_SUCCESS:
        raise RuntimeError(error.name)
    return values[0] if len(values) == 1 else tuple(values)


class Gpu:
    """The first GPU, with the tour's kernels loaded."""

    def __init__(self) -> None:
        check(cuda.cuInit(0))
        self.context = check(cuda.cuDevicePrimaryCtxRetain(check(cuda.cuDeviceGet(0))))
        check(cuda.cuCtxSetCurrent(self.context))
        ptx = Path(__file__).with_name("kernels.ptx").read_bytes()
        self._module = check(cuda.cuModuleLoadData(ptx + b"\0"))

    def memory(self) -> tuple[int, int]:
        """Free and total bytes. Under a share, the total is its limit."""
        free, total = check(cuda.cuMemGetInfo())
        return free, total

    def launch(self, name: str, *arguments: int, blocks: int = 1024, stream: Any = 0) -> None:
        kernel = check(cuda.cuModuleGetFunction(self._module, f"gpufrac_{name}".encode()))
        typed = (arguments, (ctypes.c_uint64,) * len(arguments))
        check(cuda.cuLaunchKernel(kernel, blocks, 1, 1, 256, 1, 1, 0, stream, typed, 0))

    def spin(self, seconds: float) -> None:
        self.launch("spin", int(seconds * 1e9), blocks=1)

    def wait(self) -> None:
        check(cuda.cuCtxSynchronize())


class Array:
    """An array of 32-bit words on the GPU, which are zero at first."""

    def __init__(self, gpu: Gpu, size: float) -> None:
        self.gpu, self.length = gpu, int(size) // 4
        self.address = int(check(cuda.cuMemAlloc(4 * self.length)))
        check(cuda.cuMemsetD32(self.address, 0, self.length))

    def step(self, key: int) -> None:
        """Stir every word."""
        self.gpu.launch("step", self.address, self.length, key)
        self.gpu.wait()

    def checksum(self) -> str:
        total = Array(self.gpu, 8)
        self.gpu.launch("checksum", self.address, self.length, total.address)
        text = f"{total[1]:08x}{total[0]:08x}"
        total.free()
        return text

    def __getitem__(self, index: int) -> int:
        word = ctypes.c_uint32()
        check(cuda.cuMemcpyDtoH(ctypes.addressof(word), self.address + 4 * index, 4))
        return word.value

    def free(self) -> None:
        check(cuda.cuMemFree(self.address))


def expected_word(index: int, keys: range) -> int:
    """What `Array.step` with these keys leaves at this index, worked out without the GPU."""
    word = 0
    for key in keys:
        word = (word * MULTIPLIER + key + index) % 2**32
    return word

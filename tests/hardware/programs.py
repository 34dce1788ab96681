"""The kinds of program that are measured. Each source defines `digest()`, a sum of its GPU data."""

import pytest

SOURCES = {
    "driver": """
        gpu = Gpu()
        data = Array(gpu, 64 * MiB)
        data.step(1)
        digest = data.checksum
    """,
    "torch": """
        import torch
        from training_loop import Training
        training = Training()
        for _ in range(3):
            training.step()
        digest = training.digest
    """,
    "jax": """
        import jax, numpy, zlib
        gpu = jax.devices("gpu")[0]
        data = jax.device_put(numpy.random.rand(512, 512).astype("float32"), gpu)
        jax.jit(lambda values: values + 1)(data).block_until_ready()
        def digest():
            # JAX keeps the host's copy of an array, so only a new array is read from the GPU.
            return zlib.crc32(numpy.asarray(jax.device_put(data, gpu, may_alias=False)).tobytes())
    """,
    "cupy": """
        import cupy, numpy, zlib
        data = cupy.asarray(numpy.random.rand(512, 512)) + 1
        def digest():
            return zlib.crc32(data.get().tobytes())
    """,
}
WITH_TORCH = [pytest.mark.frameworks, pytest.mark.needs("torch")]


def kinds(*names):
    """Parameters for a test. Each framework's is skipped where the framework is not installed."""
    return [
        pytest.param(name, marks=[pytest.mark.frameworks, pytest.mark.needs(name)])
        if name != "driver"
        else name
        for name in names
    ]


def start(machine, kind, claim=None):
    """A program of this kind that has used the GPU, under the claim or else without gpufrac."""
    if kind == "cupy" and "GPUFRAC_SIM" in machine.environment:
        pytest.skip("CuPy has NVIDIA's runtime built in, which needs a real driver")
    program = (
        claim.program() if claim else machine.program({"XLA_PYTHON_CLIENT_PREALLOCATE": "false"})
    )
    program(SOURCES[kind])
    return program


def free_memory(machine):
    return machine.observer("card_memory().free")

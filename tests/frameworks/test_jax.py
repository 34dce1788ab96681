"""JAX, which calls the driver directly and keeps one pool of memory."""

import pytest

from tests.support.machine import ProgramError

from .lending import lent

START = """
import jax, jax.numpy as jnp, numpy as np

(gpu,) = jax.devices("gpu")
BLOCK = 8 * 2**20
noise = np.random.randint(2**31, size=BLOCK // 4, dtype=np.int32)
blocks = []

def fill(size):
    while len(blocks) * BLOCK < size:
        blocks.append(jax.device_put(noise ^ len(blocks)).block_until_ready())

def intact():
    # A copy on the GPU first, since an array remembers the value that it once gave to the host.
    copies = (jax.device_put(block, gpu, may_alias=False) for block in blocks)
    return all(np.array_equal(copy, noise ^ index) for index, copy in enumerate(copies))
"""
TRAIN = """
@jax.jit
def step(weights, inputs):
    loss = lambda weights: jnp.tanh(jnp.tanh(inputs @ weights) @ weights).sum()
    return weights - 0.01 * jax.grad(loss)(weights)

weights = jax.device_put(np.random.rand(128, 128).astype("float32"))
inputs = jax.device_put(np.random.rand(32, 128).astype("float32"))

def train():
    global weights
    for _ in range(3):
        weights = step(weights, inputs).block_until_ready()
"""


def jax_program(claim):
    # Trying every kernel for a product takes a minute, and kernels that compute nothing all tie.
    program = claim.program(XLA_FLAGS="--xla_gpu_autotune_level=0")
    program(START)
    return program


@pytest.mark.any_driver
def test_training_goes_on_after_its_memory_was_lent(machine):
    broker = machine.broker()
    program = jax_program(broker.claim(0.5))
    program(TRAIN)
    program(f"train(); fill({0.2 * machine.total})")
    with lent(broker, program):
        assert program("train(); intact()")


@pytest.mark.any_driver
def test_memory_is_taken_only_as_it_is_needed(machine):
    """By itself, JAX takes three quarters of what it sees."""
    claim = machine.broker().claim(0.5)
    program = jax_program(claim)
    program("fill(BLOCK)")
    assert machine.on_card()[program.pid] < 0.25 * claim["limit"]


@pytest.mark.any_driver
def test_more_than_three_quarters_of_the_limit_can_be_used_but_not_more_than_all(machine):
    claim = machine.broker().claim(f"{min(machine.total // 2**21, 8192)}MiB")
    program = jax_program(claim)
    with pytest.raises(ProgramError, match="RESOURCE_EXHAUSTED"):
        program(f"fill({machine.total})")
    assert program("len(blocks) * BLOCK") > 0.8 * claim["limit"]
    assert machine.on_card()[program.pid] <= claim["limit"]
    assert program("del blocks[-4:]; intact()")


def test_the_check_of_the_arrays_notices_a_restore_that_changes_them(machine):
    claim = machine.broker().claim(0.5)
    program = jax_program(claim)
    assert program("fill(2 * BLOCK); intact()")
    machine.fault("restored-bytes", "")
    claim.park()
    assert not program("intact()")

"""How much GPU memory a process takes beyond what it allocates."""

import pytest

from .programs import free_memory, kinds, start

pytestmark = [pytest.mark.any_driver, pytest.mark.thorough]

ALLOCATED = {
    "torch": "torch.cuda.memory_reserved()",
    "jax": "gpu.memory_stats()['pool_bytes']",
    "cupy": "cupy.get_default_memory_pool().total_bytes()",
}


def test_a_context_takes_memory_that_nvml_puts_down_to_its_process(machine, measure):
    figures, program = measure("context_size", "driver"), machine.program()
    before = free_memory(machine)
    program("check(cuda.cuInit(0))")
    figures["bytes_after_cuinit"] = before - free_memory(machine)
    program("check(cuda.cuCtxSetCurrent(check(cuda.cuDevicePrimaryCtxRetain(0))))")
    figures["bytes_with_a_context"] = before - free_memory(machine)
    program("gpu = Gpu(); gpu.spin(0); gpu.wait()")
    figures["bytes_after_a_launch"] = before - free_memory(machine)
    figures["bytes_that_nvml_lists"] = machine.on_card().get(program.pid)
    assert figures["bytes_with_a_context"] > figures["bytes_after_cuinit"]
    assert figures["bytes_that_nvml_lists"], f"NVML lists other pids: {machine.on_card()}"


@pytest.mark.parametrize("kind", kinds("torch", "jax", "cupy"))
def test_a_claim_is_charged_for_more_than_a_framework_allocates(machine, measure, kind):
    claim = machine.broker().claim(0.5)
    before = free_memory(machine)
    program = start(machine, kind, claim)
    figures = measure("context_size", kind)
    figures["bytes_on_the_gpu"] = before - free_memory(machine)
    figures["bytes_allocated"] = program(ALLOCATED[kind])
    figures["bytes_beyond_allocations"] = figures["bytes_on_the_gpu"] - figures["bytes_allocated"]
    figures["bytes_charged"] = claim.park()["size"]
    assert figures["bytes_charged"] > figures["bytes_allocated"]

"""Above a guarantee, the gate gives mapped host memory to a program that asks for managed memory."""

import pytest

from jupyter_gpufrac.common.units import GiB

pytestmark = [pytest.mark.any_driver, pytest.mark.thorough]

# Whether words all over the block are as a number of steps leave them, read by the CPU.
RIGHT_ON_CPU = """
    words = (ctypes.c_uint32 * managed.length).from_address(managed.address)
    all(words[i] == expected_word(i, range({})) for i in range(0, managed.length, 4099))
"""
TIME_A_STEP = "began = time.monotonic(); {}.step(2); round(time.monotonic() - began, 6)"


def test_a_kernel_reads_and_writes_it_and_it_survives_a_park(machine, measure):
    broker = machine.broker()
    guarantee = min(2 * GiB, broker.usable // 4)
    claim = broker.claim(guarantee / broker.usable, 0.8)
    program = claim.program()
    checksum = program.fill(guarantee)  # with the context, that is above the guarantee
    figures = measure("managed_memory_above_a_guarantee", "64 MiB")
    program("""
        resident, managed = Array(gpu, 64 * MiB), Array(gpu, 8)
        managed.address = int(check(cuda.cuMemAllocManaged(64 * MiB, 1)))
        managed.length = resident.length
        ctypes.memset(managed.address, 0, 64 * MiB)
        managed.step(0)
    """)
    figures["kernel_wrote_it"] = program(RIGHT_ON_CPU.format(1))
    assert figures["kernel_wrote_it"]

    figures["parked"] = False
    figures["parked"] = claim.park()["state"] == "parked"
    figures["cpu_read_it_while_parked"] = program(RIGHT_ON_CPU.format(1))
    program("managed.step(1)")
    figures["kernel_read_it_after_the_park"] = program(RIGHT_ON_CPU.format(2))
    figures["gpu_data_survived"] = program("data.checksum()") == checksum
    assert all(figures.values()), figures

    figures["kernel_seconds"] = program(TIME_A_STEP.format("managed"))
    figures["kernel_seconds_in_gpu_memory"] = program(TIME_A_STEP.format("resident"))

"""A restore's room is kept for it, and its neighbours are stopped only if they could take that."""

import pytest

from tests.support.waiting import until

pytestmark = pytest.mark.gpus("1x2GiB")
TAKE_ALL = """
    gpu = Gpu()
    for size in (1450, 1000):
        if not code_of(cuda.cuMemAlloc(size * MiB)):
            break
"""


@pytest.fixture
def broker(machine):
    return machine.broker(idle_after=600)


@pytest.fixture
def parked(broker):
    claim = broker.claim(0.5)
    kernel = claim.program()
    checksum = kernel.fill("MiB")
    kernel("check(cuda.cuMemAlloc(800 * MiB))")
    claim.park()
    return claim, kernel, checksum


def is_blocked(program):
    return not program.answered(patience=1)


@pytest.mark.parametrize("share", ["its own claim", "an ended claim"])
def test_a_process_that_starts_while_gpufrac_is_being_disabled_takes_no_parked_kernels_room(
    machine, broker, parked, threads, share
):
    _, kernel, checksum = parked
    other = broker.claim(0.25, key="other")
    newcomer = other.program()
    newcomer("0")
    if share == "an ended claim":
        broker.client.release_claim("other")
    fault = machine.fault("in-Restore", "hang")
    disabled = threads.submit(broker.client.disable)
    fault.struck()
    newcomer.begin(TAKE_ALL)
    assert is_blocked(newcomer)
    fault.lift()
    newcomer.result()
    assert (disabled.result()["left"], kernel("data.checksum()")) == ([], checksum)


def test_an_allocation_that_waits_as_gpufrac_is_disabled_takes_no_parked_kernels_room(
    machine, broker, parked, threads
):
    _, kernel, checksum = parked
    idle = broker.claim(0.3, idle_after=0.01)
    idle.program()("Gpu(); check(cuda.cuMemAlloc(500 * MiB))")
    neighbour = broker.claim(0.1, 0.6).program()
    neighbour("gpu = Gpu()")
    fault = machine.fault("in-Restore", "hang")
    kernel.begin("data.checksum()")
    fault.struck()
    neighbour.begin("code_of(cuda.cuMemAlloc(900 * MiB))")
    idle.becomes("parking")  # which is queued behind the restore
    disabled = threads.submit(broker.client.disable)
    until(lambda: "DISABLED" in broker.log)
    neighbour.answered(patience=1)
    fault.lift()
    assert kernel.result() == checksum
    disabled.result()
    assert broker.client.status()["gpus"][0]["problem"] is None


def test_a_process_that_takes_managed_memory_as_gpufrac_is_disabled_is_not_parked(
    machine, broker, threads
):
    first, second = broker.claim(0.3), broker.claim(0.3)
    first.program().fill("20 * MiB")
    checksum = (kernel := second.program()).fill("20 * MiB")
    fault = machine.fault("in-Checkpoint", "hang")
    broker.client.move("park", first.id, wait=False)
    fault.struck()
    broker.client.move("park", second.id, wait=False)
    second.becomes("parking")  # which is queued behind the first
    kernel.begin("code_of(cuda.cuMemAllocManaged(MiB, 1))")
    disabled = threads.submit(broker.client.disable)
    assert kernel.result() == 0
    fault.lift()
    disabled.result()
    assert kernel("data.checksum()") == checksum
    assert broker.client.status()["gpus"][0]["problem"] is None


def test_an_outsider_that_destroys_a_process_is_named(machine, broker, parked):
    claim, kernel, _ = parked
    outsider, fault = machine.program(), machine.fault("in-Restore", "hang")
    kernel.begin("code_of(cuda.cuCtxSynchronize())")
    fault.struck()
    outsider(TAKE_ALL)
    fault.lift()
    assert kernel.result() != 0
    named = f"process {outsider.pid} (python"
    until(lambda: named in kernel.stderr)
    assert named in claim.notes()
    assert named in machine.gpufrac("status").stdout.replace("\n", " ")
    assert named in broker.client.status()["gpus"][0]["problem"]


def test_a_neighbour_goes_on_during_a_restore_until_memory_is_tight(machine, broker, parked):
    _, kernel, checksum = parked
    neighbour = broker.claim(0.25, 0.6).program()
    neighbour("gpu = Gpu()")
    fault = machine.fault("in-Restore", "hang")
    kernel.begin("data.checksum()")
    fault.struck()
    neighbour("check(cuda.cuMemAlloc(100 * MiB)); gpu.spin(0.001); gpu.wait()")
    neighbour.begin("check(cuda.cuMemAlloc(900 * MiB)); gpu.spin(0.001)")
    assert is_blocked(neighbour)
    fault.lift()
    neighbour.result()
    assert kernel.result() == checksum


def test_memory_outside_gpufrac_is_not_given_away_during_a_restore(machine, broker, parked):
    _, kernel, checksum = parked
    machine.program()("Gpu(); check(cuda.cuMemAlloc(600 * MiB))")
    neighbour = broker.claim(0.1, 0.6).program()
    neighbour("gpu = Gpu()")
    fault = machine.fault("in-Restore", "hang")
    kernel.begin("data.checksum()")
    fault.struck()
    assert neighbour("code_of(cuda.cuMemAlloc(900 * MiB))") == 2
    fault.lift()
    assert kernel.result() == checksum


@pytest.mark.gpus("8x256MiB")
@pytest.mark.thorough
def test_short_programs_in_a_loop_stop_no_planning_though_nvml_is_slow(machine, broker):
    churn = broker.claim(0.25)
    machine.fault("nvmlDeviceGetMemoryInfo_v2", "delay 20")
    program = "import ctypes; ctypes.CDLL('libcuda.so.1').cuInit(0)"
    for _ in range(2):
        loop = 'while python -I -S -c "$0"; do :; done'
        machine.start("sh", "-c", loop, program, added=churn.environment)
    claim = broker.claim(0.5)
    kernel = claim.program()
    checksum = kernel.fill("MiB")
    assert (claim.park()["state"], kernel("data.checksum()")) == ("parked", checksum)
    assert broker.submit(0.5, "true").wait() == 0

"""Memory that CUDA reports as free can be allocated."""

import pytest

from tests.support.waiting import until

pytestmark = pytest.mark.gpus("1x2GiB")

MiB = 2**20
TAKE_ALL = "free = gpu.memory()[0]; check(cuda.cuMemAlloc(free)); free"


@pytest.fixture
def broker(machine):
    return machine.broker(idle_after=600)


@pytest.fixture
def burster(broker):
    program = broker.claim(0.25, 0.8).program()
    program("gpu = Gpu()")
    return program


@pytest.mark.thorough
def test_beside_a_busy_owner_it_is_what_that_owner_leaves(broker, burster):
    broker.claim(0.5).program().fill("900 * MiB")
    assert 950 * MiB < burster(TAKE_ALL) < 1110 * MiB
    assert burster("code_of(cuda.cuMemAlloc(8 * MiB))") == 2


def test_it_includes_what_an_idle_owner_and_a_job_would_give_up(broker, burster):
    idle = broker.claim(0.5, idle_after=0.1)
    idle.program().fill("700 * MiB")
    broker.train(0.3).working()
    idle.becomes("idle")
    assert burster(TAKE_ALL) > 1550 * MiB


def test_it_leaves_out_what_a_process_outside_gpufrac_holds(machine, broker):
    program = broker.claim(0.5, key="the test's", start_timeout=600).program()
    program("gpu = Gpu()")
    machine.program().fill("1400 * MiB")
    until(lambda: program("gpu.memory()[0]") < 620 * MiB)
    assert program(TAKE_ALL) > 500 * MiB


def test_a_process_that_cannot_be_parked_is_told_only_of_its_guarantee(burster):
    burster("check(cuda.cuMemAllocManaged(2 * MiB, 1))")
    assert 450 * MiB < burster(TAKE_ALL) < 502 * MiB


def test_a_job_is_told_of_its_own_share(broker):
    source = "from tour_gpu import Gpu; print(Gpu().memory()[0])"
    job = broker.submit(0.5, "python", "-c", source)
    assert job.wait() == 0
    assert 950 * MiB < int(job.output) <= 1004 * MiB

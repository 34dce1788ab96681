"""Managed memory that does not fit in a guarantee is replaced by mapped host memory."""

import pytest

pytestmark = pytest.mark.any_driver

MiB = 2**20


@pytest.fixture(scope="module")
def broker(module_machine):
    return module_machine.broker()


@pytest.fixture
def claim(broker):
    return broker.claim(0.25, 0.8, key="the test's")


@pytest.fixture
def program(broker, claim):
    """It is above its guarantee, and has 64 MiB of managed memory at `address`."""
    started = claim.program()
    started.fill(0.4 * broker.usable)
    started("address = int(check(cuda.cuMemAllocManaged(64 * MiB, 1)))")
    yield started
    started.kill()


def test_kernels_and_the_cpu_share_it_across_a_park(claim, program):
    program("""
        paged = Array(gpu, 8)
        paged.address, paged.length = address, 2**20
        ctypes.memset(address, 0, 4 * MiB)
        paged.step(0), paged.step(1)
    """)
    assert claim.park()["state"] == "parked"
    on_cpu = "ctypes.c_uint32.from_address(address + 4 * 7).value"
    assert program("paged[7]") == program("expected_word(7, range(2))") == program(on_cpu)


def test_prefetching_and_advice_succeed(program):
    assert program("""
        driver, size = ctypes.CDLL("libcuda.so.1"), ctypes.c_size_t(MiB)
        inside = ctypes.c_uint64(address + MiB)
        [
            driver.cuMemPrefetchAsync(inside, size, 0, None),
            driver.cuMemAdvise(inside, size, 1, 0),
            driver.cuStreamAttachMemAsync(None, ctypes.c_uint64(address), ctypes.c_size_t(0), 1),
        ]
    """) == [0, 0, 0]


def test_the_user_is_told_once(program):
    program("check(cuda.cuMemAllocManaged(MiB, 1))")
    assert program.stderr.count("gpufrac:") == program.stderr.count("gets host RAM") == 1


def test_it_is_limited_and_freeing_it_makes_room(claim, program):
    nearly_all = f"code_of(cuda.cuMemAllocManaged({claim['limit']} - 8 * MiB, 1))"
    assert program(nearly_all) == 2
    assert "as much managed memory in host RAM as its GPU memory limit" in program.stderr
    assert program("code_of(cuda.cuMemFree(address)), code_of(cuda.cuMemFree(address))") == [0, 1]
    assert program(nearly_all) == 0


def test_a_borrowing_job_gets_it_too(broker):
    source = "from tour_gpu import *; Gpu(); check(cuda.cuMemAllocManaged(2**20, 1))"
    assert broker.submit(0.3, "python", "-c", source).wait() == 0

"""What the gate and the broker rely on of device memory, and of NVML's view of it."""

import os
import signal

import pytest

from tests.support.waiting import becomes, until

pytestmark = pytest.mark.any_driver

MiB = 2**20


@pytest.fixture
def program(machine):
    started = machine.program()
    started("gpu = Gpu()")
    return started


def test_a_process_is_listed_only_while_it_has_a_context(machine):
    program = machine.program()
    program("check(cuda.cuInit(0))")
    assert program.pid not in machine.on_card()
    program("check(cuda.cuDevicePrimaryCtxRetain(0))")
    assert machine.on_card()[program.pid] > 0
    program("check(cuda.cuDevicePrimaryCtxRelease(0))")
    assert program.pid not in machine.on_card()
    assert program("check(cuda.cuDevicePrimaryCtxGetState(0))[1]") == 0


def test_total_is_reserved_plus_used_plus_free(machine, program):
    total, *parts = machine.observer("m = card_memory(); m.total, m.reserved, m.used, m.free")
    assert parts[0] > 0
    assert abs(total - sum(parts)) <= MiB


def test_large_allocations_take_whole_pages_and_small_ones_share_them(machine, program):
    before = machine.on_card()[program.pid]
    program("large = check(cuda.cuMemAlloc(32 * MiB + 1))")
    assert machine.on_card()[program.pid] == before + 34 * MiB
    program(
        "check(cuda.cuMemFree(large)); small = [check(cuda.cuMemAlloc(1000)) for _ in range(1000)]"
    )
    assert machine.on_card()[program.pid] <= before + 2 * MiB
    assert program("all(int(address) % 256 == 0 for address in small)")


def test_running_out_is_an_ordinary_error(program):
    assert program("code_of(cuda.cuMemAlloc(gpu.memory()[1] + 1))") == 2
    assert program("code_of(cuda.cuMemAlloc(0))") == 1
    assert program("code_of(cuda.cuMemAlloc(MiB))") == 0


def test_destroying_a_context_frees_its_allocations(machine, program):
    before = machine.on_card()[program.pid]
    program("extra = check(cuda.cuCtxCreate(None, 0, 0)); check(cuda.cuMemAlloc(32 * MiB))")
    assert machine.on_card()[program.pid] > before + 32 * MiB
    program("check(cuda.cuCtxDestroy(extra))")
    assert machine.on_card()[program.pid] <= before + 2 * MiB


def test_killing_a_process_frees_its_memory_even_before_it_is_reaped(machine):
    empty, program = machine.observer("card_memory().used"), machine.program()
    program.fill("64 * MiB")
    assert machine.observer("card_memory().used") > empty + 64 * MiB
    program.process.kill()
    until(lambda: machine.observer("card_memory().used") < empty + 16 * MiB)


def test_a_forked_child_cannot_use_cuda_but_keeps_its_dead_parents_memory(machine):
    empty, program = machine.observer("card_memory().used"), machine.program()
    program.fill("64 * MiB")
    child, refused = program("""
        read, write = os.pipe()
        if not (child := os.fork()):
            os.write(write, bytes([code_of(cuda.cuMemAlloc(MiB))]))
            time.sleep(600)
        child, os.read(read, 1)[0]
    """)
    assert refused == 3
    assert child not in machine.on_card()
    program.kill()
    assert machine.observer("card_memory().used") > empty + 64 * MiB
    os.kill(child, signal.SIGKILL)
    until(lambda: machine.observer("card_memory().used") < empty + 16 * MiB)


def test_utilisation_names_a_process_that_computes_and_has_no_samples_otherwise(machine, program):
    machine.observer("""
        def computing(since):
            try:
                return [s.pid for s in pynvml.nvmlDeviceGetProcessUtilization(card(), since) if s.smUtil]
            except pynvml.NVMLError_NotFound:
                return []
    """)
    assert machine.observer("computing(int((time.time() + 60) * 1e6))") == []
    program("gpu.spin(30)")
    until(lambda: program.pid in machine.observer("computing(0)"))
    becomes(lambda: machine.observer("pynvml.nvmlDeviceGetUtilizationRates(card()).gpu > 50"), True)

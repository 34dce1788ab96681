"""A limit holds across a claim's processes, and all that is freed comes back."""

import os
import signal

import pytest

from tests.support.waiting import becomes, until

MiB = 2**20
PAGE = 2 * MiB
OUT_OF_MEMORY, NOT_PERMITTED = 2, 800


@pytest.fixture
def broker(machine):
    return machine.broker()


def started(claim):
    program = claim.program()
    program("gpu = Gpu()")
    return program


@pytest.mark.any_driver
def test_the_limit_is_the_total_and_neighbours_do_not_change_what_is_free(machine, broker):
    claim = broker.claim(0.25)
    program = started(claim)
    free, total = program("gpu.memory()")
    assert total == claim["limit"] == program("check(cuda.cuDeviceTotalMem(0))")
    broker.claim(0.5).program().fill(broker.usable // 4)
    left = total - machine.on_card()[program.pid]
    becomes(lambda: program("gpu.memory()[0]"), left - left % PAGE)
    assert program("check(cuda.cuMemAlloc(32 * MiB)); gpu.memory()[0]") <= free - 32 * MiB


@pytest.mark.any_driver
def test_all_that_is_reported_free_can_be_had_and_no_more(machine, broker):
    claim = broker.claim(0.25)
    program = started(claim)
    free = program("gpu.memory()[0]")
    assert program(f"code_of(cuda.cuMemAlloc({free + 2 * MiB}))") == OUT_OF_MEMORY
    assert program("code_of(cuda.cuMemAlloc(2**64 - 1))") == OUT_OF_MEMORY
    for _ in range(2):
        program(f"block = check(cuda.cuMemAlloc({free}))")
        assert machine.on_card()[program.pid] <= claim["limit"]
        assert program("code_of(cuda.cuMemAlloc(2 * MiB))") == OUT_OF_MEMORY
        program("check(cuda.cuMemFree(block))")
    assert program.stderr == ""


def test_processes_share_the_limit_and_parked_bytes_count(broker):
    claim = broker.claim("100MiB")
    first, second = started(claim), started(claim)
    first("block = check(cuda.cuMemAlloc(60 * MiB))")
    assert second("gpu.memory()[0]") == (100 * MiB - claim["used"]) // PAGE * PAGE < 30 * MiB
    assert second("code_of(cuda.cuMemAlloc(60 * MiB))") == OUT_OF_MEMORY
    first("check(cuda.cuMemFree(block))")
    assert second("code_of(cuda.cuMemAlloc(60 * MiB))") == 0
    claim.park()
    assert first("code_of(cuda.cuMemAlloc(60 * MiB))") == OUT_OF_MEMORY
    second.kill()
    assert first("code_of(cuda.cuMemAlloc(60 * MiB))") == 0


def test_a_parked_sibling_that_dies_in_the_middle_of_a_round_is_not_counted(machine):
    broker = machine.broker()
    claim = broker.claim("100MiB")
    first, second = started(claim), started(claim)
    second("block = check(cuda.cuMemAlloc(60 * MiB))")
    claim.park(), first("gpu.wait()")
    reading = machine.fault("nvmlDeviceGetComputeRunningProcesses_v3", "hang").struck()
    second.kill()
    first.begin("code_of(cuda.cuMemAlloc(60 * MiB))")
    until(lambda: any(process["wait"] for process in claim["processes"]))
    reading.lift()
    assert first.result() == 0


def test_contexts_are_charged_and_take_their_allocations_with_them(broker):
    program = started(broker.claim("30MiB"))
    free = program("gpu.memory()[0]")
    assert program("""
        made = []
        while not (answer := cuda.cuCtxCreate(None, 0, 0))[0]:
            made.append(answer[1])
            cuda.cuMemAlloc(2 * MiB)
        len(made), code_of(answer)
    """) == [3, OUT_OF_MEMORY]
    assert program("[check(cuda.cuCtxDestroy(c)) for c in reversed(made)]; gpu.memory()[0]") == free
    program("cuda.cuMemAlloc(20 * MiB); check(cuda.cuDevicePrimaryCtxReset(0)); gpu = Gpu()")
    becomes(lambda: program("gpu.memory()[0]"), free)


def test_threads_that_race_for_the_limit_get_exactly_it(broker):
    program = started(broker.claim("100MiB"))
    free = program("gpu.memory()[0]")
    assert program("""
        def take():
            cuda.cuCtxSetCurrent(gpu.context)
            while not (answer := cuda.cuMemAlloc(2 * MiB))[0]:
                blocks.append(answer[1])
        blocks, threads = [], [threading.Thread(target=take) for _ in range(8)]
        [t.start() for t in threads], [t.join() for t in threads]
        len(blocks)
    """) == free // (2 * MiB)
    assert program("[check(cuda.cuMemFree(b)) for b in blocks]; gpu.memory()[0]") == free


def test_what_the_driver_takes_behind_the_gate_is_charged_too(machine, broker):
    claim = broker.claim("100MiB")
    program = started(claim)
    # Each size has a page of its own in the driver, and is a few KiB to the gate.
    program("[check(cuda.cuMemAlloc(512 << shift)) for shift in range(8)]")
    becomes(lambda: claim["used"], machine.on_card()[program.pid])
    assert program("code_of(cuda.cuMemAlloc(90 * MiB))") == OUT_OF_MEMORY


def test_a_forked_child_holds_no_grant_and_disturbs_nothing(broker):
    claim = broker.claim(0.5)
    program = claim.program()
    checksum = program.fill("64 * MiB")
    assert (
        program("""
        if not (child := os.fork()):
            os._exit(code_of(cuda.cuMemAlloc(MiB)))
        os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    """)
        == 3
    )
    program("os.fork() or time.sleep(600)")
    assert [process["pid"] for process in claim["processes"]] == [program.pid]
    claim.park()
    assert program("data.checksum()") == checksum


def test_a_borrower_cannot_make_itself_impossible_to_park(machine, broker):
    source = """if True:
        from tour_gpu import *
        MiB, gpu = 2**20, Gpu()
        block = check(cuda.cuMemAlloc(MiB))
        print(int(cuda.cuIpcGetMemHandle(block)[0]))
    """
    ran = machine.gpufrac("run", "--gpu", "0.5", "python", "-c", source)
    assert int(ran.stdout) == NOT_PERMITTED
    assert "cannot be parked" in ran.stderr
    assert "--guaranteed" in ran.stderr


@pytest.mark.any_driver
def test_every_guarantee_on_a_full_card_can_be_filled(broker):
    """Fractions of the total, with the driver's reserve in it, would fail the last to come."""
    for program in [started(broker.claim(0.25)) for _ in range(4)]:
        assert program("code_of(cuda.cuMemAlloc(gpu.memory()[0] // (2 * MiB) * 2 * MiB))") == 0


def test_a_dead_process_gives_its_room_back_once_its_forked_child_has_gone(broker):
    first, second = started(broker.claim(0.1, 0.9)), started(broker.claim(0.9))
    child = first("check(cuda.cuMemAlloc(300 * MiB)); os.fork() or time.sleep(600)")
    first.kill()
    second.begin("code_of(cuda.cuMemAlloc(300 * MiB))")
    assert broker.client.status()["gpus"][0]["memory_used"] > 300 * MiB
    assert not second.answered()
    os.kill(child, signal.SIGKILL)
    assert second.result() == 0


def test_a_process_killed_in_mid_allocation_blocks_no_other(broker):
    """HAMi-core's processes shared a lock, which a dead one could keep."""
    claim = broker.claim(0.5)
    survivor = started(claim)
    for _ in range(3):
        victim = started(claim)
        victim.begin("while True: cuda.cuMemFree(cuda.cuMemAlloc(64 * MiB)[1])")
        until(lambda: claim["used"] > 64 * MiB)
        victim.kill()
        assert survivor("check(cuda.cuMemFree(check(cuda.cuMemAlloc(200 * MiB))))") == []

"""What wakes a parked process, what keeps one from being parked, and what does neither."""

import os
import signal

import pytest

from jupyter_gpufrac.errors import Unavailable
from tests.support.waiting import until


@pytest.fixture
def broker(machine):
    return machine.broker()


@pytest.fixture
def claim(broker):
    return broker.claim(0.5)


@pytest.fixture
def program(machine, claim):
    started = claim.program()
    started.checksum = started.fill(0.35 * machine.total)
    return started


@pytest.mark.any_driver
def test_a_call_wakes_a_parked_process_even_if_it_holds_the_gil(machine, claim, program):
    for call in ("gpu.wait()", "ctypes.PyDLL('libcuda.so.1').cuCtxSynchronize()"):
        assert claim.park()["state"] == "parked"
        assert program.pid not in machine.on_card()
        program(call)
        assert program.pid in machine.on_card()
    assert program("data.checksum()") == program.checksum


def test_a_thread_that_only_polls_memory_is_idle_and_wakes_nothing(machine, broker, claim, program):
    # The page that the driver took for the checksum's scratch is charged until the next reading.
    until(lambda: claim["used"] == machine.on_card()[program.pid])
    program("""
        def poll():
            while True:
                cuda.cuCtxSetCurrent(gpu.context)
                seen.append(gpu.memory())
                time.sleep(0.01)
        seen = []
        threading.Thread(target=poll).start()
    """)
    job = broker.train()
    job.working()
    polls = program("len(seen)")
    until(lambda: program("len(seen)") > polls + 20)
    assert (claim["state"], job.state, program("len(set(seen))")) == ("parked", "running", 1)


def test_one_long_kernel_is_work_though_no_call_passes(machine):
    broker = machine.broker(idle_after=2)
    busy, idle = broker.claim(0.4), broker.claim(0.4)
    busy.program()("gpu = Gpu(); data = Array(gpu, 150 * MiB); gpu.spin(60)")
    idle.program().fill("150 * MiB")
    idle.becomes("idle")
    assert busy["state"] == "active"


def test_calls_that_race_parks_never_hang_or_lose_a_byte(claim, program):
    program("""
        def work():
            cuda.cuCtxSetCurrent(gpu.context)
            mine, steps = Array(gpu, 4000), 0
            while not stop:
                mine.step(steps)
                steps += 1
            right.append(mine[7] == expected_word(7, range(steps)))
        stop, right, threads = False, [], [threading.Thread(target=work) for _ in range(3)]
        [thread.start() for thread in threads]
    """)
    for _ in range(5):
        claim.park()
    assert program("stop = True; [thread.join() for thread in threads]; right") == [True] * 3


def test_no_park_begins_during_a_capture(claim, program, threads):
    program("""
        stream = check(cuda.cuStreamCreate(1))
        check(cuda.cuStreamBeginCapture(stream, cuda.CUstreamCaptureMode(0)))
    """)
    parking = threads.submit(claim.park)
    claim.becomes("parking")
    program(
        "gpu.launch('spin', 1000, stream=stream); graph = check(cuda.cuStreamEndCapture(stream))"
    )
    assert parking.result()["state"] == "parked"


@pytest.mark.any_driver
def test_managed_memory_keeps_a_process_on_the_card_and_says_so(broker, claim, program):
    program("check(cuda.cuMemAllocManaged(MiB, 1))")
    with pytest.raises(Unavailable, match="has used managed memory"):
        claim.park()
    job = broker.train()
    claim.becomes("idle")
    broker.let_it_plan()
    assert (claim["parked"], job.state) == (0, "queued")
    assert program("data.checksum()") == program.checksum


def test_a_stopped_process_is_not_parked_and_holds_nobody_up(broker, claim, program):
    os.kill(program.pid, signal.SIGSTOP)
    job = broker.train()
    claim.becomes("idle")
    broker.let_it_plan()
    assert (claim["parked"], job.state) == (0, "queued")
    os.kill(program.pid, signal.SIGCONT)
    job.working()
    assert program("data.checksum()") == program.checksum

"""Shares that stretch and shrink, with real gates. The card has 502 MiB usable."""

import subprocess
import sys

import pytest

from tests.support.machine import GPUFRAC
from tests.support.waiting import becomes, until

MiB = 2**20
OUT_OF_MEMORY = 2


def allocates(program, mib):
    return program(f"answer = cuda.cuMemAlloc({mib} * MiB); code_of(answer)") == 0


def started(claim):
    program = claim.program()
    program("gpu = Gpu()")
    return program


def test_a_notebook_bursts_over_the_idle_and_jobs_and_is_parked_for_a_guarantee(machine):
    broker = machine.broker(idle_after=600)
    claim, idle, owner = (
        broker.claim(0.25, 0.8),
        broker.claim(0.25, idle_after=0),
        broker.claim(0.5),
    )
    idle.program().fill("115 * MiB")
    job = broker.train(0.3)
    job.working()
    burster = claim.program()
    checksum = burster.fill("390 * MiB")
    assert (idle["state"], job.state, allocates(burster, 10)) == ("parked", "paused", False)

    neighbour = started(owner)
    assert allocates(neighbour, 240)
    assert claim["state"] == "parked"
    burster.begin("data.checksum()")
    until(lambda: "above your guarantee of 125 MiB" in claim.notes())
    until(lambda: "this process waits for the GPU: it is paused because" in burster.stderr)
    assert "it will run for 6 s" in machine.gpufrac("status").stdout
    neighbour("check(cuda.cuMemFree(answer[1]))")
    assert burster.result() == checksum
    assert burster.stderr.count("\n") == 1
    burster.kill()
    assert job.finishes_right()


@pytest.mark.thorough
def test_a_parked_burster_gets_a_turn_in_which_it_can_shrink(machine):
    broker = machine.broker(idle_after=600, max_wait=2)
    claim, owner = broker.claim(0.25, 0.8), broker.claim(0.5)
    burster, neighbour = claim.program(), owner.program()
    burster.fill("350 * MiB")
    checksum = neighbour.fill("200 * MiB")
    burster("data.free()")
    assert neighbour("data.checksum()") == checksum
    assert set(machine.on_card()) == {burster.pid, neighbour.pid}


def test_a_burst_over_a_busy_neighbour_is_an_ordinary_error_and_moves_nobody(machine):
    broker = machine.broker(idle_after=600, max_wait=600)
    burster, neighbour = started(broker.claim(0.25, 0.8)), started(broker.claim(0.5))
    assert allocates(neighbour, 200)
    assert (allocates(burster, 350), allocates(burster, 250)) == (False, True)
    assert (burster.stderr, "Parked" in broker.log) == ("", False)


def test_shrinking_below_what_is_used_loses_nothing_and_allows_no_more(machine):
    broker = machine.broker(idle_after=600)
    claim = broker.claim(0.8)
    program = claim.program()
    checksum = program.fill("200 * MiB")
    assert allocates(program, 100)
    ran = machine.gpufrac("resize", "--gpu", "100MiB")
    assert "guarantee   100 MiB (20%)\nlimit       100 MiB (20%)" in ran.stdout, ran.stderr
    assert (
        program("check(cuda.cuMemFree(answer[1])); code_of(cuda.cuMemAlloc(MiB))") == OUT_OF_MEMORY
    )
    assert program("gpu.memory()") == [0, 100 * MiB]

    neighbour = started(broker.claim(0.8, key="neighbour"))
    assert allocates(neighbour, 380)
    assert claim["state"] == "parked"
    assert "left to guarantee" in machine.gpufrac("resize", claim.id, "--gpu", "0.8").stderr
    neighbour.kill()
    broker.client.release_claim("neighbour")
    until(lambda: len(broker.claims()) == 1)
    assert claim.resize(size="100MiB")  # answered once all before it is in the ledger
    broker.kill()
    broker.start()
    assert claim["max_guarantee"] == broker.usable * 4 // 5
    claim.resize(size=0.8)
    assert program("data.checksum()") == checksum


def test_a_job_can_be_resized_within_what_it_was_submitted_with(machine):
    broker = machine.broker()
    first, second = broker.submit(0.8, "sleep", "600"), broker.submit(0.5, "sleep", "600")
    first.becomes("running")
    assert second.state == "queued"
    assert machine.gpufrac("resize", first.id, "--gpu", "0.4").returncode == 0
    second.becomes("running")
    machine.gpufrac("resize", first.id, "--gpu", "0.8")
    first.becomes("paused")
    broker.client.cancel(second.id)
    first.becomes("running")


PINNED_JOB = """
import os, signal, sys, time
from tour_gpu import *
signal.signal(signal.SIGTERM, lambda *_: sys.exit(print("saved", flush=True)))
Gpu()
check(cuda.cuMemAllocManaged(350 * 2**20, 1))
print("started", flush=True)
while not os.path.exists("finish"):
    time.sleep(0.02)
"""


def takes_its_guarantee(claim):
    program = started(claim)
    assert allocates(program, 200)
    program.kill()


@pytest.mark.parametrize(("stops", "state"), [(1, "done"), (4, "failed")])
def test_a_restartable_job_is_stopped_for_a_guarantee_a_bounded_number_of_times(
    machine, stops, state
):
    broker = machine.broker()
    claim = broker.claim(0.5)
    job = broker.submit(0.8, "python", "-c", PINNED_JOB, options=["--restartable"])
    for count in range(1, stops + 1):
        becomes(lambda: job.output.count("started"), count)
        takes_its_guarantee(claim)
    (machine.folder / "finish").touch()
    job.becomes(state)
    assert job.output.count("saved\ngpufrac: stopped to make room") == stops
    assert broker.client.job(job.id)["restarts"] == min(stops, 3)


def test_a_restartable_job_in_the_foreground_runs_again(machine):
    broker = machine.broker()
    command = (GPUFRAC, "run", "--gpu", "0.8", "--restartable", sys.executable, "-c", PINNED_JOB)
    process, log = machine.start(*command, stdout=subprocess.PIPE)
    assert process.stdout.readline() == "started\n"
    takes_its_guarantee(broker.claim(0.5))
    (machine.folder / "finish").touch()
    assert (process.communicate()[0], process.returncode) == ("saved\nstarted\n", 0)
    assert "stopped to make room" in log.read_text()

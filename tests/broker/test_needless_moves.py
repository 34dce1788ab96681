"""Each move is checked again just before it begins, and a user's own doings outlast it."""

import os
import signal

import pytest

from tests.support.careless import is_suspended
from tests.support.waiting import becomes, until


def moves(broker, kind):
    return [event for event in broker.client.events() if event["kind"] == kind]


def test_when_a_job_is_cancelled_during_the_first_of_five_parks_the_rest_are_dropped(machine):
    broker = machine.broker()
    claims = [broker.claim(0.19) for _ in range(5)]
    for claim in claims:
        claim.program().fill("80 * MiB")
    for claim in claims:
        claim.becomes("idle")
    fault = machine.fault("in-Checkpoint", "hang")
    job = broker.submit(0.95, "true")
    fault.struck()
    broker.client.cancel(job.id)
    fault.lift()
    becomes(lambda: sorted(claim["state"] for claim in claims), [*["idle"] * 4, "parked"])
    assert (fault.hits, len(moves(broker, "parked"))) == (1, 1)


def test_an_owner_whose_park_is_still_queued_allocates_without_waiting_for_the_queue(machine):
    broker = machine.broker()
    claims = [broker.claim(0.3) for _ in range(3)]
    programs = [claim.program() for claim in claims]
    for claim, program in zip(claims, programs, strict=True):
        program.fill("100 * MiB")
        claim.becomes("idle")
    fault = machine.fault("in-Checkpoint", "hang")
    broker.submit(0.95, "true")
    in_hand = fault.struck().pids[0]
    for program in (program for program in programs if program.pid != in_hand):
        assert program("code_of(cuda.cuMemAlloc(20 * MiB))") == 0


WORKERS = 'for n in 1 2 3; do python -c "$0" & done; wait'
WORKER = """
import os, time
from tour_gpu import *
gpu = Gpu(); check(cuda.cuMemAlloc(120 * 2**20)); print("up", flush=True)
while True: gpu.spin(0.01); gpu.wait()
"""


def test_a_jobs_queued_resumes_are_dropped_when_an_owner_returns(machine):
    broker = machine.broker(idle_after=600)
    job = broker.submit(0.8, "sh", "-c", WORKERS, WORKER)
    becomes(lambda: job.output.count("up"), 3)
    claim = broker.claim(0.5)
    first, second = claim.program(), claim.program()
    first.fill("200 * MiB")
    job.becomes("paused")
    second("gpu = Gpu()")
    fault = machine.fault("in-Restore", "hang")
    first.kill()
    fault.struck()
    second.begin("code_of(cuda.cuMemAlloc(200 * MiB))")
    fault.lift()
    assert second.result() == 0
    assert len(moves(broker, "resumed")) < 3


@pytest.mark.thorough
def test_a_burst_is_not_refused_because_a_job_in_its_way_is_being_resumed(machine):
    broker = machine.broker(idle_after=600)
    job = broker.train(0.6)
    job.working()
    claim = broker.claim(0.1, 0.8)
    burster, owner = claim.program(), broker.claim(0.6).program()
    burster("gpu = Gpu()")
    owner.fill("250 * MiB")
    fault = machine.fault("in-Restore", "hang")
    owner.kill()
    fault.struck()
    burster.begin("code_of(cuda.cuMemAlloc(350 * MiB))")
    until(lambda: "while room is made" in claim.notes())
    fault.lift()
    assert (burster.result(), job.state) == (0, "paused")


@pytest.fixture
def suspended_in_a_park(machine):
    broker = machine.broker(idle_after=600)
    claim = broker.claim(0.1, 0.8)
    burster = claim.program()
    burster.fill("350 * MiB")
    os.kill(burster.pid, signal.SIGSTOP)
    fault, owner = machine.fault("in-Checkpoint", "hang"), broker.claim(0.5).program()
    owner.begin("Gpu(); check(cuda.cuMemAlloc(200 * MiB))")
    fault.struck()
    return broker, burster, fault, owner


@pytest.mark.parametrize(
    "signals",
    [[signal.SIGCONT], [signal.SIGCONT, signal.SIGSTOP]],
    ids=["continued", "and suspended"],
)
def test_what_a_user_signals_during_a_move_holds_afterwards(suspended_in_a_park, signals):
    broker, burster, fault, owner = suspended_in_a_park
    for number in signals:
        os.kill(burster.pid, number)
    fault.lift()
    owner.result()
    broker.let_it_plan()
    assert is_suspended(burster.pid) == (signals[-1] == signal.SIGSTOP)


def test_the_next_broker_suspends_again_what_the_last_one_woke(suspended_in_a_park):
    broker, burster, fault, owner = suspended_in_a_park
    broker.kill()
    fault.lift()
    broker.start()
    owner.result()
    until(lambda: is_suspended(burster.pid))


def test_a_resume_that_is_asked_for_during_a_park_follows_it(machine):
    broker = machine.broker(idle_after=600)
    claim = broker.claim(0.5)
    claim.program().fill("MiB")
    fault = machine.fault("in-Checkpoint", "hang")
    broker.client.move("park", claim.id, wait=False)
    fault.struck()
    broker.client.move("resume", claim.id, wait=False)
    fault.lift()
    until(lambda: moves(broker, "resumed"))


@pytest.mark.parametrize(
    ("delay", "begins"), [(0, False), pytest.param(8200, True, marks=pytest.mark.thorough)]
)
@pytest.mark.thorough
def test_typing_takes_a_loan_back_only_if_that_has_been_slow(machine, delay, begins):
    broker = machine.broker()
    claim = broker.claim(0.5)
    kernel = claim.program()
    kernel.fill("200 * MiB")
    fault = machine.fault("in-Checkpoint", f"delay {delay}")
    job = broker.train()
    job.working()
    fault.lift()
    broker.restart()  # which must remember how slow parks are
    broker.let_it_plan()
    body = {"wait": False, "if_slow": True}
    broker.client.send("POST", f"/claims/{claim.id}/resume", body)
    if begins:
        until(lambda: moves(broker, "resumed"))
    else:
        broker.let_it_plan()
        assert (claim["state"], job.state) == ("parked", "running")

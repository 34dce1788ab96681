"""The one cause that is given for a job's wait, on GPUs with 100 usable bytes."""

from dataclasses import replace

import pytest

from jupyter_gpufrac.policy.jobs.diagnosis import Diagnoser, Why
from jupyter_gpufrac.policy.model.share import parse_share
from jupyter_gpufrac.policy.model.state import (
    Activity,
    Claim,
    Gpu,
    Phase,
    Process,
    QueuedJob,
    State,
)
from jupyter_gpufrac.policy.plan import waits

from .world import QUICK, SETTINGS

NOW = 1000.0
OPEN = Gpu("0", 100, 1, costs=QUICK)
OTHER = replace(OPEN, uuid="1")


def notebook(user, size, idle=False, gpu="0", pinned=False, **more):
    activity = Activity(0 if idle else NOW, worked_at=0 if idle else NOW)
    process = Process(hash((user, gpu)), used=size, activity=activity, pinned=pinned)
    return Claim(
        user + gpu, gpu, size, size, 10, user=user, activity=activity, processes=(process,), **more
    )


def running(user, size):
    process = Process(7, used=size, activity=Activity(NOW))
    more = {"job": True, "reservation": size, "reserved": True, "running_since": NOW}
    return Claim("9", "0", 0, size, user=user, processes=(process,), **more)


def diagnose(gpus, claims, size="0.6", guaranteed=False, host_ram=1000, **more):
    job = QueuedJob("1", parse_share(size, None), guaranteed, True, NOW, user="me", **more)
    state = State(SETTINGS, tuple(gpus), tuple(claims), (job,), host_ram)
    return Diagnoser(state, NOW).of_queued(job, waits(state, NOW)["1"].cause)


CASES = {
    "own keep": ([OPEN], [notebook("me", 70, True, kept_until=2 * NOW)], Why.OWN_KEEP, 30, 70),
    "own kernel": ([OPEN], [notebook("me", 70)], Why.OWN_KERNEL, 30, 70),
    "own jobs": ([OPEN], [running("me", 70)], Why.OWN_JOBS, 30, 70),
    "another's keep": ([OPEN], [notebook("b", 70, True, kept_until=2 * NOW)], Why.IN_USE, 30, 0),
    "own kernel is too small to matter": (
        [OPEN],
        [notebook("me", 10), notebook("b", 70)],
        Why.IN_USE,
        20,
        0,
    ),
    "idle but pinned": ([OPEN], [notebook("b", 70, True, pinned=True)], Why.IN_USE, 30, 0),
    "halted": ([replace(OPEN, handoff=False)], [notebook("b", 70, True)], Why.HALTED, 30, 70),
    "outside": ([replace(OPEN, foreign=70)], [], Why.OUTSIDE, 30, 70),
}


@pytest.mark.parametrize("case", CASES)
def test_the_cause_is_the_one_whose_removal_would_start_the_job(case):
    gpus, claims, why, available, held = CASES[case]
    found = diagnose(gpus, claims)
    assert (found.why, found.needed, found.available, found.held) == (why, 60, available, held)


@pytest.mark.parametrize("closed", [{"drained": True}, {"booking_on": True}])
def test_an_empty_gpu_that_takes_no_jobs_is_named(closed):
    found = diagnose([OPEN, replace(OTHER, **closed)], [notebook("b", 70)])
    assert (found.why, found.gpu.uuid) == (Why.CLOSED, "1")


def test_a_drained_gpu_is_not_blamed_if_it_is_full_anyway():
    claims = [notebook("b", 70), notebook("c", 70, gpu="1")]
    assert diagnose([OPEN, replace(OTHER, drained=True)], claims).why is Why.IN_USE


def test_a_job_of_two_gpus_is_told_about_the_one_that_it_lacks():
    found = diagnose([OPEN, OTHER], [notebook("me", 30, gpu="1")], size="2")
    assert (found.why, found.gpu.uuid) == (Why.OWN_KERNEL, "1")


def test_too_little_ram_counts_the_job_and_those_who_make_way():
    found = diagnose([OPEN], [notebook("b", 70, idle=True)], host_ram=50)
    assert (found.why, found.needed, found.available) == (Why.HOST_RAM, 90, 50)


def test_a_guarantee_is_set_against_what_is_left_to_guarantee():
    found = diagnose([OPEN], [notebook("b", 70, idle=True)], guaranteed=True)
    assert (found.why, found.needed, found.available) == (Why.GUARANTEES, 60, 30)


def test_a_paused_job_is_told_that_its_owners_notebook_is_in_the_way():
    job = running("me", 60)
    job = replace(job, reserved=False, processes=(Process(7, Phase.PARKED, 60),))
    state = State(SETTINGS, (OPEN,), (job, notebook("me", 70)))
    assert Diagnoser(state, NOW).of_paused(job).why is Why.OWN_KERNEL


@pytest.mark.parametrize(("rest_until", "why"), [(NOW + 5, Why.RESTING), (NOW - 5, Why.SOON)])
def test_a_paused_job_with_room_is_told_if_it_has_to_rest(rest_until, why):
    parked = Process(7, Phase.PARKED, 60, rest_until=rest_until)
    job = replace(running("me", 60), reserved=False, processes=(parked,))
    assert Diagnoser(State(SETTINGS, (OPEN,), (job,)), NOW).of_paused(job).why is why


def test_a_job_is_told_that_idle_memory_has_only_just_come_back():
    owner = notebook("b", 70, idle=True)
    owner = replace(owner, processes=(replace(owner.processes[0], moved_at=NOW - 0.1),))
    assert diagnose([OPEN], [owner]).why is Why.JUST_BACK


def test_an_owner_who_is_on_the_way_back_is_not_taken_for_idle():
    owner = notebook("me", 70, idle=True)
    waiting = replace(owner.processes[0], phase=Phase.PARKED, woken_at=NOW)
    assert diagnose([OPEN], [replace(owner, processes=(waiting,))]).why is Why.OWN_KERNEL

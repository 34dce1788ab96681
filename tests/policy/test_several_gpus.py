"""Claims that have several whole GPUs."""

from dataclasses import replace

import pytest

from jupyter_gpufrac.policy.model.actions import Park, Requeue, Reserve, Resume, Start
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
from jupyter_gpufrac.policy.plan import plan

from .world import SETTINGS

NOW = 100
GPUS = (Gpu("first", 100, 1), Gpu("second", 100, 1))


def on_both(claim):
    return [replace(claim, gpu=gpu.uuid, gang=("first", "second")) for gpu in GPUS]


def paused(name, gpu, size, process, **fields):
    fields = {"guarantee": 0, "job": True} | fields
    return Claim(name, gpu, limit=2 * size, reservation=size, processes=(process,), **fields)


def waiting_owner(**changes):
    kernel = Process(1, Phase.PARKED, used=150, woken_at=NOW - 1, activity=Activity(NOW))
    kernel = replace(kernel, **changes)
    return on_both(paused("owner", "first", 100, kernel, guarantee=100, job=False))


def planned(claims, only=None):
    return plan(State(SETTINGS, GPUS, tuple(claims), ()), NOW, only)


@pytest.mark.parametrize("only", [None, {"first"}])
def test_one_gpu_is_not_lent_while_its_owner_waits_for_the_other(only):
    leaving = paused("leaving", "second", 50, Process(2, Phase.PARKING, used=50))
    borrower = paused("borrower", "first", 50, Process(3, Phase.PARKED, used=50))
    assert planned([leaving, borrower], only) == [Reserve("borrower"), Resume(3)]
    assert planned([leaving, borrower, *waiting_owner()], only) == []


def test_a_paused_job_that_is_still_running_is_parked_once_for_both_gpus():
    job = on_both(paused("job", "first", 100, Process(2, used=150)))
    parks = [action for action in planned(job + waiting_owner()) if isinstance(action, Park)]
    assert [park.pid for park in parks] == [2]


def test_an_owner_does_not_wait_for_the_next_try_at_its_own_park():
    asking = {"phase": Phase.RUNNING, "grant": 150, "want": 160, "asked_at": NOW}
    owner = waiting_owner(**asking, stuck_until=NOW + 40)
    assert Reserve("owner") in planned(owner)


def test_an_owner_that_has_waited_for_long_is_not_taken_for_idle():
    asking = {"phase": Phase.RUNNING, "used": 0, "want": 10, "asked_at": 1, "woken_at": None}
    owner = [replace(c, idle_after=10) for c in waiting_owner(**asking, activity=Activity(1))]
    borrower = paused("borrower", "first", 50, Process(3, Phase.PARKED, used=50))
    assert planned([*owner, borrower]) == [Reserve("owner")]


def test_room_that_was_made_for_a_guaranteed_job_goes_to_no_borrower():
    borrower = paused("borrower", "first", 50, Process(3, Phase.PARKED, used=50))
    earlier = QueuedJob("earlier", parse_share("0.4"), False, True, NOW - 2)
    guaranteed = QueuedJob("guaranteed", parse_share("2"), True, True, NOW - 1)
    (start,) = plan(State(SETTINGS, GPUS, (borrower,), (earlier, guaranteed)), NOW)
    assert isinstance(start, Start)
    assert start.claim.id == "guaranteed"


def test_a_grace_run_does_not_take_a_reservation_that_its_owner_has_yet_to_use():
    asking = {"phase": Phase.RUNNING, "used": 0, "want": 10, "asked_at": 1, "woken_at": None}
    due = Process(3, Phase.PARKED, used=50, woken_at=NOW - SETTINGS.max_wait)
    burster = Claim("burster", "first", 0, 100, server=True, processes=(due,))
    assert planned([*waiting_owner(**asking), burster]) == [Reserve("owner")]


def beside_a_halted_gpu(now=NOW, **job):
    """An owner on the second GPU waits for a job that is also on the first, which is halted."""
    process = Process(2, used=150, grant=150, trimmed_at=now)
    borrower = on_both(paused("job", "first", 100, process, reserved=True, **job))
    kernel = Process(1, want=10, asked_at=NOW, activity=Activity(NOW))
    owner = Claim("owner", "second", 50, 50, processes=(kernel,))
    gpus = (replace(GPUS[0], handoff=False), GPUS[1])
    return plan(State(SETTINGS, gpus, (*borrower, owner), ()), now)


def test_a_job_is_not_paused_while_one_of_its_gpus_is_halted():
    assert beside_a_halted_gpu() == []
    (refusal,) = beside_a_halted_gpu(NOW + SETTINGS.max_wait)
    assert (refusal.pid, refusal.obstructed) == (1, True)


def test_a_restartable_job_is_stopped_while_one_of_its_gpus_is_halted():
    assert beside_a_halted_gpu(NOW + 5, restartable=True) == [Requeue("job", for_claim="owner")]

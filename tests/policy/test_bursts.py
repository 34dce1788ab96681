"""Bursts, minimum stays, restarts and resizing on the pure policy. A card has 100 bytes."""

import math
from dataclasses import replace
from itertools import pairwise

import pytest

from jupyter_gpufrac.errors import BadInput, Forbidden, Unavailable
from jupyter_gpufrac.policy.admission.resize import Change, Sizes, room_to_grow
from jupyter_gpufrac.policy.admission.resize import resized as with_change
from jupyter_gpufrac.policy.model.actions import Refuse, Requeue, Resume, SetProtection
from jupyter_gpufrac.policy.model.share import Compute, parse_amount
from jupyter_gpufrac.policy.model.state import Claim, Gpu, Process, Protection, State
from jupyter_gpufrac.policy.plan import plan

from .world import IDLE_AFTER, SETTINGS, World


def resumes_while(world, act, seconds):
    """(time, pid) of each resume, while `act` is done twice a second."""
    found = []
    for _ in range(2 * seconds):
        act()
        found += [(world.now, a.pid) for a in world.settle(0.5) if isinstance(a, Resume)]
    return found


def test_two_busy_claims_that_want_each_others_room_are_both_refused_at_once():
    world = World()
    pids = [world.holding(world.notebook(45, 90), 45) for _ in range(2)]
    for pid in pids:
        world.allocate(pid, 40)
    assert {action.pid for action in world.settle() if isinstance(action, Refuse)} == set(pids)
    assert world.phases(*pids) == ["running", "running"]


@pytest.mark.parametrize("owner_lends", [True, False])
@pytest.mark.parametrize(("more", "granted"), [(40, True), (41, False)])
def test_what_an_owner_waits_for_is_kept_from_a_borrower_only_once(owner_lends, more, granted):
    world = World()
    owner = world.holding(world.notebook(40), 10)
    borrower = world.holding(world.server(0, 80), 20)
    job = world.holding(world.submit(45), 45)
    world.now += SETTINGS.min_stay
    for pid in (owner, borrower, job):
        world.call(pid)
    if not owner_lends:
        world.carry_out(SetProtection("GPU-0", Protection(unlent_until=world.now + 60)))
    world.allocate(owner, 28)  # The job has to be paused for this, so the owner waits.
    world.allocate(borrower, more)
    assert (Refuse(borrower) not in world.settle()) == granted
    assert (world.real[owner], world.real[borrower]) == (38, 20 + more * granted)


def test_two_bursters_that_cannot_both_fit_take_long_turns():
    world = World()
    first = world.holding(world.notebook(25, 80), 70)
    world.settle(IDLE_AFTER)
    second = world.holding(world.notebook(25, 80), 70)
    resumes = resumes_while(world, lambda: [world.call(first), world.call(second)], 130)
    assert [pid for _, pid in resumes] == [first, second, first, second]
    stays = [later - sooner for (sooner, _), (later, _) in pairwise(resumes)]
    assert all(SETTINGS.min_stay <= stay <= SETTINGS.max_wait + 2 for stay in stays)


def test_a_guarantee_that_comes_and_goes_never_waits_and_does_not_thrash_a_burster():
    world = World()
    burster, owner = world.holding(world.notebook(25, 80), 80), world.holding(world.notebook(50), 1)

    def act():
        world.call(burster)
        world.allocate(owner, 40)
        world.settle()
        assert world.real[owner] == 41
        world.free(owner, 40)

    resumes = resumes_while(world, act, 30)
    assert 3 <= len(resumes) <= 1 + 30 / SETTINGS.min_stay


def test_a_restartable_job_is_stopped_only_for_a_guarantee_and_only_if_it_cannot_be_parked():
    for pinned in (False, True):
        world = World()
        notebook, job = (
            world.holding(world.notebook(40, 90), 10),
            world.submit(80, restartable=True),
        )
        pid = world.holding(job, 70)
        if pinned:
            world.pin(pid)
            world.settle()
            world.allocate(notebook, 70)
            assert Refuse(notebook) in world.settle()
        world.allocate(notebook, 30)
        assert (Requeue(job) in world.settle(), world.real[notebook]) == (pinned, 40)


@pytest.mark.parametrize("restartable", [False, True])
def test_only_a_job_that_agreed_is_stopped_though_nothing_else_would_keep_a_guarantee(restartable):
    escaped = Process(1, used=80, pinned=True)
    job = Claim("job", "gpu", 0, 80, job=True, reservation=80, reserved=True, processes=(escaped,))
    owner = Claim("owner", "gpu", 50, 50, processes=(Process(2, want=50, asked_at=0),))
    state = State(SETTINGS, (Gpu("gpu", 100, 1),), (replace(job, restartable=restartable), owner))
    assert plan(state, 0) == [Requeue("job")] * restartable


def test_a_process_that_cannot_be_parked_stays_within_its_guarantee():
    world = World()
    pid = world.holding(world.notebook(25, 80), 20)
    world.pin(pid)
    world.settle()
    world.allocate(pid, 10)
    (refusal,) = (action for action in world.settle() if isinstance(action, Refuse))
    assert "must fit in a guarantee" in refusal.reason


def test_shrinking_frees_only_the_guarantee_that_can_really_be_taken():
    world = World()
    pid = world.holding(claim := world.notebook(60), 50)
    world.pin(pid)
    world.settle()
    world.resize(claim, 10, 10)
    assert (world.settle(IDLE_AFTER).count(Refuse(pid)), world.real[pid]) == (0, 50)
    assert (world.notebook(60), bool(world.notebook(50))) == (None, True)


GPU = Gpu("GPU", usable=1000, context=10)
PROFILE = Sizes(500, 800, Compute(0.5, 0.9, 1))


def resized(now, others=(), **change):
    amounts = {key: parse_amount(change.pop(key)) for key in ("size", "limit") if key in change}
    claim = Claim("nb", "GPU", now.size, now.limit, compute=now.compute)
    after = with_change(GPU, claim, PROFILE, Change(**amounts, **change))
    room_to_grow(State(SETTINGS, (GPU,), (claim, *others)), GPU, claim, after, 0)
    return Sizes(after.guarantee, after.limit, after.compute)


def test_a_share_goes_down_and_back_up_to_its_profile():
    small = resized(PROFILE, size=0.1, limit=0.2, compute=0.1, compute_limit=0.2, priority=-3)
    assert small == Sizes(100, 200, Compute(0.1, 0.2, -3))
    assert (
        resized(small, size=0.5, limit=0.8, compute=0.5, compute_limit=0.9, priority=1) == PROFILE
    )


def test_a_limit_that_equals_its_guarantee_follows_it():
    strict = resized(PROFILE, burst=False, compute_limit=0.5)
    assert resized(strict, size=0.2, compute=0.3) == Sizes(200, 200, Compute(0.3, 0.3, 1))


@pytest.mark.parametrize(
    ("change", "error", "says"),
    [
        ({"size": 0.6}, Forbidden, "share of 600 B is above the 500 B that your profiles allow"),
        ({"limit": 0.9}, Forbidden, "limit of 900 B"),
        ({"compute": 0.6}, Forbidden, "compute share of 0.6"),
        ({"compute_limit": 1}, Forbidden, "compute limit of 1"),
        ({"priority": 2}, Forbidden, "priority of 2 is above the 1"),
        ({"limit": 0.1}, BadInput, "above its limit"),
        ({"compute_limit": 0.1}, BadInput, "below the compute guarantee"),
        ({"size": 0.01}, BadInput, "CUDA context"),
        ({"limit": 0.5, "burst": False}, BadInput, "Give one of them"),
        ({"size": 0.5}, Unavailable, "only 300 B left"),
        ({"compute": 0.5}, Unavailable, "add up to more than 1. Only 0.3 is left"),
    ],
)
def test_a_change_that_cannot_be_had_is_refused_with_its_cause(change, error, says):
    neighbour = Claim("other", "GPU", 700, 700, compute=Compute(0.7))
    with pytest.raises(error, match=says):
        resized(Sizes(200, 800, Compute(0.2, 0.9)), [neighbour], **change)


def test_nothing_is_lent_that_host_ram_could_not_take_back():
    world = World()
    kernel = world.holding(world.notebook(50, 90), 35)
    world.host_ram = 100  # the job's 80 and the kernel's 35 would both be there in a swap
    job = world.submit(80)
    world.settle(IDLE_AFTER)
    assert (world.phases(kernel), job in world.claims) == (["running"], False)
    world.host_ram = 60
    world.allocate(kernel, 35)
    (refusal,) = (action for action in world.settle() if isinstance(action, Refuse))
    assert "spare host RAM" in refusal.reason
    world.host_ram = 115
    world.settle(IDLE_AFTER)
    assert (world.phases(kernel), job in world.claims) == (["parked"], True)


def test_a_job_that_could_never_be_paused_takes_only_room_that_is_not_promised():
    world = World()
    world.notebook(50)
    world.host_ram = 10
    large, small = world.submit(60), world.submit(40)
    world.settle()
    assert (large in world.claims, world.claims[small].guarantee, world.notebook(20)) == (
        False,
        40,
        None,
    )


@pytest.mark.parametrize(("ram", "is_stopped"), [(50, True), (math.inf, False)])
def test_a_restartable_job_is_stopped_at_once_if_its_park_failed_for_lack_of_ram(ram, is_stopped):
    world = World()
    kernel = world.holding(world.notebook(50), 10)
    job = world.submit(80, restartable=True)
    world.settle()
    world.change(world.holding(job, 80), host_ram=ram, stuck_until=world.now + 2)
    world.allocate(kernel, 30)
    assert (Requeue(job) in world.settle()) == is_stopped


def test_a_burst_needs_room_in_the_processs_own_memory_limit():
    world = World()
    kernel = world.holding(world.notebook(25, 90), 20)
    world.change(kernel, host_ram=50)
    world.allocate(kernel, 40)
    assert [type(action) for action in world.settle()] == [Refuse]

"""What bursters cost a busy owner, with moves that take time. A GPU has 100 bytes."""

import pytest

from jupyter_gpufrac.policy.memory import grace
from jupyter_gpufrac.policy.model.actions import Park, Resume, Unreserve
from jupyter_gpufrac.policy.model.costs import Cost, MoveCosts, learnt
from jupyter_gpufrac.policy.model.state import Phase

from .world import IDLE_AFTER, SETTINGS, World

STEP = 0.5


def slow(seconds):
    return MoveCosts(Cost(seconds, 0), Cost(seconds, 0))


def parked_bursters(world, count):
    pids = []
    for _ in range(count):
        world.settle(IDLE_AFTER)
        pids.append(world.holding(world.notebook(5, 80), 70))
    world.settle(IDLE_AFTER)
    return pids


def play(world, seconds, act):
    """Yields each plan's actions. Moves take their time, one after the other."""
    for _ in range(int(seconds / STEP)):
        world.now += STEP
        act()
        world.answer_in_time()
        yield world.step()


@pytest.mark.parametrize(
    "count", [1, *(pytest.param(n, marks=pytest.mark.thorough) for n in (5, 10))]
)
@pytest.mark.parametrize(("believed", "real"), [(5, 5), (0.5, 0.5), (1, 5)])
def test_bursters_take_at_most_a_tenth_of_a_busy_owners_time_and_all_get_a_run(
    count, believed, real
):
    world = World(costs=slow(believed))
    bursters = parked_bursters(world, count)
    owner = world.holding(world.notebook(50), 40)
    world.real_costs, had_a_run, lost, began = slow(real), set(), 0, world.now
    for actions in play(world, 3200, lambda: [world.call(pid) for pid in (owner, *bursters)]):
        had_a_run |= {action.pid for action in actions if isinstance(action, Resume)}
        lost += world.process(owner).phase is not Phase.RUNNING
        # A wrong belief is made good after the run, so the owner may be one run behind.
        behind = 4 * (real - believed) + 8 * STEP
        assert lost * STEP <= (world.now - began) / 10 + behind
    assert had_a_run >= set(bursters)


def test_each_burster_is_told_when_its_run_will_come():
    world = World(costs=slow(5))
    bursters = parked_bursters(world, 3)
    owner = world.holding(world.notebook(50), 40)
    for pid in bursters:
        world.now += 0.1
        world.call(pid)
    runs = grace.schedule(world.gpus[0], world.claims.values(), SETTINGS, world.now)
    told, began = [run.due for run in runs.values()], []
    for actions in play(world, 800, lambda: [world.call(pid) for pid in (owner, *bursters)]):
        began += [world.now for action in actions if action == Park(owner)]
    assert began[:3] == pytest.approx(told, rel=0.1)


def test_a_guaranteed_job_is_never_paused_for_a_burster():
    world = World()
    (burster,) = parked_bursters(world, 1)
    job = world.holding(world.submit(50, guaranteed=True), 45)
    for actions in play(world, 200, lambda: [world.call(burster), world.call(job)]):
        assert not any(isinstance(action, Park | Unreserve) for action in actions)
    (run,) = grace.schedule(world.gpus[0], world.claims.values(), SETTINGS, world.now).values()
    assert (world.phases(burster), run.due) == (["parked"], float("inf"))


def test_borrowers_that_slip_into_a_busy_owners_pauses_cost_it_at_most_a_tenth():
    world = World(costs=slow(2))
    for _ in range(4):
        world.submit(70)
    owner, waited, phase = world.holding(world.notebook(50), 5), 0, 0

    def act():
        nonlocal waited, phase
        for claim in [c for c in world.claims.values() if c.job and not c.processes]:
            world.allocate(world.spawn(claim.id), 69)
        if not world.call(owner):
            waited += STEP
        elif (phase := (phase + 1) % 24) == 0:
            world.allocate(owner, 40)
        elif phase == 12:
            world.free(owner, 40)

    for _ in play(world, 1000, act):
        pass
    assert 0 < waited <= 100


def test_costs_are_learnt_from_moves():
    gb = 10**9
    costs = learnt([(size * gb, 0.3 + 0.9 * size) for size in (1, 5, 20)], [(gb, 1.84)])
    assert (costs.park.of(40 * gb), costs.resume.of(10 * gb)) == pytest.approx((36.3, 4))
    assert learnt([(gb, 2.4)], []).resume.of(gb) == pytest.approx(1.84)
    assert learnt([], []) == MoveCosts()

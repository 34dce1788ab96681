"""Plans go by how long moves take on a GPU. It has 100 bytes, and here a byte takes 0.2 s to park."""

from jupyter_gpufrac.policy.memory.estimates import expected_wait
from jupyter_gpufrac.policy.model.actions import Park
from jupyter_gpufrac.policy.model.costs import Cost, MoveCosts

from .world import IDLE_AFTER, SETTINGS, World

COSTS = MoveCosts(Cost(0.5, 0.2e9), Cost(0.5, 0.1e9))


def test_a_loan_that_is_slow_to_take_back_needs_a_longer_idleness():
    for size, starts_at_once in ((60, True), (90, False)):
        world = World(costs=COSTS)
        world.holding(world.notebook(50), 45)
        job = world.submit(size)
        world.settle(IDLE_AFTER)
        assert (job in world.claims) == starts_at_once
        world.settle(IDLE_AFTER * (SETTINGS.slow_loan_factor - 1))
        assert job in world.claims


def test_two_small_jobs_are_parked_if_that_is_quicker_than_one_large():
    world = World(costs=COSTS)
    owner = world.notebook(30)
    _, *small = [world.holding(world.submit(size), size) for size in (60, 20, 20)]
    world.allocate(world.spawn(owner), 30)
    assert {action.pid for action in world.settle() if isinstance(action, Park)} == set(small)


def test_an_owners_expected_wait_is_the_parks_that_it_needs_and_its_own_resume():
    world = World(costs=COSTS)
    owner = world.holding(world.notebook(50), 45)
    job = world.submit(60)
    world.settle(IDLE_AFTER)
    world.holding(job, 60)
    assert expected_wait(world.state, *world.find(owner), world.now) == 12.5 + 5

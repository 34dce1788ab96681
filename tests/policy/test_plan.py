"""Whom the plan parks and resumes, case by case. A card has 100 bytes."""

from dataclasses import replace

from jupyter_gpufrac.policy.model.actions import Park, Refuse, Trim

from .world import IDLE_AFTER, SETTINGS, World


def lent():
    world = World()
    kernel = world.holding(world.notebook(50), 35)
    job = world.submit(80)
    world.settle(IDLE_AFTER)
    return world, kernel, world.holding(job, 70)


def refusals(planned):
    return [action for action in planned if isinstance(action, Refuse)]


def test_a_job_waits_for_a_kernel_to_be_idle():
    world = World()
    kernel = world.holding(world.notebook(50), 35)
    job = world.submit(80)
    world.settle(IDLE_AFTER - 1)
    assert (world.phases(kernel), job in world.claims) == (["running"], False)
    world.settle(1)
    assert (world.phases(kernel), job in world.claims) == (["parked"], True)


def test_a_job_that_fits_beside_an_idle_kernel_only_takes_back_its_slack():
    world = World()
    kernel = world.holding(world.notebook(50), 25)
    assert world.process(kernel).grant == 50
    job = world.submit(75)
    assert world.settle(IDLE_AFTER)[0] == Trim(kernel)
    assert (world.phases(kernel), job in world.claims) == (["running"], True)


def test_the_smallest_idle_kernel_that_is_enough_is_parked():
    world = World()
    kernels = [world.holding(world.notebook(size), size) for size in (10, 20, 40)]
    world.submit(45)
    world.settle(IDLE_AFTER)
    assert world.phases(*kernels) == ["running", "parked", "running"]


def test_nobody_is_parked_for_a_job_that_would_not_fit_anyway():
    world = World()
    idle, busy = world.holding(world.notebook(30), 30), world.holding(world.notebook(30), 30)
    world.cell(busy, True)
    world.submit(80)
    world.settle(IDLE_AFTER)
    assert world.phases(idle, busy) == ["running", "running"]


def test_a_cell_evicts_a_job_only_after_two_seconds():
    world, kernel, job = lent()
    world.cell(kernel, True)
    assert world.settle(1.9) == []
    world.settle(0.2)
    assert world.phases(kernel, job) == ["running", "parked"]


def test_a_call_evicts_a_job_at_once_whatever_its_minimum_stay():
    world, kernel, job = lent()
    for _ in range(2):
        world.call(kernel)
        world.settle()
        assert world.phases(kernel, job) == ["running", "parked"]
        world.settle(IDLE_AFTER)
        assert world.phases(kernel, job) == ["parked", "running"]


def test_a_short_cell_resumes_its_kernel_into_free_room():
    world, kernel, job = lent()
    world.end(world.find(job)[0].id)
    assert world.settle(5) == []
    world.cell(kernel, True)
    world.cell(kernel, False)
    world.settle()
    assert world.phases(kernel) == ["running"]


def test_an_idle_neighbour_is_parked_before_a_job_is_paused():
    world = World()
    idle, late = world.holding(world.notebook(30), 30), world.notebook(40)
    job = world.holding(world.submit(60), 60)
    world.settle(IDLE_AFTER)
    assert world.real[world.holding(late, 40)] == 40
    assert world.phases(idle, job) == ["parked", "running"]


def test_a_burst_that_cannot_be_had_is_refused_at_once():
    world = World()
    world.holding(world.notebook(50), 50)
    burster = world.holding(world.notebook(25, 80), 25)
    world.allocate(burster, 40)
    assert refusals(world.settle()) == [Refuse(burster)]


def test_a_parked_burster_gets_a_short_turn_after_max_wait():
    world = World()
    burster = world.holding(world.notebook(25, 80), 80)
    owner = world.holding(world.notebook(50), 50)
    world.cell(owner, True)
    world.call(burster)
    world.settle(SETTINGS.max_wait - 1)
    assert world.phases(burster, owner) == ["parked", "running"]
    world.settle(1)
    world.call(owner)
    world.settle(SETTINGS.grace_run - 0.5)
    assert world.phases(burster, owner) == ["running", "parked"]
    world.settle(0.5)
    assert world.phases(burster, owner) == ["parked", "running"]


def test_a_resumed_job_keeps_its_minimum_stay_against_a_burst():
    world, kernel, job = lent()
    burster = world.holding(world.notebook(10, 60), 10)
    world.call(kernel)
    world.settle()
    world.cell(burster, True)
    world.settle(IDLE_AFTER)
    world.allocate(burster, 50)
    assert refusals(world.settle(SETTINGS.min_stay - 1)) == []
    assert world.phases(job) == ["running"]
    world.settle(1)
    assert (world.phases(job), world.real[burster]) == (["parked"], 60)


def test_a_job_goes_where_nothing_must_be_parked():
    world = World(gpus=2)
    kernel = world.holding(world.notebook(50), 35)
    job = world.submit(80)
    world.settle(IDLE_AFTER)
    assert (world.phases(kernel), world.claims[job].gpu) == (["running"], "GPU-1")


def test_a_guaranteed_job_waits_until_its_guarantee_can_be_promised():
    world = World()
    notebook, job = world.notebook(50), world.submit(60, guaranteed=True)
    world.settle(IDLE_AFTER)
    assert job not in world.claims
    world.end(notebook)
    world.settle()
    assert world.claims[job].guarantee == 60


def test_memory_that_a_dead_process_is_giving_back_is_waited_for():
    world = World()
    world.holding(world.notebook(30), 30)
    world.gpus = (replace(world.gpus[0], foreign=50, draining=50),)
    world.submit(45)
    assert not any(isinstance(action, Park) for action in world.settle(IDLE_AFTER))


def test_a_guarantee_that_outsiders_block_fails_in_the_end_and_says_why():
    world = World()
    notebook = world.notebook(50)
    world.gpus = (replace(world.gpus[0], foreign=70),)
    world.allocate(world.spawn(notebook), 40)
    assert world.settle(SETTINGS.max_wait - 1) == []
    (refusal,) = world.settle(1)
    assert "cannot move are using 70 B" in refusal.reason

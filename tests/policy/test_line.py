"""Owners take turns on an overcommitted card. It has 100 usable, and `max_wait` is 30."""

import random

import pytest

from jupyter_gpufrac.errors import Unavailable
from jupyter_gpufrac.policy.admission.guarantees import admit
from jupyter_gpufrac.policy.memory.overcommit import line_on, positions
from jupyter_gpufrac.policy.model.actions import Park, Pin, Refuse
from jupyter_gpufrac.policy.model.share import parse_share
from jupyter_gpufrac.policy.model.state import Phase

from .world import SETTINGS, World


def busy(world, size=24, guarantee=25):
    world.cell(pid := world.spawn(world.notebook(guarantee)), True)
    world.allocate(pid, size)
    world.settle(0.01)
    return pid


def waits(world, pid):
    return world.process(pid).phase is not Phase.RUNNING or bool(world.process(pid).want)


def test_thirty_quarters_are_spread_over_two_cards_and_no_more_than_the_factor_allows():
    world = World(2, overcommit=4)
    claims = [world.notebook(25) for _ in range(33)]
    gpus = [world.claims[claim].gpu for claim in claims[:30]]
    assert (gpus.count("GPU-0"), gpus.count("GPU-1")) == (15, 15)
    assert [claim is None for claim in claims[30:]] == [False, False, True]


def test_a_card_that_cannot_park_is_not_overcommitted():
    world = World(overcommit=4, handoff=False)
    assert [world.notebook(50) is None for _ in range(3)] == [False, False, True]


def test_admission_counts_the_host_ram_that_taking_turns_needs():
    world = World(overcommit=4)
    world.host_ram = 160
    assert all(world.notebook(25) for _ in range(6))
    with pytest.raises(Unavailable, match=r"needs 175 B of host RAM, and 160 B is available"):
        admit(world.state, parse_share("25%"))


def test_nobody_is_parked_while_all_that_they_use_fits():
    world = World(overcommit=4)
    pids = [busy(world, 6) for _ in range(16)]
    assert not any(isinstance(action, Park) for action in world.settle(100))
    assert not any(waits(world, pid) for pid in pids)


def test_the_longest_quiet_makes_way_at_once_and_the_busy_stay():
    world = World(overcommit=2)
    pids = [busy(world) for _ in range(4)]
    for pid in (pids[2], pids[1]):
        world.cell(pid, False)
        world.settle(1)
    assert not waits(world, busy(world))
    assert world.phases(*pids) == ["running", "running", "parked", "running"]


def test_a_job_makes_way_before_any_owner():
    world = World(overcommit=2)
    pids = [busy(world) for _ in range(3)]
    job = world.submit(24)
    world.settle()
    borrower = world.holding(job, 23)
    world.notebook(25)
    world.cell(pids[0], False)
    world.settle(1)
    assert not waits(world, busy(world))
    assert world.phases(borrower, *pids) == ["parked", *["running"] * 3]


def test_the_line_is_in_order_of_arrival_and_moves_when_a_turn_ends():
    world = World(overcommit=2)
    holders = [busy(world) for _ in range(4)]
    large, small = busy(world), busy(world, 3)  # which would fit, but may not pass
    line = line_on(world.gpus[0], world.claims.values(), SETTINGS)
    assert line.turn == 15
    assert positions(line, world.claims.values(), SETTINGS, world.now) == {large: 1, small: 2}
    world.settle(14)
    assert waits(world, large)
    world.settle(1)
    assert [waits(world, large), waits(world, small)] == [False, False]
    assert world.phases(*holders) == ["parked", *["running"] * 3]


def test_memory_that_cannot_be_parked_must_leave_every_other_guarantee_its_room():
    world = World(overcommit=3)
    pids = [busy(world, 5, 40) for _ in range(4)]
    answers = []
    for pid in pids[:2]:
        world.pin(pid)
        answers += [a for a in world.settle(0.01) if isinstance(a, Pin | Refuse)]
    assert [type(answer) for answer in answers] == [Pin, Refuse]
    assert "take turns" in answers[1].reason
    assert world.notebook(61) is None


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.thorough
def test_a_class_that_all_works_at_once_is_served_in_bounded_time_and_never_refused(seed):
    """Each takes its memory bit by bit, works, frees some, and begins again."""
    rng, world = random.Random(seed), World(overcommit=4)
    guarantees = [25] * 16 if seed % 2 else [rng.choice([10, 25, 40]) for _ in range(12)]
    claims = [(world.notebook(size), size) for size in guarantees]
    most = {world.spawn(claim): size for claim, size in claims if claim}
    waited, worked, longest = dict.fromkeys(most, 0), dict.fromkeys(most, 0), 0
    for pid in most:
        world.cell(pid, True)
    for _ in range(300):
        for pid in most:
            if not world.call(pid):
                waited[pid] += 0.5
                continue
            longest, waited[pid], worked[pid] = max(longest, waited[pid]), 0, worked[pid] + 0.5
            if left := most[pid] - world.real[pid]:
                world.allocate(pid, rng.randint(1, left))
            elif rng.random() < 0.05:
                world.free(pid, rng.randint(1, most[pid]))
        assert not any(isinstance(action, Refuse) for action in world.settle(0.5))
        on_card = (p for c in world.claims.values() for p in c.processes if p.staying)
        assert sum(p.grant for p in on_card) <= 100
    assert max(longest, *waited.values()) <= (1.25 if seed % 2 else 1.5) * SETTINGS.max_wait
    assert min(worked.values()) >= max(worked.values()) / 3

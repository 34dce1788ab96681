"""The promises again, while servers also float, borrow, lapse and are booked for."""

import math
from contextlib import suppress
from dataclasses import replace

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import invariant, rule

from jupyter_gpufrac.errors import Unavailable
from jupyter_gpufrac.policy.admission.booked_parts import book_amount, parts_on
from jupyter_gpufrac.policy.admission.bookings import Booking
from jupyter_gpufrac.policy.admission.standing import review
from jupyter_gpufrac.policy.model.actions import Guarantee, Lapse, Relocate
from jupyter_gpufrac.policy.model.share import parse_share
from jupyter_gpufrac.policy.model.state import Phase

from . import test_promises
from .test_promises import PICK, SIZES, CheckedWorld
from .world import IDLE_AFTER, SETTINGS, World

RELEASE_AFTER = 20
USERS = st.sampled_from(["one", "two"])
NEW_YEAR = 1798761600  # a time of day at which the bookings below are on


class ElasticWorld(CheckedWorld):
    def __init__(self, gpus):
        super().__init__(gpus + 1)
        self.by_force = False

    def rearrange(self, changes):
        for action in changes:
            claim = self.claims[action.claim]
            if isinstance(action, Relocate):
                assert not claim.processes, "a process cannot change GPUs"
                assert not any(gpu.drained for gpu in self.gpus if gpu.uuid in action.gpus)
            if isinstance(action, Lapse) and claim.guarantee:
                assert not any(p.pinned for p in claim.processes), "it could not be parked"
                unused = self.now - claim.worked_at >= claim.release_after
                assert unused or self.by_force or claim.job, "promise 2: it was in use"
            if isinstance(action, Guarantee):
                self._check_order(claim)
            super().rearrange([action])

    def _check_order(self, served):
        """Nobody who wants the same, in the same place, came earlier."""
        for other in self.claims.values():
            alike = (other.awaited, other.user) == (served.awaited, served.user)
            if alike and (other.gpu == served.gpu or not other.processes):
                assert other.in_line_since >= served.in_line_since, "it has passed the line"


class ElasticNode(test_promises.Node):
    new_world = ElasticWorld

    @rule(
        first=SIZES | st.just(0),
        second=SIZES,
        size=SIZES | st.none(),
        user=USERS,
        lapses=st.booleans(),
    )
    def start_server(self, first, second, size, user, lapses):
        release_after = RELEASE_AFTER if lapses else math.inf
        claim = self.world.server(first, max(first, second), release_after, user)
        if claim and size:
            self.world.allocate(self.world.spawn(claim), size)

    @rule(pick=PICK)
    def drain_for_a_moment(self, pick):
        world, before = self.world, self.world.gpus
        chosen = before[pick % len(before)]
        world.gpus = tuple(replace(gpu, drained=gpu is chosen) for gpu in before)
        world.rearrange(review(world.state, world.now))
        world.gpus = before

    @rule(size=SIZES, user=USERS, by_force=st.booleans())
    def book_in_place_of_the_last_booking(self, size, user, by_force):
        world = self.world
        world.gpus = tuple(replace(gpu, booked_parts=()) for gpu in world.gpus)
        asked = Booking("b", "", "", "2026-12-01T00:00:00", 90 * 86400, user=user)
        with suppress(Unavailable):
            clock = world.now, NEW_YEAR, None
            share = parse_share(f"{size}%")
            booking, actions = book_amount(world.state, asked, share, [], by_force, clock)
            world.by_force = by_force
            world.rearrange(actions)
            world.by_force = False
            parts = {gpu: parts_on(gpu.uuid, [booking], NEW_YEAR, None) for gpu in world.gpus}
            world.gpus = tuple(replace(gpu, booked_parts=parts[gpu]) for gpu in world.gpus)

    @invariant()
    def what_is_booked_is_guaranteed_to_nobody_else(self):
        for gpu in self.world.gpus:
            for part in gpu.booked_parts:
                claims = self.world.state.claims_on(gpu)
                assert sum(c.guarantee for c in claims if c.user != part.user) <= 100 - part.size

    @invariant()
    def nobody_is_in_line_for_a_guarantee_that_is_free(self):
        world = self.world
        world.rearrange(review(world.state, world.now))
        for claim in (c for c in world.claims.values() if c.awaited and c.in_line_since < math.inf):
            for gpu in (g for g in world.gpus if g.uuid == claim.gpu or not claim.processes):
                taken = sum(c.promised for c in world.state.claims_on(gpu) if c.id != claim.id)
                assert gpu.booked_parts or taken + claim.awaited > 100


TestElasticPromises = ElasticNode.TestCase
TestElasticPromises.settings = settings(max_examples=150, stateful_step_count=40)


def test_the_guarantee_that_has_been_unused_for_longest_lapses_and_no_other():
    world, servers = World(gpus=2), []
    for _ in range(4):
        servers.append(world.server(50, 50, RELEASE_AFTER))
        world.holding(servers[-1], 40)
        world.settle(1)
    world.call(world.claims[servers[0]].processes[0].pid)
    world.settle(2 * RELEASE_AFTER)
    assert all(world.claims[name].guarantee for name in servers)
    world.server(50, 50)
    assert [world.claims[name].guarantee for name in servers] == [50, 0, 50, 50]


def test_a_guarantee_does_not_lapse_if_its_memory_could_not_be_parked():
    world = World()
    away = world.server(100, 100, RELEASE_AFTER)
    world.holding(away, 80)
    world.host_ram = 50
    world.settle(RELEASE_AFTER)
    newcomer = world.server(50, 50)
    assert (world.claims[away].guarantee, world.claims[newcomer].guarantee) == (100, 0)


def test_busy_borrowing_servers_get_equal_time_and_a_job_none():
    world = World()
    job = world.submit(60)
    world.settle()
    pids = [world.holding(job, 55), *(world.spawn(world.server(0, 100)) for _ in range(3))]
    seconds = dict.fromkeys(pids, 0)
    for _ in range(20 * int(SETTINGS.max_wait)):
        for pid in pids:
            world.call(pid) if world.real[pid] else world.allocate(pid, 60)
        world.settle(1)
        for pid in pids:
            seconds[pid] += world.process(pid).phase is Phase.RUNNING and world.real[pid] > 0
    of_job, *of_servers = seconds.values()
    assert (of_job, sum(of_servers)) == (0, 20 * SETTINGS.max_wait)
    assert max(of_servers) - min(of_servers) <= SETTINGS.max_wait


def test_a_first_call_avoids_those_at_work_more_than_those_who_have_left():
    world = World(gpus=2)
    left = [world.server(25, 25) for _ in range(2)]
    world.holding(left[0], 10), world.holding(left[1], 10)
    world.settle(100 * IDLE_AFTER)
    working, newcomer = world.server(25, 25), world.server(25, 25)
    world.holding(working, 10), world.holding(newcomer, 10)
    assert world.claims[working].gpu != world.claims[newcomer].gpu

"""The queue's order, ageing and moves. A card has 100 usable, and `ageing` is an hour."""

import math
import random
from dataclasses import replace

import pytest

from jupyter_gpufrac.errors import BadInput
from jupyter_gpufrac.policy.admission.guarantees import admit, check_share
from jupyter_gpufrac.policy.jobs.placement import Cause
from jupyter_gpufrac.policy.jobs.queue import Backlog
from jupyter_gpufrac.policy.model.actions import Requeue, Start
from jupyter_gpufrac.policy.model.share import is_model, parse_share
from jupyter_gpufrac.policy.model.state import Claim, Gpu, QueuedJob, State
from jupyter_gpufrac.policy.plan import plan, waits

from .world import SETTINGS, World

HOUR = 3600


class Queue(World):
    def __init__(self, gpus=1):
        super().__init__(gpus)
        self.backlog = Backlog()

    def add(self, size, user="one", priority=0, time_limit=math.inf, restartable=False, firm=False):
        self.now += 0.01
        name, share = f"job{next(self._ids)}", parse_share(size, priority=priority)
        self.backlog.add(
            QueuedJob(name, share, firm, True, self.now, restartable, user, time_limit), self.now
        )
        return name

    def step(self):
        self.queue = list(self.backlog.window)
        planned = super().step()
        for name, claim in list(self.claims.items()):
            if claim.job and not claim.processes:
                self.backlog.remove(name, self.now)
                self.claims[name] = replace(claim, movable=claim.restartable)
                self.allocate(self.spawn(name), claim.reservation)
        return planned

    def running(self, *names):
        return [name in self.claims and not self.claims[name].paused for name in names]

    def why(self, name):
        return waits(self.state, self.now)[name]


def order_of(world, names):
    order = []
    for _ in names:
        world.settle()
        (name,) = world.claims
        order.append(names.index(name))
        world.end(name)
    return order


def test_a_higher_priority_goes_first_and_then_whoever_has_used_least():
    world = Queue()
    world.use = {"heavy": 50, "light": 2}
    names = [
        world.add(1, "heavy"),
        world.add(1, "light", -1),
        world.add(1, "light"),
        world.add(1, "heavy", 1),
    ]
    assert order_of(world, names) == [3, 2, 0, 1]


def test_users_alternate_however_many_jobs_one_queued_first():
    world = Queue()
    many = [world.add(0.25, "first") for _ in range(100)]
    few = [world.add(0.25, "second") for _ in range(3)]
    world.settle()
    assert set(world.claims) == {*many[:2], *few[:2]}


def test_a_low_priority_gains_with_age():
    world = Queue()
    low = world.add(1, "patient", -1)
    world.now += 2 * HOUR
    assert order_of(world, [low, world.add(1, "newcomer")]) == [0, 1]


def test_a_small_job_far_back_fills_a_gap():
    world = Queue()
    for _ in range(1000):
        world.add(0.7)
    small = world.add(0.3)
    world.settle()
    assert (world.running(small), len(world.claims), len(world.backlog.window) < 20) == (
        [True],
        2,
        True,
    )


def test_a_job_that_has_aged_pauses_those_that_passed_it_but_not_those_before_it():
    world = Queue()
    before = world.add(0.3, "small")
    world.settle()
    whole, passer = world.add(1, "big"), world.add(0.3, "small")
    world.settle()
    world.settle(HOUR)
    assert world.running(before, passer, whole) == [True, True, False]
    world.end(before)
    world.settle()
    assert world.running(passer, whole) == [False, True]
    world.end(whole)
    world.settle(SETTINGS.min_stay)
    assert world.running(passer) == [True]


def test_on_a_held_gpu_only_a_job_that_will_have_ended_in_time_starts():
    world = Queue()
    world.add(0.3, "small", time_limit=3 * HOUR)
    world.settle()
    whole = world.add(1, "big")
    world.settle(HOUR + 1)
    limits = (math.inf, 2.5 * HOUR, HOUR)
    open_ended, long, short = (world.add(0.2, "small", time_limit=limit) for limit in limits)
    world.settle()
    assert world.running(open_ended, long, short) == [False, False, True]
    assert (world.why(whole).reserved, world.why(long).cause) == (("GPU-0",), Cause.RESERVED)


def test_a_hold_is_given_up_once_only_a_busy_owner_has_been_in_the_way_for_long():
    world = Queue()
    first = world.add(0.3, "small")
    world.settle()
    world.add(1, "big")
    world.settle(HOUR + 1)
    world.cell(world.holding(world.notebook(25), 20), True)
    world.end(first)
    second = world.add(0.3, "small")
    world.settle()
    assert world.running(second) == [False]
    world.settle(HOUR + 1)
    assert world.running(second) == [True]


@pytest.mark.parametrize("seed", range(3))
def test_a_whole_gpu_job_starts_in_bounded_time_under_a_stream_of_small_ones(seed):
    rng, world, ends = random.Random(seed), Queue(2), {}
    world.host_ram = 220
    for _ in range(12):
        world.add(f"{rng.randint(10, 40)}%", "stream")
    world.settle()
    whole, asked_at = world.add(1, "big"), world.now
    world.use = {"big": 1000}
    while whole not in world.claims:
        assert world.now - asked_at < 3 * HOUR
        for name, claim in list(world.claims.items()):
            if (
                claim.reserved
                and ends.setdefault(name, world.now + rng.uniform(0, HOUR)) < world.now
            ):
                world.end(name)
                world.add(f"{rng.randint(10, 40)}%", "stream")
        world.settle(300)


@pytest.mark.parametrize("firm", [False, True])
def test_small_guaranteed_jobs_cannot_starve_a_whole_gpu_job_either(firm):
    world = Queue()
    first = world.add(0.3, "small", firm=True)
    world.settle()
    whole = world.add(1, "big", firm=firm)
    world.settle(HOUR + 1)
    second = world.add(0.3, "small", firm=True)
    world.settle()
    assert world.running(second) == [False]
    world.end(first)
    world.settle()
    assert whole in world.claims


@pytest.mark.parametrize("flaw", ["no handoff", "too little RAM"])
def test_a_job_that_could_never_start_keeps_nothing_from_others(flaw):
    world = Queue()
    world.holding(world.notebook(50), 45)
    if flaw == "no handoff":
        world.gpus = (replace(world.gpus[0], handoff=False),)
    world.host_ram = 120 if flaw == "too little RAM" else math.inf
    whole = world.add(1, "big")
    world.settle(HOUR + 1)
    small = world.add(0.3, "small")
    world.settle()
    assert (world.running(whole, small), world.reserved_gpus) == ([False, True], None)


def two_half_full_cards(ran, **traits):
    world = Queue(2)
    fillers = []
    for _ in range(2):
        fillers.append(world.add(0.7))
        small = world.add(0.3, **traits)
        world.settle()
    for filler in fillers:
        world.end(filler)
    world.settle(ran)
    return world, small


@pytest.mark.parametrize(
    ("ran", "traits", "moves"),
    [
        (600, {"restartable": True}, 1),
        (600, {}, 0),
        (3000, {"restartable": True, "time_limit": 3100}, 0),  # it would lose 3000 s to gain 100
    ],
)
def test_a_restartable_job_is_moved_for_a_big_one_when_that_gains_more_than_it_loses(
    ran, traits, moves
):
    world, _ = two_half_full_cards(ran, **traits)
    whole = world.add(1, "big")
    assert sum(isinstance(action, Requeue) for action in world.settle()) == moves
    assert world.running(whole) == [bool(moves)]


def test_draining_moves_a_restartable_job_only_if_it_has_somewhere_to_go():
    for other_is_drained in (True, False):
        world, small = two_half_full_cards(60, restartable=True)
        own = world.claims[small].gpu
        world.gpus = tuple(
            replace(g, drained=g.uuid == own or other_is_drained) for g in world.gpus
        )
        assert world.settle() == [Requeue(small, move=True)] * (not other_is_drained)


def test_a_card_that_cannot_be_read_for_a_moment_has_no_job_moved_off_it():
    world, small = two_half_full_cards(60, restartable=True)
    own = world.claims[small].gpu
    world.gpus = tuple(
        replace(g, drained=g.uuid == own, readable=g.uuid != own) for g in world.gpus
    )
    assert world.settle() == []


def test_a_job_is_not_resumed_if_the_idle_would_take_the_ram_to_pause_it_again():
    world = Queue()
    owner = world.holding(world.notebook(50), 45)
    job = world.add(0.8)
    world.settle(20)
    world.call(owner)
    world.settle()
    world.host_ram = 40
    world.settle(20)
    assert world.running(job) == [False]
    world.host_ram = 50
    world.settle(20)
    assert world.running(job) == [True]


def test_at_most_half_of_the_ram_is_kept_for_an_aged_job():
    world = Queue()
    world.change(world.holding(world.notebook(100), 45), grant=45)
    world.add(0.9)
    world.now += 2 * HOUR
    small = world.add(0.2, user="two")
    world.queue, world.host_ram = list(world.backlog.window), 150
    busy = [replace(claim, idle_after=math.inf) for claim in world.state.claims]
    state = replace(world.state, claims=tuple(busy))
    started = [action.claim.id for action in plan(state, world.now) if isinstance(action, Start)]
    assert started == [small]


def test_a_share_goes_where_it_leaves_a_gap_that_others_can_use():
    gpus = tuple(Gpu(name, 1000, 1) for name in "abc")
    sizes = {"a": [300, 300], "b": [450], "c": [300] * 3}
    claims = tuple(
        Claim(f"{g}{i}", g, size, size) for g in sizes for i, size in enumerate(sizes[g])
    )
    # The tightest fit is a, where the 150 left would be of use to nobody. On b, 300 is left.
    assert admit(State(SETTINGS, gpus, claims), parse_share(0.25)).uuid == "b"


@pytest.mark.parametrize(
    ("wanted", "matches"),
    [
        ("a100", True),
        ("A100 40GB", True),
        ("a100-40gb", True),
        ("a10", False),
        ("a100-80gb", False),
    ],
)
def test_a_model_is_named_by_whole_words(wanted, matches):
    assert is_model("NVIDIA A100-SXM4-40GB", wanted) is matches
    assert is_model("NVIDIA GeForce RTX 4090", "rtx4090")


def test_a_model_or_a_count_that_the_node_lacks_is_refused_with_what_it_has():
    gpus = [
        Gpu("a", 100, 1, name="Tesla T4"),
        Gpu("b", 200, 1, name="A100"),
        Gpu("c", 200, 1, name="A100"),
    ]
    with pytest.raises(BadInput, match="one of these names: A100, Tesla T4"):
        check_share(gpus, parse_share(0.5, model="h100"))
    with pytest.raises(BadInput, match=r"at most 2 of one model\. Write 3% .* 3GiB"):
        check_share(gpus, parse_share(3))

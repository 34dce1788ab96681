"""MIG's policy, against a card that refuses what a real one would."""

import math
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jupyter_gpufrac.errors import Unavailable
from jupyter_gpufrac.policy.jobs.life_cycle import requeued
from jupyter_gpufrac.policy.jobs.queue import Backlog
from jupyter_gpufrac.policy.mig.admission import admit_to_instance
from jupyter_gpufrac.policy.mig.fitting import smallest
from jupyter_gpufrac.policy.model.actions import AwaitSlots, Create, Destroy, Requeue, Start
from jupyter_gpufrac.policy.model.mig_layout import Instance
from jupyter_gpufrac.policy.model.share import parse_share
from jupyter_gpufrac.policy.model.state import Claim, Process, QueuedJob, Settings, State
from jupyter_gpufrac.policy.model.transitions import apply
from jupyter_gpufrac.policy.plan import plan
from jupyter_gpufrac.replay.mig import mig_gpu_of
from jupyter_gpufrac.simulator import MODELS

CARD = mig_gpu_of("0", MODELS["a100-40gb"])
SLOTS = CARD.mig.slots
NAMES = list(dict.fromkeys(slot.profile for slot in SLOTS))
AGEING = 100


def slot(profile, start):
    return next(s for s in SLOTS if (s.profile, s.start) == (profile, start))


class Node:
    """Each step takes a second. A change takes one, and so does a job that is told to stop."""

    def __init__(self, gpus=1, admins=None):
        self.instances = {str(n): [] for n in range(gpus)}
        self.instances["0"] += [Instance(admins, ours=False)] if admins else []
        self.claims, self.jobs, self.ends, self.awaited_slots = {}, {}, {}, {}
        self.backlog, self.now, self.started, self.stops = Backlog(), 0, {}, {}

    @property
    def state(self):
        gpus = tuple(
            replace(CARD, uuid=uuid, mig=replace(CARD.mig, instances=tuple(there)))
            for uuid, there in self.instances.items()
        )
        claims, queue = tuple(self.claims.values()), self.backlog.window
        return State(Settings(0, 60, AGEING), gpus, claims, queue, awaited_slots=self.awaited_slots)

    def submit(self, profile, work=math.inf, restartable=False, user="one", firm=False):
        name = f"{len(self.jobs):04}"
        job = QueuedJob(name, parse_share(profile), firm, True, self.now, restartable, user)
        self.jobs[name] = job, work
        self.backlog.add(job, self.now)
        return name

    def spawn(self, profile, busy=False):
        gpu, at = admit_to_instance(self.state, parse_share(profile), self.state.gpus, self.now)
        name, processes = f"nb{self.now}-{len(self.claims)}", (Process(1),) * busy
        self.claims[name] = Claim(
            name, gpu, at.size, at.size, 5, since=self.now, slot=at, processes=processes
        )
        return name

    def on(self, gpu, at):
        return [c for c in self.claims.values() if c.gpu == gpu and c.slot.mask & at.mask]

    def carry_out(self, action):
        match action:
            case AwaitSlots(awaited_slots):
                self.awaited_slots = awaited_slots
            case Create(gpu, at):
                assert at in SLOTS
                assert not any(each.slot.mask & at.mask for each in self.instances[gpu])
                self.instances[gpu].append(Instance(at))
            case Destroy(gpu, at):
                assert not any(claim.slot == at for claim in self.on(gpu, at))
                wanted = [
                    *self.awaited_slots.values(),
                    *((c.gpu, c.slot) for c in self.claims.values()),
                ]
                assert any(where == gpu and other.mask & at.mask for where, other in wanted)
                self.instances[gpu].remove(Instance(at))  # which the admin's is not
            case Requeue(name):
                assert self.claims[name].job
                assert self.claims[name].movable
                self.claims[name] = apply(self.claims[name], action, self.state.settings, self.now)
                self.stops[name] = self.stops.get(name, 0) + 1
            case Start(claim):
                assert claim.slot in [each.slot for each in self.instances[claim.gpu]]
                assert claim.slot.profile == self.jobs[claim.id][0].share.size.profile
                for owner in self.on(claim.gpu, claim.slot):
                    assert claim.restartable
                    assert owner.slot == claim.slot
                    assert (owner.job, owner.processes) == (False, ())
                self.claims[claim.id] = claim
                self.backlog.remove(claim.id, self.now)
                self.started.setdefault(claim.id, self.now)
                self.ends[claim.id] = self.now + self.jobs[claim.id][1]
            case _:
                raise AssertionError(action)

    def run(self, seconds=4):
        for _ in range(seconds):
            self.now += 1
            for name, claim in list(self.claims.items()):
                if claim.stopping or self.ends.get(name, math.inf) <= self.now:
                    del self.claims[name]
                if claim.stopping:
                    job, work = self.jobs[name]
                    self.jobs[name] = requeued(job), work
                    self.backlog.add(requeued(job), self.now)
            for action in plan(self.state, self.now):
                self.carry_out(action)
            for claim in self.claims.values():
                rivals = [c for c in self.on(claim.gpu, claim.slot) if c.job == claim.job]
                assert rivals == [claim]

    def at(self, name):
        claim = self.claims.get(name)
        return claim and (claim.gpu, claim.slot.start)


profiles = st.sampled_from(NAMES)
events = st.one_of(
    st.tuples(
        st.just("submit"),
        profiles,
        st.integers(1, 30),
        st.booleans(),
        st.sampled_from("ab"),
        st.booleans(),
    ),
    st.tuples(st.just("submit"), profiles, st.integers(10, 30), st.just(True)),
    st.tuples(st.just("spawn"), profiles, st.booleans()),
    st.tuples(st.just("run"), st.integers(1, 12)),
    st.tuples(st.sampled_from(["stop", "use"])),
)


@settings(max_examples=120)
@given(
    st.integers(1, 3),
    st.sampled_from([None, None, *SLOTS[:-1]]),
    st.lists(events, min_size=15, max_size=40),
)
@pytest.mark.thorough
def test_nothing_overlaps_every_placement_is_legal_and_all_that_can_run_does(gpus, admins, story):
    node = Node(gpus, admins)
    for verb, *arguments in story:
        owners = [claim for claim in node.claims.values() if not claim.job]
        if verb == "stop" and owners:
            del node.claims[owners[0].id]
        elif verb == "use" and owners:
            node.claims[owners[-1].id] = replace(owners[-1], processes=(Process(1),))
            node.run(2)
            assert [c.id for c in node.on(owners[-1].gpu, owners[-1].slot)] == [owners[-1].id]
        elif verb not in ("stop", "use"):
            try:
                getattr(node, verb)(*arguments)
            except Unavailable:
                assert verb == "spawn"
    node.run(10)
    for owner in [claim for claim in node.claims.values() if not claim.job]:
        assert owner.slot in [each.slot for each in node.instances[owner.gpu]]
        del node.claims[owner.id]
    possible = {each.profile for gpu in node.state.gpus for each in gpu.mig.possible}
    due = {name for name, (job, _) in node.jobs.items() if job.share.size.profile in possible}
    while not due <= node.started.keys():
        node.run()
        assert node.now < 5000


@settings(max_examples=25)
@given(st.integers(1, 2), st.sampled_from(NAMES[2:]), st.randoms(use_true_random=False))
@pytest.mark.thorough
def test_an_endless_stream_of_small_jobs_starves_no_large_one(gpus, large, rng):
    node = Node(gpus)
    for _ in range(7 * gpus):
        node.submit("1g.5gb", rng.randint(20, 40), user="stream")
    node.run(10)
    waiting = node.submit(large, 5, user="patient")
    while waiting not in node.started:
        while len(node.backlog) < 5:
            node.submit("1g.5gb", rng.randint(20, 40), user="stream")
        node.run(1)
        assert node.now < AGEING + 70


@pytest.mark.parametrize(
    ("amount", "profile"),
    [
        ("0.01", "1g.5gb"),
        ("1/8", "1g.5gb"),
        ("5GiB", "1g.10gb"),
        ("0.5", "3g.20gb"),
        ("0.51", "7g.40gb"),
    ],
)
def test_an_amount_is_rounded_up_to_the_smallest_that_holds_it(amount, profile):
    assert smallest(CARD, parse_share(amount)).profile == profile


def test_small_instances_leave_the_only_place_for_a_4g_free():
    for profile in NAMES[:4]:
        node = Node()
        small, big = node.submit(profile), node.submit("4g.20gb")
        node.run()
        assert (node.at(small)[1] >= 4, node.at(big)) == (True, ("0", 0))


def test_load_is_spread_unless_that_would_fragment_a_card():
    def gpus_of_pool(*profiles):
        node = Node(2)
        names = [node.submit(profile) for profile in profiles]
        node.run()
        return [node.at(name)[0] for name in names]

    assert gpus_of_pool("4g.20gb", "3g.20gb") == ["0", "1"]
    assert gpus_of_pool("1g.5gb", "1g.5gb") == ["0", "0"]
    node = Node(2)
    assert [node.at(node.spawn(name))[0] for name in ("4g.20gb", "3g.20gb")] == ["0", "0"]


def test_a_job_is_moved_only_if_that_gains_more_than_it_loses():
    def stops(small_ran):
        node = Node(2)
        for name, gpu, at, ran in [
            ("old", "1", slot("4g.20gb", 0), 10),
            ("small", "0", slot("2g.10gb", 0), small_ran),
        ]:
            node.instances[gpu].append(Instance(at))
            node.claims[name] = Claim(
                name, gpu, 0, 1, job=True, slot=at, movable=name == "small", running_since=-ran
            )
        node.jobs["small"] = QueuedJob("small", parse_share("2g.10gb"), False, True, 0), math.inf
        node.submit("4g.20gb")
        node.run(1)
        return node.stops

    assert (stops(1), stops(1000)) == ({"small": 1}, {})

"""The promises, where claims of two whole GPUs share three GPUs with smaller ones at random."""

from contextlib import suppress
from dataclasses import replace

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from jupyter_gpufrac.errors import Unavailable
from jupyter_gpufrac.policy.admission.guarantees import admit_several, sizes_on
from jupyter_gpufrac.policy.model.actions import Park, Refuse, Start
from jupyter_gpufrac.policy.model.share import parse_share
from jupyter_gpufrac.policy.model.state import NEVER, Activity, Claim, Phase, QueuedJob
from jupyter_gpufrac.policy.model.transitions import on_each_gpu
from jupyter_gpufrac.policy.plan import plan

from .test_promises import ON_CARD, ONE_SECOND, PICK, SIZES
from .world import IDLE_AFTER, SETTINGS, World

TWO_GPUS = parse_share("2", "2")


class SeveralGpus(World):
    @property
    def state(self):
        state = super().state
        claims = (replace(claim, activity=self._activity_of(claim)) for claim in state.claims)
        return replace(state, claims=tuple(part for c in claims for part in on_each_gpu(c)))

    def _activity_of(self, claim):
        return Activity(max((p.activity.last_at for p in claim.processes), default=NEVER))

    def notebook_of_two(self):
        gpus = admit_several(self.state, TWO_GPUS, self.gpus)
        name, uuids = f"nb{next(self._ids)}", tuple(gpu.uuid for gpu in gpus)
        size, limit = sizes_on(gpus[0], TWO_GPUS)
        claim = Claim(name, uuids[0], size, limit, IDLE_AFTER, reservation=size, gang=uuids)
        self.claims[name] = claim
        return name

    def submit_for_two(self, guaranteed):
        self.queue.append(QueuedJob(f"job{next(self._ids)}", TWO_GPUS, guaranteed, True, self.now))

    def taken(self, claim):
        """A process of a claim of several GPUs may have put its memory on any of them."""
        real = sum(self.real[p.pid] for p in claim.processes if p.phase in ON_CARD)
        return max(claim.reserved_now, 100 if claim.gang and real else real)

    def carry_out(self, action):
        if isinstance(action, Park | Refuse):
            claim, process = self.find(action.pid)
            if isinstance(action, Park):
                assert not (claim.job and claim.guarantee), "a guaranteed job was paused"
            elif claim.gang:
                others = sum(p.grant for p in claim.processes if p is not process)
                assert others + process.want > claim.limit, "promise 2: refused within its GPUs"
        super().carry_out(action)
        for gpu in self.gpus:
            there = [c for c in self.claims.values() if gpu.uuid in (c.gang or [c.gpu])]
            assert sum(map(self.taken, there)) <= 100, "promise 4: a GPU is overfull"
            assert sum(c.guarantee for c in there) <= 100, "promise 2: a GPU is over-promised"
        if isinstance(action, Start):
            self.allocate(self.spawn(action.claim.id), action.claim.limit // 2)

    def hurry(self, pick):
        """Plan for one GPU alone, as a crowded broker does when someone there has just asked."""
        for action in plan(self.state, self.now, {self.gpus[pick % len(self.gpus)].uuid}):
            self.carry_out(action)


class Node(RuleBasedStateMachine):
    @initialize(owned=st.booleans())
    def boot(self, owned):
        self.world = SeveralGpus(3)
        if owned:
            self.start_notebook_of_two(50)

    def pid(self, pick):
        return list(self.world.real)[pick % len(self.world.real)]

    def claim(self, pick):
        return list(self.world.claims)[pick % len(self.world.claims)]

    with_processes = precondition(lambda self: self.world.real)
    with_claims = precondition(lambda self: self.world.claims)

    @rule(size=SIZES)
    def start_notebook_of_two(self, size):
        with suppress(Unavailable):
            self.world.allocate(self.world.spawn(self.world.notebook_of_two()), 2 * size)

    @rule(first=SIZES, second=SIZES, size=SIZES)
    def start_notebook(self, first, second, size):
        if claim := self.world.notebook(min(first, second), max(first, second)):
            self.world.allocate(self.world.spawn(claim), size)

    @rule(size=SIZES)
    def start_server_that_borrows(self, size):
        self.world.allocate(self.world.spawn(self.world.server(0, 100)), size)

    @rule(size=SIZES)
    def submit(self, size):
        self.world.submit(size)

    @rule(guaranteed=st.sampled_from([False, False, True]))
    def submit_for_two(self, guaranteed):
        self.world.submit_for_two(guaranteed)

    @with_claims
    @rule(pick=PICK, size=SIZES)
    def start_process(self, pick, size):
        self.world.allocate(self.world.spawn(self.claim(pick)), size)

    @with_claims
    @rule(pick=PICK)
    def end_claim(self, pick):
        self.world.end(self.claim(pick))

    @with_processes
    @rule(pick=PICK, size=SIZES, grow=st.booleans())
    def use_memory(self, pick, size, grow):
        (self.world.allocate if grow else self.world.free)(self.pid(pick), size)

    @with_processes
    @rule(pick=PICK, what=st.sampled_from(["call", "call", "answer", "answer", "exit"]))
    def act(self, pick, what):
        getattr(self.world, what)(self.pid(pick))

    @with_processes
    @rule(pick=PICK)
    def ask_to_park(self, pick):
        claim, process = self.world.find(self.pid(pick))
        if not claim.job and process.phase is Phase.RUNNING and process.used:
            self.world.change(process.pid, park_asked=True)

    @rule(seconds=st.sampled_from([0.5, 3, 11, 31]))
    def time_passes(self, seconds):
        self.world.now += seconds

    @rule(seconds=st.sampled_from([1.1, 11, 31]))
    def everyone_answers(self, seconds):
        self.world.settle()
        self.world.settle(seconds)

    @with_processes
    @rule(pick=PICK, size=SIZES, busy=st.lists(PICK, max_size=3), hurried=PICK)
    def an_owner_waits_only_for_the_moves_that_it_needs(self, pick, size, busy, hurried):
        """Moves take a second each, while some of the others keep calling."""
        world, pid = self.world, self.pid(pick)
        claim, process = world.find(pid)
        others = [p for p in claim.processes if p.pid != pid]
        spoken_for = sum(max(p.grant, p.want) for p in others) + world.real[pid]
        left = claim.guarantee * claim.count - spoken_for
        if left <= 0 or process.want:
            return
        wanted = world.real[pid] + min(size, left)
        # Each process may finish a move and make one more, and each GPU may have a grace run on.
        deadline = world.now + 2 * len(world.real) + claim.count * SETTINGS.grace_run + 3
        world.real_costs, callers = ONE_SECOND, [self.pid(each) for each in busy]
        for own in claim.processes:
            world.change(own.pid, park_asked=False)
        while world.real[pid] < wanted:
            assert world.now < deadline, "promise 2: an owner waited for more than its moves"
            world.now += 0.25
            for caller in callers:
                world.call(caller)
            if not world.process(pid).want:
                world.allocate(pid, wanted - world.real[pid])
            world.answer_in_time()
            world.hurry(hurried)
            world.step()

    @rule()
    def every_job_ends_once_the_notebooks_are_left_alone(self):
        world = self.world
        for _ in range(3 * (len(world.queue) + len(world.claims)) + 3):
            world.settle(SETTINGS.max_wait + 1)
            for job in [claim for claim in world.claims.values() if claim.job]:
                if not job.paused and all(p.phase is Phase.RUNNING for p in job.processes):
                    world.end(job.id)
        assert not any(claim.job for claim in world.claims.values()), "a job stayed paused"
        assert all(job.guaranteed for job in world.queue), "a job never started"

    @invariant()
    def every_plan_keeps_the_promises(self):
        self.world.now += 0.001
        self.world.step()


TestPromisesOnSeveralGpus = Node.TestCase
TestPromisesOnSeveralGpus.settings = settings(max_examples=100, stateful_step_count=40)

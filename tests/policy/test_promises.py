"""Promises 1 to 5, checked on every plan while notebooks, jobs, gates and time act at random.

The checks work from what processes really hold, not from the policy's own sums.
"""

from contextlib import suppress

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from jupyter_gpufrac.errors import Unavailable
from jupyter_gpufrac.policy.model.actions import (
    Grant,
    Park,
    Pin,
    Refuse,
    Requeue,
    Resume,
    Start,
    Unreserve,
)
from jupyter_gpufrac.policy.model.costs import Cost, MoveCosts
from jupyter_gpufrac.policy.model.state import Phase

from .world import IDLE_AFTER, SETTINGS, World

PICK = st.integers(0, 7)
SIZES = st.sampled_from([5, 10, 20, 25, 40, 50, 80])
ONE_SECOND = MoveCosts(Cost(1, 0), Cost(1, 0))
ON_CARD = (Phase.RUNNING, Phase.PARKING, Phase.RESUMING)


class CheckedWorld(World):
    def on_card(self, claim, phases=ON_CARD, without=None):
        return sum(
            self.real[p.pid] for p in claim.processes if p.phase in phases and p.pid != without
        )

    def taken(self, claim, phases=ON_CARD):
        return max(self.on_card(claim, phases), claim.reservation if claim.reserved else 0)

    def room(self, uuid, phases=ON_CARD):
        return 100 - sum(self.taken(c, phases) for c in self.claims.values() if c.gpu == uuid)

    def cushions(self, uuid, borrower):
        """What a borrower must leave free for the other owners who are at work."""
        others = (c for c in self.claims.values() if c.gpu == uuid and c is not borrower)
        return sum(claim.cushion(self.taken(claim), self.now) for claim in others)

    def needs(self, uuid):
        """(claim or None, process or None, bytes) for all who wait with good cause on this GPU."""
        found = [(None, None, job.share.size.of(100)) for job in self.queue if not job.guaranteed]
        for claim in (claim for claim in self.claims.values() if claim.gpu == uuid):
            if claim.reservation and not claim.reserved:
                whole = sum(self.real[p.pid] for p in claim.processes)
                found.append((claim, None, max(claim.reservation, whole)))
                continue
            for p in claim.processes:
                long_cell = p.activity.busy and self.now - max(p.activity.cell_at, p.moved_at) >= 2
                if p.phase is Phase.RUNNING and p.want:
                    found.append((claim, p, p.want - self.real[p.pid]))
                elif p.phase is Phase.PARKED and (p.woken_at is not None or long_cell):
                    found.append((claim, p, self.real[p.pid]))
        return found

    def step(self):
        planned = self.plan()
        moves = [action for action in planned if isinstance(action, Park | Unreserve)]
        unchecked = {self._claim_of(move).gpu for move in moves}
        for action in planned:
            if action in moves and (uuid := self._claim_of(action).gpu) in unchecked:
                unchecked.remove(uuid)
                self._check_parks(uuid, [m for m in moves if self._claim_of(m).gpu == uuid])
            self._check_refusal(action)
            self.carry_out(action)
            self._check_room()
            self._check_bounds(action)
        return planned

    def _claim_of(self, move):
        return self.claims[move.claim] if isinstance(move, Unreserve) else self.find(move.pid)[0]

    def _check_refusal(self, action):
        if not isinstance(action, Refuse):
            return
        claim, process = self.find(action.pid)
        # A process that was trimmed after the call began did use all of its grant at that moment.
        at_most = sum(
            p.want
            if p is process and p.want
            else p.grant
            if p.trimmed_at >= process.asked_at
            else self.real[p.pid]
            for p in claim.processes
        )
        assert at_most > claim.guarantee or not claim.guarantee, "promise 2: refused within it"

    def _check_room(self):
        for gpu in self.gpus:
            claims = [claim for claim in self.claims.values() if claim.gpu == gpu.uuid]
            granted = sum(p.grant for c in claims for p in c.processes if p.phase in ON_CARD)
            assert granted <= 100, "promise 4: more is granted or restored than the card holds"
            assert self.room(gpu.uuid) >= 0, "promise 4: a reservation is not backed"
            assert sum(claim.guarantee for claim in claims) <= 100, "promise 2: over-promised"

    def _check_bounds(self, action):
        """A claim that was shrunk may be above them, but is given nothing more while it is."""
        if isinstance(action, Grant | Pin):
            claim, process = self.find(action.pid)
            granted = sum(p.grant for p in claim.processes)
            assert isinstance(action, Pin) or granted <= claim.limit, "promise 3"
            if process.pinned and not claim.restartable:
                assert sum(p.grant for p in claim.processes if p.pinned) <= claim.guarantee
        if isinstance(action, Requeue):
            claim = self.claims[action.claim]
            assert claim.restartable, "promise 1: it did not say that it may be stopped"
            assert any(p.pinned for p in claim.processes), "promise 1: it could have been parked"
            assert any(c and (c.guarantee or c.server) for c, *_ in self.needs(claim.gpu)), (
                "stopped for a loan"
            )

    def _check_parks(self, uuid, moves):
        parked = [self.find(move.pid) for move in moves if isinstance(move, Park)]
        assert not any(p.pinned for _, p in parked), "promise 1: parking would destroy it"
        unasked = [(claim, p) for claim, p in parked if not p.park_asked]
        paused = [self.claims[move.claim] for move in moves if isinstance(move, Unreserve)]
        if not (unasked or paused):
            return
        needs = self.needs(uuid)
        assert needs, "promise 5: parked for nobody"
        staying = (Phase.RUNNING, Phase.RESUMING)
        claims = [c for c in self.claims.values() if c.gpu == uuid and not c.stopping]

        def held(claim):
            granted = sum(p.grant for p in claim.processes if p.phase in staying)
            return max(granted, claim.reservation if claim.reserved else 0)

        leaving = {p.pid for _, p in parked if p.park_asked}  # whatever they hold
        assert not any(
            p.phase is Phase.RUNNING and p.grant and self.now - p.trimmed_at > 1 and not p.want
            for c in claims
            for p in c.processes
            if p.pid not in leaving
        ), "promise 5: parked on old figures"
        short = sum(size for *_, size in needs) - (100 - sum(map(held, claims)))
        # A borrower must also leave each active owner's cushion free.
        cushions = sum(c.cushion(held(c), self.now) for c in claims)
        for_owners = all(c and held(c) + size <= c.guarantee for c, *_, size in needs)
        short += 0 if for_owners else cushions
        assert short > 0, "promise 5: parked though there was room"
        if len(needs) == 1 and len(unasked) == len(parked):
            sizes = [*map(held, paused), *(p.grant for c, p in unasked if not c.reservation)]
            assert sum(sizes) - min(sizes) < short, "promise 5: more was parked than needed"
        if not any(claim and (claim.guarantee or claim.server) for claim, *_ in needs):
            assert not paused, "a borrower paused a borrower"
            for _, p in unasked:
                idle = not p.activity.busy and self.now - p.activity.last_at >= IDLE_AFTER
                assert idle, "promise 2: an active notebook was parked for a borrower"


class Node(RuleBasedStateMachine):
    new_world = CheckedWorld

    @initialize(
        gpus=st.sampled_from([1, 1, 2]), shares=st.lists(st.tuples(SIZES, SIZES), max_size=3)
    )
    def boot(self, gpus, shares):
        self.world = self.new_world(gpus)
        for first, second in shares:
            self.start_notebook(first, second, min(first, second))

    def pid(self, pick):
        return list(self.world.real)[pick % len(self.world.real)]

    def claim(self, pick):
        return list(self.world.claims)[pick % len(self.world.claims)]

    with_processes = precondition(lambda self: self.world.real)
    with_claims = precondition(lambda self: self.world.claims)

    @rule(first=SIZES, second=SIZES, size=SIZES)
    def start_notebook(self, first, second, size):
        if claim := self.world.notebook(min(first, second), max(first, second)):
            self.world.allocate(self.world.spawn(claim), size)

    @rule(first=SIZES, second=SIZES, kind=st.sampled_from(["", "", "guaranteed", "restartable"]))
    def submit(self, first, second, kind):
        self.world.submit(first, max(first, second), kind == "guaranteed", kind == "restartable")
        for action in self.world.step():
            if isinstance(action, Start):
                self.world.allocate(self.world.spawn(action.claim.id), first - 1)

    @with_claims
    @rule(pick=PICK, size=SIZES)
    def start_process(self, pick, size):
        self.world.allocate(self.world.spawn(self.claim(pick)), size)

    @with_claims
    @rule(pick=PICK, first=SIZES, second=SIZES)
    def resize(self, pick, first, second):
        with suppress(Unavailable):
            self.world.resize(self.claim(pick), min(first, second), max(first, second))

    @with_claims
    @rule(pick=PICK)
    def end_claim(self, pick):
        self.world.end(self.claim(pick))

    @with_processes
    @rule(pick=PICK, size=SIZES, grow=st.sampled_from([True, True, False]))
    def use_memory(self, pick, size, grow):
        (self.world.allocate if grow else self.world.free)(self.pid(pick), size)

    @with_processes
    @rule(pick=PICK, what=st.sampled_from(["call", "call", "answer", "answer", "pin", "exit"]))
    def act(self, pick, what):
        getattr(self.world, what)(self.pid(pick))

    @with_processes
    @rule(pick=PICK, busy=st.booleans())
    def cell(self, pick, busy):
        self.world.cell(self.pid(pick), busy)

    @with_processes
    @rule(pick=PICK)
    def ask_to_park(self, pick):
        claim, process = self.world.find(self.pid(pick))
        if not claim.job and process.phase is Phase.RUNNING and not process.pinned:
            self.world.change(process.pid, park_asked=True)

    @rule(seconds=st.sampled_from([0.5, 3, 11, 31]))
    def time_passes(self, seconds):
        self.world.now += seconds

    @rule(seconds=st.sampled_from([1.1, 11, 31]))
    def everyone_answers(self, seconds):
        world = self.world
        world.settle()
        world.settle(seconds)
        for gpu in world.gpus:
            turn = any(
                p.grace_until > world.now for c in world.claims.values() for p in c.processes
            )
            for claim, process, size in world.needs(gpu.uuid):
                is_owed = process and world.on_card(claim) + size <= claim.guarantee
                rests = claim and any(p.rest_until > world.now for p in claim.processes)
                rests = rests or (gpu.protection.unlent_until > world.now and not is_owed)
                room = world.room(gpu.uuid) - (0 if is_owed else world.cushions(gpu.uuid, claim))
                assert size > room or rests, "promise 5: it waits in spite of room"
                if is_owed:
                    assert turn, "promise 2: a guarantee waits, and not for a burster's turn"

    @with_processes
    @rule(pick=PICK)
    def a_parked_notebook_gets_the_card_in_the_end(self, pick):
        world, pid = self.world, self.pid(pick)
        claim, process = world.find(pid)
        blocked = any(p.pinned for c in world.claims.values() for p in c.processes)
        blocked |= any(c.job and c.guarantee for c in world.claims.values())
        if process.phase is not Phase.PARKED or not claim.guarantee or blocked:
            return
        world.call(pid)
        deadline = world.now + SETTINGS.max_wait + (SETTINGS.min_stay + 1) * len(world.real)
        while not any(isinstance(a, Resume) and a.pid == pid for a in world.settle(1)):
            assert world.now < deadline, "a parked burster never got its turn"

    @with_processes
    @rule(pick=PICK, size=SIZES, busy=st.lists(PICK, max_size=3))
    def an_owner_waits_only_for_the_moves_that_it_needs(self, pick, size, busy):
        """Moves take a second each, one at a time, while some of the others keep calling."""
        world, pid = self.world, self.pid(pick)
        claim, process = world.find(pid)
        others = [p for p in claim.processes if p.pid != pid]
        spoken_for = sum(max(p.grant, p.want) for p in others) + world.real[pid]
        if claim.job or process.want or process.pinning or spoken_for >= claim.guarantee:
            return
        wanted = world.real[pid] + min(size, claim.guarantee - spoken_for)
        neighbours = [p for c in world.claims.values() if c.gpu == claim.gpu for p in c.processes]
        if any(p.pinned or p.pinning for p in neighbours):
            return
        # Each process may finish a move and make one more, and one grace run may be on.
        deadline = world.now + 2 * len(neighbours) + SETTINGS.grace_run + 3
        world.real_costs, callers = ONE_SECOND, [self.pid(each) for each in busy]
        world.change(pid, park_asked=False)
        while world.real[pid] < wanted:
            assert world.now < deadline, "promise 2: an owner waited for more than its moves"
            world.now += 0.25
            for caller in callers:
                world.call(caller)
            world.allocate(pid, wanted - world.real[pid])
            world.answer_in_time()
            world.step()

    @invariant()
    def every_plan_keeps_the_promises(self):
        self.world.now += 0.001
        self.world.step()


TestPromises = Node.TestCase
TestPromises.settings = settings(max_examples=250, stateful_step_count=40)

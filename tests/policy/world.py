"""A node with no driver and no clock: gates and moves as plain values, around the real `plan`.

What a process really uses (`real`) runs ahead of what the policy has been told, as it does live.
"""

from contextlib import suppress
from dataclasses import replace
from itertools import count

from jupyter_gpufrac.errors import Unavailable
from jupyter_gpufrac.policy.admission.first_call import place_at_first_call
from jupyter_gpufrac.policy.admission.guarantees import admit, sizes_on
from jupyter_gpufrac.policy.admission.resize import Change, Sizes, resized, room_to_grow
from jupyter_gpufrac.policy.admission.servers import Applicant, admit_borrower, admit_server
from jupyter_gpufrac.policy.admission.standing import review
from jupyter_gpufrac.policy.model import actions
from jupyter_gpufrac.policy.model.costs import Cost, MoveCosts
from jupyter_gpufrac.policy.model.share import Compute, parse_amount, parse_share, server_share
from jupyter_gpufrac.policy.model.state import (
    Activity,
    Claim,
    Gpu,
    Phase,
    Process,
    QueuedJob,
    Settings,
    State,
)
from jupyter_gpufrac.policy.model.transitions import NEXT_PHASES, apply, on_arrival, on_standing
from jupyter_gpufrac.policy.plan import plan

SETTINGS = Settings(min_stay=5, max_wait=30)
IDLE_AFTER = 10
QUICK = MoveCosts(Cost(0.01, 0), Cost(0.01, 0))


class World:
    def __init__(self, gpus=1, costs=QUICK, **traits):
        self.gpus = tuple(Gpu(f"GPU-{n}", 100, 1, costs=costs, **traits) for n in range(gpus))
        self.now, self._ids = 0.0, count(1)
        self.claims, self.queue, self.real = {}, [], {}
        self.host_ram, self.reserved_gpus, self.use = float("inf"), None, {}
        self.real_costs, self._moves, self._move_ends = costs, [], {}
        self.trimming = set()

    @property
    def state(self):
        return State(
            SETTINGS,
            self.gpus,
            tuple(
                replace(c, floats=not c.processes) if c.server else c for c in self.claims.values()
            ),
            tuple(self.queue),
            self.host_ram,
            self.use,
            self.reserved_gpus,
        )

    def find(self, pid):
        return next((c, p) for c in self.claims.values() for p in c.processes if p.pid == pid)

    def process(self, pid):
        return self.find(pid)[1]

    def change(self, pid, **changes):
        claim, old = self.find(pid)
        assert changes.get("phase", old.phase) in {old.phase, *NEXT_PHASES[old.phase]}
        processes = tuple(replace(p, **changes) if p is old else p for p in claim.processes)
        self.claims[claim.id] = replace(claim, processes=processes)

    def _stir(self, pid, **changes):
        self.change(pid, activity=replace(self.process(pid).activity, last_at=self.now, **changes))

    # What people and programs do

    def notebook(self, guarantee, limit=None):
        share = parse_share(f"{guarantee}%", f"{limit or guarantee}%")
        try:
            gpu = admit(self.state, share)
        except Unavailable:
            return None
        claim = Claim(
            f"nb{next(self._ids)}", gpu.uuid, *sizes_on(gpu, share), idle_after=IDLE_AFTER
        )
        self.claims[claim.id] = claim
        return claim.id

    def server(self, guarantee, limit, release_after=float("inf"), user=""):
        """Unlike a `notebook`, it floats, may lapse, and borrows if it cannot be guaranteed."""
        share = server_share({"size": f"{guarantee}%", "limit": f"{limit}%"})
        self.rearrange(review(self.state, self.now))
        who, admission = Applicant(user, ()), None
        with suppress(Unavailable):
            admission = admit_server(self.state, share, "", who, self.now) if guarantee else None
        if admission:
            self.rearrange(admission.actions)
        elif all(gpu.drained for gpu in self.gpus):
            return None
        gpu = (admission or admit_borrower(self.state, share, "", who)).gpus[0]
        claim = Claim(
            f"nb{next(self._ids)}", gpu.uuid, guarantee if admission else 0, limit, IDLE_AFTER
        )
        self.claims[claim.id] = replace(
            claim,
            server=True,
            user=user,
            awaited=guarantee - claim.guarantee,
            release_after=release_after,
            worked_at=self.now,
        )
        return claim.id

    def submit(self, size, limit=None, guaranteed=False, restartable=False):
        share = parse_share(f"{size}%", f"{limit or size}%")
        self.queue.append(
            QueuedJob(
                f"job{next(self._ids)}", share, guaranteed, not guaranteed, self.now, restartable
            )
        )
        return self.queue[-1].id

    def resize(self, claim_id, size, limit):
        """Within a ceiling of the whole card."""
        claim = next(claim for claim in self.state.claims if claim.id == claim_id)
        gpu = next(gpu for gpu in self.gpus if gpu.uuid == claim.gpu)
        change = Change(parse_amount(f"{size}%"), parse_amount(f"{limit}%"))
        after = resized(gpu, claim, Sizes(100, 100, Compute()), change)
        self.rearrange(room_to_grow(self.state, gpu, claim, after, self.now))
        self.claims[claim_id] = replace(after, gpu=self.claims[claim_id].gpu, floats=False)

    def spawn(self, claim_id):
        known = next(claim for claim in self.state.claims if claim.id == claim_id)
        self.rearrange(place_at_first_call(self.state, known, self.now))
        claim, process = (
            self.claims[claim_id],
            Process(next(self._ids), activity=Activity(self.now)),
        )
        self.claims[claim_id] = replace(claim, processes=(*claim.processes, process))
        self.real[process.pid] = 0
        return process.pid

    def call(self, pid):
        """Returns whether a CUDA call gets through the gate now."""
        process = self.process(pid)
        if process.phase is not Phase.RUNNING:
            self.change(pid, woken_at=self.now if process.woken_at is None else process.woken_at)
            return False
        self._stir(pid)
        claim = self.find(pid)[0]
        self.claims[claim.id] = replace(claim, worked_at=self.now)
        return not (process.want or process.pinning)

    def allocate(self, pid, size):
        if not self.call(pid):
            return
        if self.real[pid] + size <= self.process(pid).grant:
            self.real[pid] += size
        else:
            self.change(pid, used=self.real[pid], want=self.real[pid] + size, asked_at=self.now)

    def free(self, pid, size):
        if self.call(pid):
            self.real[pid] -= min(size, max(0, self.real[pid] - 1))  # its context stays

    def pin(self, pid):
        if self.call(pid) and not self.process(pid).pinned:
            self.change(pid, used=self.real[pid], pinning=True, asked_at=self.now)

    def cell(self, pid, busy):
        self._stir(pid, busy=busy, **({"cell_at": self.now} if busy else {}))

    def exit(self, pid):
        claim, _ = self.find(pid)
        self.claims[claim.id] = replace(
            claim, processes=tuple(p for p in claim.processes if p.pid != pid)
        )
        del self.real[pid]
        self.trimming.discard(pid)

    def end(self, claim_id):
        for process in self.claims[claim_id].processes:
            self.exit(process.pid)
        del self.claims[claim_id]

    # What gates and the driver do

    def answer(self, pid):
        """The gate reports, and the driver finishes any move."""
        self.change(pid, used=self.real[pid])
        phase = self.process(pid).phase
        if pid in self.trimming or phase is Phase.PARKING:
            self.trimming.discard(pid)
            self.change(pid, grant=self.real[pid], trimmed_at=self.now)
        if phase is Phase.PARKING:
            self.change(pid, **on_arrival(self.process(pid), Phase.PARKED, SETTINGS, self.now))
            if self.find(pid)[0].borrows or self.process(pid).want or self.process(pid).pinning:
                self.call(pid)
        elif phase is Phase.RESUMING:
            self.change(pid, **on_arrival(self.process(pid), Phase.RUNNING, SETTINGS, self.now))
            self._stir(pid)

    def answer_in_time(self):
        """Gates answer at once, but each GPU makes one move at a time, and that takes time."""
        moving = (Phase.PARKING, Phase.RESUMING)
        for pid in list(self.real):
            if self.process(pid).phase not in moving:
                self.answer(pid)
            elif pid not in self._moves:
                self._moves.append(pid)
        busy = set()
        for pid in list(self._moves):
            if pid not in self.real or self.process(pid).phase not in moving:
                self._moves.remove(pid)
                self._move_ends.pop(pid, None)
                continue
            claim, process = self.find(pid)
            if claim.gpu in busy:
                continue
            cost = (
                self.real_costs.park if process.phase is Phase.PARKING else self.real_costs.resume
            )
            if self._move_ends.setdefault(pid, self.now + cost.of(process.used)) <= self.now:
                self.answer(pid)
                self._moves.remove(pid)
                del self._move_ends[pid]
            else:
                busy.add(claim.gpu)

    # What the broker does

    def rearrange(self, changes):
        for action in changes:
            claim = self.claims[action.claim]
            self.claims[claim.id] = replace(claim, **on_standing(claim, action, self.now))

    def plan(self):
        self.rearrange(review(self.state, self.now))
        return plan(self.state, self.now)

    def carry_out(self, action):
        if isinstance(action, actions.Start):
            self.queue = [job for job in self.queue if job.id != action.claim.id]
            self.claims[action.claim.id] = action.claim
        elif isinstance(action, actions.ReserveGpus):
            self.reserved_gpus = action.reserved_gpus
        elif isinstance(action, actions.SetProtection):
            self.gpus = tuple(
                replace(gpu, protection=action.protection) if gpu.uuid == action.gpu else gpu
                for gpu in self.gpus
            )
        elif isinstance(action, actions.Trim):
            self.trimming.add(action.pid)
        else:
            claim = (
                self.claims[action.claim] if hasattr(action, "claim") else self.find(action.pid)[0]
            )
            if isinstance(action, actions.Grant):
                self.real[action.pid] = self.process(action.pid).want
            self.claims[claim.id] = apply(claim, action, SETTINGS, self.now)
            if isinstance(action, actions.Park | actions.Resume):
                self.change(action.pid, queued=False)  # here every move begins at once

    def step(self):
        planned = self.plan()
        for action in planned:
            self.carry_out(action)
        return planned

    def settle(self, seconds=0):
        """Let that much time pass, then plan and answer until nothing is left to do."""
        self.now += seconds
        done = []
        for _ in range(50):
            self.now += 0.001
            for pid in list(self.real):
                self.answer(pid)
            for claim in [claim for claim in self.claims.values() if claim.stopping]:
                self.end(claim.id)
            if not (planned := self.step()):
                return done
            done += planned
        raise AssertionError(f"the plan never comes to rest: {done[-10:]}")

    def holding(self, claim_id, size):
        """A new process of the claim, once it has asked for this much."""
        self.settle()
        self.allocate(pid := self.spawn(claim_id), size)
        self.settle()
        return pid

    def phases(self, *pids):
        return [self.process(pid).phase.value for pid in pids]

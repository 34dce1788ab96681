"""The one owner of the broker's records.

Every change goes through `Store.update`, which does all that has to follow: it checks a change of
state against that state's table, gives the record a new version, writes it to the ledger, tells
the owner's watchers, and asks for a new plan. `fields` says which of those each field needs.
"""

import asyncio
import json
import secrets
import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple, cast

from ...common import environment
from ...errors import GPUFracError
from ...policy.admission.bookings import Booking
from ...policy.jobs.life_cycle import NEXT_STAGES
from ...policy.model.share import Compute
from ...policy.model.state import NEVER, Phase
from ...policy.model.transitions import NEXT_PHASES
from ..system import clock, procfs
from ..system.log import log
from .fields import effects_of, versions
from .ledger import UNWRITABLE, Ledger
from .records import (
    MOVING,
    NEXT_CLAIM_STATES,
    ClaimRecord,
    ClaimState,
    GpuRecord,
    JobRecord,
    NodeRecord,
    ProcessRecord,
    TicketRecord,
)
from .signals import Signals

AnyRecord = ClaimRecord | ProcessRecord | JobRecord | GpuRecord | NodeRecord
Saved = asyncio.Future[bool]  # true once the ledger has the change, and false if it cannot
_STATE_TABLES: dict[type, tuple[str, dict[Any, Any]]] = {
    ClaimRecord: ("state", NEXT_CLAIM_STATES),
    ProcessRecord: ("phase", NEXT_PHASES),
    JobRecord: ("stage", NEXT_STAGES),
}


class Departed(NamedTuple):
    """A process that has ended on a GPU. Children that it forked may keep its memory."""

    process: ProcessRecord
    claim: ClaimRecord
    gpus: list[str]  # where it was, since its claim may move on
    size: int
    at: float
    unseen: bool = False  # its size is not known: no broker was running, or its gate was open
    moving: bool = False  # it ended during a move, so its memory may already count as foreign

    @property
    def identity(self) -> str:
        """The process from which such children were forked."""
        return self.process.left_by or self.process.id


class Store:
    """Holds every record, and keeps the ledger in step. Its dicts are only for others to read."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.signals = Signals()
        self.node = next(iter(ledger.load(NodeRecord)), NodeRecord("node"))
        self.gpus = {gpu.id: gpu for gpu in ledger.load(GpuRecord)}
        self.bookings = {booking.id: booking for booking in ledger.load(Booking)}
        self.tickets = {ticket.id: ticket for ticket in ledger.load(TicketRecord)}
        self.claims: dict[str, ClaimRecord] = {}
        self.processes: dict[int, ProcessRecord] = {}
        self.jobs: dict[str, JobRecord] = {}
        self.jobs_of: dict[str, dict[str, JobRecord]] = defaultdict(dict)  # by user
        self.arrays: dict[str, dict[str, JobRecord]] = {}
        self.jobs_version = 0  # of the last change to any job
        self.departed: deque[Departed] = deque()  # until `leftovers` has looked for their children
        # Those whose memory seemed to be back, each with the time until which that is checked.
        self.unsearched: list[tuple[float, Departed]] = []
        # These are called when a claim's memory begins or ends a move, and when a process ends.
        self.on_move: list[Callable[[ClaimRecord], None]] = []
        self.on_departure: list[Callable[[Departed], None]] = []
        # These are called when a claim gets its first process, and when it loses its last.
        self.on_first_or_last: list[Callable[[ClaimRecord], None]] = []
        self._claims_on: dict[str, dict[str, ClaimRecord]] = defaultdict(dict)
        self._nothing_to_save: Saved = asyncio.get_running_loop().create_future()
        self._nothing_to_save.set_result(True)
        for claim in ledger.load(ClaimRecord):
            self._index_claim(claim)
        for job in sorted(ledger.load(JobRecord), key=lambda job: int(job.id)):
            self._index_job(job)
        for process in ledger.load(ProcessRecord):
            self._load_process(process)
        for claim in self.claims.values():  # or being loaded would look like its user's return
            vars(claim).update(standing_since=time.monotonic())

    # Changes to any record

    def update(self, record: AnyRecord, *, save: bool = True, **changes: Any) -> Saved:
        """Change a record. Await the result if the next step must wait for the ledger.

        With `save` false the ledger is not written yet, and the caller will ask for that later.
        """
        effects = effects_of(cast(type, type(record)))
        needed = [effects[name] for name, new in changes.items() if getattr(record, name) != new]
        if not needed:
            return self._nothing_to_save
        if self._set(record, changes) and isinstance(record, ProcessRecord):
            self._note_new_phase(record)
        if isinstance(record, JobRecord):
            self.jobs_version = record.version
        self._tell_owner(record)
        if any(effect.plans for effect in needed):
            self.signals.wake()
        if save and any(effect.saves for effect in needed):
            return self.save(record)
        return self._nothing_to_save

    def save(self, record: AnyRecord) -> Saved:
        """Write a record as it stands, unless it has been removed."""
        return self.ledger.save(record) if self.tracks(record) else self._nothing_to_save

    def tracks(self, record: AnyRecord) -> bool:
        """Say whether a record is still in the store."""
        if isinstance(record, ProcessRecord):
            return self.processes.get(record.pid) is record
        if isinstance(record, ClaimRecord):
            return self.claims.get(record.id) is record
        return not isinstance(record, JobRecord) or self.jobs.get(record.id) is record

    def _set(self, record: AnyRecord, changes: dict[str, object]) -> bool:
        """Return whether the record has entered a new state."""
        name, table = _STATE_TABLES.get(type(record), ("id", {}))
        before = getattr(record, name)
        vars(record).update(changes, version=next(versions))
        after = getattr(record, name)
        assert after == before or after in table[before], (record.id, before, after)
        return bool(after != before)

    def _note_new_phase(self, process: ProcessRecord) -> None:
        if process.phase in MOVING:
            vars(process).update(moving_since=time.monotonic())
        if process.claim in self.claims:
            for listener in self.on_move:
                listener(self.claims[process.claim])

    def _tell_owner(self, record: AnyRecord) -> None:
        if isinstance(record, ClaimRecord | JobRecord):
            self.signals.tell(record.user)
        elif not isinstance(record, ProcessRecord):
            self.signals.tell_everyone()
        elif record.claim in self.claims:
            self.signals.tell(self.claims[record.claim].user)

    # Claims

    def _index_claim(self, claim: ClaimRecord) -> None:
        self.claims[claim.id] = claim
        for uuid in claim.gpus:
            self._claims_on[uuid][claim.id] = claim

    def add_claim(self, *, save: bool = True, **fields: Any) -> ClaimRecord:
        """Make a claim with these fields, and a new secret unless it is given one."""
        claim = ClaimRecord(**{"secret": secrets.token_hex(16), **fields})
        self._index_claim(claim)
        if save:
            self.save(claim)
        self.signals.tell(claim.user)
        self.signals.wake()
        return claim

    async def keep_if_saved(self, claim: ClaimRecord) -> None:
        """Write a new claim to the ledger. If that fails, end the claim and raise an error."""
        if not await self.save(claim):
            self.end_claim(claim)
            raise GPUFracError(UNWRITABLE)

    def confirm_claim(self, claim: ClaimRecord, owner: str | None) -> None:
        """Note that a claim's server has started. The claim now ends when `owner` does."""
        if claim.state is ClaimState.STARTING or not claim.external:
            self.update(claim, expires=None, owner=claim.owner or owner)
        if claim.floats is None and owner:  # a container may have been given just the one GPU
            self.update(claim, floats=procfs.is_on_the_host(procfs.pid_of(owner)))

    def relocate(self, claim: ClaimRecord, gpu: str, gang: Sequence[str]) -> None:
        """Put a claim that has no process on other GPUs."""
        assert not claim.processes
        for uuid in claim.gpus:
            del self._claims_on[uuid][claim.id]
        self.update(claim, gpu=gpu, gang=list(gang))
        self._index_claim(claim)

    def end_claim(self, claim: ClaimRecord) -> None:
        """Free a claim's guarantee at once. Processes that outlive it go on as borrowers."""
        if not claim.ended:
            log.info("Share %s of %r ended", claim.id, claim.user)
        self.update(
            claim,
            save=bool(claim.processes),
            ended=True,
            guarantee=0,
            awaited=0,
            reservation=claim.reservation if claim.gang else 0,  # several GPUs still move as one
            compute=Compute(limit=claim.compute.limit, priority=min(0, claim.compute.priority)),
        )
        if self.tracks(claim) and not claim.processes:
            del self.claims[claim.id]
            for uuid in claim.gpus:
                del self._claims_on[uuid][claim.id]
            self.ledger.delete(claim)
            self.signals.tell(claim.user)
            self.signals.wake()

    def claims_on(self, uuid: str) -> list[ClaimRecord]:
        return list(self._claims_on[uuid].values())

    def claim_by_secret(self, secret: str, uid: int) -> ClaimRecord | None:
        """Find a caller's claim. A hub's claim belongs to the first uid that shows its secret."""
        if secret == environment.LOGIN:
            logins = (claim for claim in self.claims.values() if claim.login and not claim.ended)
            return next((claim for claim in logins if claim.uid == uid), None)
        if not (secret and secret.isascii()):
            return None
        for claim in self.claims.values():
            if secrets.compare_digest(claim.secret, secret) and claim.uid in (None, uid):
                self.update(claim, uid=uid)
                return claim
        return None

    def claim_by_key(self, key: str) -> ClaimRecord | None:
        return next((c for c in self.claims.values() if key and c.key == key and not c.ended), None)

    # Servers with no GPU

    def add_ticket(self, key: str, **fields: Any) -> TicketRecord:
        ticket = self.tickets[key] = TicketRecord(key, secrets.token_hex(16), **fields)
        self.ledger.save(ticket)
        return ticket

    def drop_ticket(self, key: str) -> None:
        if key in self.tickets:
            self.ledger.delete(self.tickets.pop(key))

    def ticket_by_secret(self, secret: str) -> TicketRecord | None:
        tickets = self.tickets.values() if secret and secret.isascii() else ()
        return next((each for each in tickets if secrets.compare_digest(each.secret, secret)), None)

    # Processes

    def _index_process(self, process: ProcessRecord) -> None:
        vars(process).update(handle=procfs.Handle(process.id))
        self.processes[process.pid] = process
        self.claims[process.claim].processes.append(process)

    def _load_process(self, process: ProcessRecord) -> None:
        claim = self.claims.get(process.claim)
        if claim and procfs.alive(process.id):
            self._index_process(process)
            return
        if claim:
            self.departed.append(Departed(process, claim, claim.gpus, 0, NEVER, unseen=True))
        else:
            self.ledger.delete(process)

    def add_process(self, identity: str, claim: ClaimRecord, **fields: Any) -> ProcessRecord:
        process = ProcessRecord(identity, claim.id, **fields)
        self._index_process(process)
        self.save(process)
        for listener in self.on_first_or_last if len(claim.processes) == 1 else ():
            listener(claim)
        self.signals.tell(claim.user)
        return process

    def drop_process(self, process: ProcessRecord) -> None:
        """Forget a process that has ended, and its claim too if that was only kept for it."""
        if not self.tracks(process):
            return
        claim = self.claims[process.claim]
        del self.processes[process.pid]
        claim.processes.remove(process)
        for watcher in () if claim.processes else self.on_first_or_last:
            watcher(claim)
        self.update(claim, worked_at=max(claim.worked_at, process.worked_at))
        if process.handle:
            process.handle.close()
        if process.link:
            process.link.close()
        # An open gate allocates without asking, so its process may end before the broker hears.
        if process.phase is not Phase.PARKED and (process.used or process.unbound):
            now, moving = time.monotonic(), process.phase in MOVING
            gone = Departed(process, claim, claim.gpus, process.used, now, process.unbound, moving)
            self.departed.append(gone)
            for listener in self.on_departure:
                listener(gone)
        else:
            self.ledger.delete(process)
        if claim.ended or (claim.login and not claim.processes):
            self.end_claim(claim)
        self.signals.tell(claim.user)
        self.signals.wake()

    def forget_first_departed(self) -> None:
        """Until this is called its row stays in the ledger, so that a next broker would look."""
        process = self.departed.popleft().process
        successor = self.processes.get(process.pid)  # as after `exec`
        if not (successor and successor.id == process.id):
            self.ledger.delete(process)

    def reap(self) -> None:
        """Forget dead processes, and end the claims of servers that died or never came up."""
        for process in list(self.processes.values()):
            if not process.link and not process.alive:
                self.drop_process(process)
        alive = cache(procfs.alive)
        for claim in list(self.claims.values()):
            if claim.ended and not claim.processes:
                self.end_claim(claim)  # its processes ended while no broker was there
            elif claim.kind == "notebook" and not claim.ended:
                self._check_servers(claim, alive)

    def _check_servers(self, claim: ClaimRecord, alive: Callable[[str], bool]) -> None:
        expired = claim.expires is not None and claim.expires < clock.now()
        unused = claim.login and not claim.processes
        if expired or unused or (claim.owner and not alive(claim.owner)):
            self.update(claim, kernels={})
            self.end_claim(claim)
        elif not all(map(alive, claim.kernels)):
            living = {server: kernels for server, kernels in claim.kernels.items() if alive(server)}
            self.update(claim, kernels=living)

    # Jobs, GPUs and bookings

    def _index_job(self, job: JobRecord) -> None:
        if self.jobs:  # jobs that were submitted together keep their order in the queue
            last = next(reversed(self.jobs.values()))
            vars(job).update(since=max(job.since, last.since + 1e-6))
        self.jobs_version = next(versions)
        self.jobs[job.id] = job
        self.jobs_of[job.user][job.id] = job
        if job.array:
            self.arrays.setdefault(job.array, {})[job.id] = job

    def add_jobs(self, each: Sequence[dict[str, Any]], new_array: bool) -> list[JobRecord]:
        """Make jobs with the next ids. The caller saves them, and decides whether to plan.

        A new array takes an id too, which is the one before its first job's.
        """
        first, now = int(next(reversed(self.jobs), 0)) + 1, time.time()
        array: dict[str, Any] = {"array": str(first)} if new_array else {}
        jobs = [
            JobRecord(id=str(number), created=now, **fields | array)
            for number, fields in enumerate(each, first + len(array))
        ]
        for job in jobs:
            self._index_job(job)
        self.signals.tell(jobs[0].user)
        return jobs

    def members(self, name: str) -> list[JobRecord]:
        """Return the job with this id, or the jobs of the array that has it."""
        return [self.jobs[name]] if name in self.jobs else list(self.arrays.get(name, {}).values())

    def drop_job(self, job: JobRecord) -> None:
        self.jobs_version = next(versions)
        del self.jobs[job.id]
        del self.jobs_of[job.user][job.id]
        self.ledger.delete(job)
        if job.array:
            del self.arrays[job.array][job.id]
        if not self.arrays.get(job.array):
            self.arrays.pop(job.array, None)
            self.ledger.write("DELETE FROM job_settings WHERE id = ?", [job.group])

    def keep_for_reruns(self, job: JobRecord, setting: dict[str, Any]) -> None:
        """Store how a job or its array is run, apart from the variables that may be secret."""
        left_out = environment.secrets_in(setting["environment"])
        kept = {name: v for name, v in setting["environment"].items() if name not in left_out}
        text = json.dumps({**setting, "environment": kept})
        self.ledger.write("REPLACE INTO job_settings VALUES (?, ?)", [job.group, text])

    async def kept_setting(self, job: JobRecord) -> dict[str, Any] | None:
        rows = await self.ledger.read("SELECT setting FROM job_settings WHERE id = ?", [job.group])
        return dict(json.loads(rows[0][0])) if rows else None

    def gpu_record(self, uuid: str, context: int) -> GpuRecord:
        """Return the record of a GPU. One that is new has this size for a CUDA context."""
        return self.gpus.setdefault(uuid, GpuRecord(uuid, context))

    def add_booking(self, booking: Booking) -> Saved:
        """The booking counts at once, or an outsider could be admitted while it is written."""
        self.bookings[booking.id] = booking
        self.signals.wake()
        return self.ledger.save(booking)

    async def cancel_booking(self, booking: Booking) -> None:
        if not await self.ledger.delete(booking):
            raise GPUFracError(UNWRITABLE)
        self.bookings.pop(booking.id, None)
        self.signals.wake()

    def forget_booking(self, name: str) -> None:
        """Remove a booking that is over."""
        if name in self.bookings:
            self.ledger.delete(self.bookings.pop(name))

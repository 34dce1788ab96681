"""The parts of a broker, joined together. `Node` keeps nothing of its own."""

from dataclasses import dataclass

from ..clients.wire import Mode
from ..errors import Unavailable
from ..policy.model.state import Claim, State, changed
from ..policy.model.transitions import on_each_gpu
from .devices.gpus import Gpus
from .devices.strays import Watchdog
from .gate.time_slicer import TimeSlicer
from .history.usage import History
from .jobs.manager import Jobs
from .parking.mover import Mover
from .settings import Options
from .store.records import ClaimRecord
from .store.signals import Signals
from .store.snapshot import claim_state
from .store.store import Store


@dataclass(frozen=True)
class Node:
    """For the code that needs several parts at once. No part knows about this class."""

    options: Options
    store: Store
    gpus: Gpus
    history: History
    jobs: Jobs
    mover: Mover
    watchdog: Watchdog
    time_slicers: dict[str, TimeSlicer]

    @classmethod
    def of(cls, options: Options, store: Store, gpus: Gpus) -> "Node":
        """Make the other parts."""
        indices = {uuid: watch.device.index for uuid, watch in gpus.items()}
        history = History(store.ledger, indices, options.idle_after)
        store.on_first_or_last.append(history.events.note_first_or_last_process)
        jobs = Jobs(options, store, gpus, history)
        mover = Mover(options, store, gpus, history, jobs.cgroups)
        time_slicers = {uuid: TimeSlicer() for uuid in gpus}
        watchdog = Watchdog(options, store, gpus)
        return cls(options, store, gpus, history, jobs, mover, watchdog, time_slicers)

    @property
    def signals(self) -> Signals:
        return self.store.signals

    @property
    def mode(self) -> Mode:
        if self.options.observes:
            return "observe"
        return "disabled" if self.store.node.disabled else "manage"

    @property
    def passive(self) -> bool:
        """Whether the broker hands out nothing, and enforces nothing."""
        return self.mode != "manage"

    def require_managing(self) -> None:
        if self.passive:
            cause = "only observes" if self.options.observes else "is disabled on"
            raise Unavailable(
                f"gpufrac {cause} this node. Use the GPUs directly, or ask your administrator."
            )

    def state_of(self, claim: ClaimRecord) -> Claim:
        """Return one claim as the policy sees it."""
        return claim_state(claim, self.options)

    def snapshot(self, without: ClaimRecord | None = None) -> State:
        """Return the whole node as the policy sees it, or as it would be without one claim."""
        if without and without.slot and without.processes:  # they keep its instance to the last
            without = None
        records, backlog = self.store.claims, self.jobs.queue.backlog
        claims = (claim_state(c, self.options) for c in records.values() if c is not without)
        if departed := {each.claim.id for each in self.store.departed}:
            # A process that has just ended may have left a child that keeps its memory.
            claims = (changed(c, floats=False) if c.id in departed else c for c in claims)
        queue = () if self.jobs.is_disk_full else backlog.window
        return State(
            settings=self.options.policy,
            host_ram=self.gpus.host_ram,
            gpus=tuple(watch.gpu for watch in self.gpus.values()),
            claims=tuple(each for claim in claims for each in on_each_gpu(claim)),
            # A job that is queued again waits for the claim of its last run to go.
            queue=tuple(job for job in queue if job.id not in records),
            use=self.history.recent_use,
            reserved_gpus=backlog.reserved_gpus,
            awaited_slots=backlog.awaited_slots,
        )

    def review_time_slices(self, uuid: str, state: State | None = None) -> None:
        """Tell a GPU's time slicer how things stand. `state` saves working that out again."""
        gpu = self.gpus[uuid].gpu
        records = [c for c in self.store.claims_on(uuid) if not c.gang]  # a gang has no rival
        known = {claim.id: claim for claim in state.claims_on(gpu)} if state else {}
        claims = [known.get(record.id) or self.state_of(record) for record in records]
        self.time_slicers[uuid].review(gpu, records, claims, self.passive)

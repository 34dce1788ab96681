"""The route by which a server reports its kernels, and hears when its GPU was last at work."""

import asyncio
import time

from ...errors import TooMuch
from ...policy.model.state import NEVER, Activity, Phase
from ..store.records import ClaimRecord, monotonic_at, time_of_day_at
from ..system import procfs
from .base import NoneType, field
from .claims import ClaimHandler

MOST_KERNELS = 1000


class Kernels(ClaimHandler):
    async def post(self, claim_id: str) -> None:
        claim, server = self.find(claim_id), procfs.identity(self.caller.pid)
        kernels = {field(k, "pid", int): _activity(k) for k in self.field("kernels", list)}
        if len(kernels) > MOST_KERNELS:
            raise TooMuch(f"A server can have {MOST_KERNELS} kernels at most. Shut some down.")
        if server and not claim.login:
            self.confirm(claim, server)
            # A server speaks only for what it started. Any other pid could be a neighbour's.
            pids = {claim.inner_pids.get(pid, pid): pid for pid in claim.kernels.get(server, ())}
            if new := kernels.keys() - pids.keys():
                pids |= await asyncio.to_thread(procfs.descendants_known_as, self.caller.pid, new)
            claim.kernels[server] = {pids[n]: kernels[n] for n in kernels if n in pids}
            numbers = claim.inner_pids | {pid: number for number, pid in pids.items()}
            claim.inner_pids = {p: numbers[p] for ks in claim.kernels.values() for p in ks}
            claim.view = None
            self.node.wake(claim.user)
        self.write({"worked_at": self._worked_at(claim)})

    def _worked_at(self, claim: ClaimRecord) -> float | None:
        """A wait for the GPU counts, and so does `gpufrac run`, which would end with the server."""
        runs = (job for job in self.node.watched.values() if job.foreground and job.runner)
        if any(self.caller.pid in procfs.lineage(procfs.pid_of(str(job.runner))) for job in runs):
            return time.time()
        for p in claim.processes:
            asks = p.link and (p.link.want or p.link.wants_turn)
            if asks or p.woken_at is not None or p.phase is Phase.RESUMING:
                return time.time()
        return max((time_of_day_at(process.worked_at) for process in claim.processes), default=None)


def _activity(kernel: object) -> Activity:
    last_at, cell_at = (field(kernel, name, float, NoneType) for name in ("last_at", "cell_at"))
    return Activity(
        last_at=NEVER if last_at is None else monotonic_at(last_at),
        cell_at=NEVER if cell_at is None else monotonic_at(cell_at),
        busy=field(kernel, "busy", bool),
    )

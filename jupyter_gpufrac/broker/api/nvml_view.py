"""Tells the NVML proxy (native/nvml_view) what to show to a process under a claim.

The answer is one line: the UUIDs, the limit, the bytes used and the bytes free, and then a pid and
its bytes for each process. A limit of 0 means that NVML's own figures are right for this claim.
Processes live for weeks, so any other answer needs a new path.
"""

import time
from contextlib import suppress

from ...common.rate_limit import Bucket
from ...errors import GPUFracError, NotFound
from ...policy.admission.guarantees import gpu_to_borrow_on, sizes_on
from ...policy.admission.pools import place
from ...policy.memory.estimates import free_to_claim
from ...policy.model.state import Claim, State
from ..claims.admission import state_for
from ..claims.callers import groups_of
from ..gate.sessions import refresh
from ..store.snapshot import claim_state, snapshot
from .base import Handler

MOST_PROCESSES = 256


def _line(state: State, claim: Claim, uuids: str) -> str:
    if claim.gang or claim.slot:
        return f"{uuids} 0 0 0\n"
    used = min(claim.limit, sum(process.used for process in claim.processes))
    free = free_to_claim(state, claim, time.monotonic())
    processes = "".join(f" {p.pid} {p.used}" for p in claim.processes[:MOST_PROCESSES] if p.used)
    return f"{uuids} {claim.limit} {used} {free}{processes}\n"


class NvmlView(Handler):
    def _rate_limit(self) -> Bucket:
        """One of its own, so that a program that polls NVML cannot crowd out its user's server."""
        return self.node.nvml_rates[self.caller.uid]

    async def get(self) -> None:
        node, record = self.node, self.caller.claim
        if record and record.gpu in node.cards:
            await refresh([record])
            self.write(_line(snapshot(node), claim_state(record, node.options), record.visible))
        elif self.caller.login:
            claim = self._next_login()
            self.write(_line(snapshot(node), claim, ",".join(claim.gang) or claim.gpu))
        else:
            raise NotFound("This process has no GPU share.")

    def _next_login(self) -> Claim:
        """The claim that this login would get if it called CUDA now. Looking reserves nothing."""
        state, profile = state_for(self.node, None), self.node.options.login
        if profile and not profile.share.isolated:
            with suppress(GPUFracError):
                gpus, _ = place(state, profile.share, profile.pool, groups_of(self.caller))
                gang = tuple(gpu.uuid for gpu in gpus) if len(gpus) > 1 else ()
                return Claim("", gpus[0].uuid, *sizes_on(gpus[0], profile.share), gang=gang)
        gpu = gpu_to_borrow_on(state)
        if gpu is None:
            raise NotFound("There is no GPU on which this login could borrow.")
        limit = min(sizes_on(gpu, profile.share)[1], gpu.usable) if profile else gpu.usable
        return Claim("", gpu.uuid, 0, limit)

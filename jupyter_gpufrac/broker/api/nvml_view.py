"""Tells the NVML proxy (native/nvml_view) what to show to a process under a claim.

The answer is one line: the UUIDs, the limit, the bytes used and the bytes free, and then a pid and
its bytes for each process. A limit of 0 means that NVML's own figures are right for this claim.
Processes live for weeks, so any other answer needs a new path.
"""

import time

from ...errors import NotFound
from ...policy.memory.estimates import free_to_claim
from ...policy.model.state import Claim, State
from ..claims.logins import next_login
from ..gate.views import refresh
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
    """Serves `GET /nvml/1`."""

    def kind_of_request(self) -> str:
        """A program that polls NVML must not crowd out its user's server."""
        return "nvml"

    async def get(self) -> None:
        node, record = self.node, self.caller.claim
        if record and record.gpu in node.gpus:
            await refresh([record])
            self.write(_line(node.snapshot(), node.state_of(record), record.visible))
        elif self.caller.login:
            claim = next_login(node, self.caller)
            self.write(_line(node.snapshot(), claim, ",".join(claim.gang) or claim.gpu))
        else:
            raise NotFound("This process has no GPU share.")

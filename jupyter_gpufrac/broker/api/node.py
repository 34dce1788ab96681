"""The node's status, and the way in for gates."""

import asyncio
from contextlib import suppress

from ...errors import Unavailable
from .. import gates
from ..views import status_view
from .base import Handler


class Status(Handler):
    async def get(self) -> None:
        # Gates report a few times a second; a person who asks should see what is so now.
        self.node.reap()
        claims = [claim for claim in self.node.claims.values() if self.caller.may_touch(claim)]
        await gates.refresh(claims)
        used = await asyncio.to_thread(self._memory_used)
        status = status_view(self.node, self.caller)
        for gpu in status["gpus"]:
            gpu["memory_used"] = used.get(gpu["uuid"], gpu["memory_used"])
        self.write(status)

    def _memory_used(self) -> dict[str, int]:
        used = {}
        for uuid, watch in self.node.cards.items():
            with suppress(Unavailable):
                used[uuid] = watch.read().used
        return used


class Gate(Handler):
    async def get(self) -> None:
        await gates.serve(self.node, self.detach(), self.caller.pid, self.caller.claim)

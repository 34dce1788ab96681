"""The node's status, draining a card, and the way in for gates."""

import asyncio
from contextlib import suppress

from ...errors import Forbidden, NotFound, Unavailable
from .. import gates
from ..views import gpu_views, status_view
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


class Drain(Handler):
    async def post(self, name: str) -> None:
        if not self.caller.admin:
            raise Forbidden("Only admins drain a GPU.")
        node, cards = self.node, self.node.cards.values()
        watch = next((w for w in cards if name in (str(w.card.index), w.card.uuid)), None)
        if watch is None:
            indices = ", ".join(str(w.card.index) for w in cards)
            raise NotFound(f"There is no GPU {name[:60]!r} here. Choose from {indices}.")
        watch.record.drained = self.field("drained", bool)
        node.log.info("GPU %d: drained is now %s", watch.card.index, watch.record.drained)
        node.wake()
        await node.ledger.save(watch.record)
        self.write(next(gpu for gpu in gpu_views(node) if gpu["uuid"] == watch.card.uuid))


class Gate(Handler):
    async def get(self) -> None:
        await gates.serve(self.node, self.detach(), self.caller.pid, self.caller.claim)

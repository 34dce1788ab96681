"""The node's status, acts on a card, and the way in for gates."""

import asyncio

from ...clients.http import LONG_POLL
from ...errors import Forbidden, NotFound, Unavailable
from .. import maintenance
from ..devices.gpus import CardWatch
from ..gate import sessions
from ..store.snapshot import snapshot
from .base import Handler
from .views.gpus import gpu_views
from .views.node import left_behind, status_json

MOST_REFRESHED = 50  # with more claims, the last reports and readings will do


class Status(Handler):
    async def get(self) -> None:
        # Gates report a few times a second; a person who asks should see what is so now.
        if len(self.node.claims) <= MOST_REFRESHED:
            self.node.reap()
        claims = [claim for claim in self.node.claims.values() if self.caller.may_touch(claim)]
        used = {}
        if len(claims) <= MOST_REFRESHED:
            await sessions.refresh(claims)
            used = await asyncio.to_thread(self._memory_used)
        self.set_header("Content-Type", "application/json")
        self.write(status_json(self.node, self.caller, used))

    def _memory_used(self) -> dict[str, int]:
        read = {uuid: watch.nvml.used(uuid) for uuid, watch in self.node.cards.items()}
        return {uuid: size for uuid, size in read.items() if size is not None}


class _CardHandler(Handler):
    def find(self, name: str) -> CardWatch:
        if not self.caller.admin:
            raise Forbidden("Only admins drain or clear a GPU. Ask yours.")
        cards = self.node.cards.values()
        watch = next((w for w in cards if name in (str(w.card.index), w.card.uuid)), None)
        if watch is None:
            indices = ", ".join(str(w.card.index) for w in cards)
            raise NotFound(f"There is no GPU {name[:60]!r} here. Choose from {indices}.")
        return watch

    async def store(self, watch: CardWatch, what: str) -> None:
        self.node.log.info("GPU %d was %s by %r", watch.card.index, what, self.caller.user)
        self.node.wake()
        await self.node.ledger.save(watch.record)
        gpus = gpu_views(self.node, snapshot(self.node))
        self.write(next(gpu for gpu in gpus if gpu["uuid"] == watch.card.uuid))


class Drain(_CardHandler):
    async def post(self, name: str) -> None:
        watch = self.find(name)
        watch.record.drained = self.field("drained", bool)
        await self.store(watch, "drained" if watch.record.drained else "undrained")


class Clear(_CardHandler):
    async def post(self, name: str) -> None:
        watch = self.find(name)
        watch.record.halted = ""
        await self.store(watch, "cleared")


class Disable(Handler):
    async def post(self) -> None:
        node, disabled = self.node, self.field("disabled", bool)
        if not self.caller.admin:
            raise Forbidden("Only admins disable gpufrac, or enable it again. Ask yours.")
        if node.options.observes:
            raise Unavailable("This broker only observes, so it can simply be stopped.")
        await maintenance.switch(node, disabled)
        settled = not disabled or await maintenance.settled(node, LONG_POLL)
        await sessions.refresh(list(node.claims.values()))
        queued = len(node.backlog)
        self.write({"settled": settled, "queued": queued, "left": left_behind(node) * disabled})


class Gate(Handler):
    async def get(self) -> None:
        sizes = (self.get_query_argument(name, "")[:18] for name in ("limit", "others"))
        past = sessions.Past(
            self.get_query_argument("gpu", ""), *(int(n) if n.isdecimal() else 0 for n in sizes)
        )
        version = 2 if self.get_query_argument("version", "") else 1
        stream = self.detach()
        try:
            await sessions.serve(self.node, stream, self.caller, past, version)
        finally:
            stream.close()

"""The node's status, acts on a GPU, and the way in for gates."""

import asyncio
from typing import Any

from ...clients import wire, wire_requests
from ...clients.http import LONG_POLL
from ...errors import Forbidden, NotFound
from .. import maintenance
from ..claims import sessions
from ..devices.gpus import GpuWatch
from ..gate.views import refresh
from ..system.log import log
from .base import Handler
from .views.gpus import gpu_views
from .views.node import left_behind, status_json

FIRST_RELEASE = "0.1.0"  # its gates do not say which release they are
MOST_REFRESHED = 50  # with more claims, the last reports and readings will do


class Status(Handler):
    """Serves `GET /status`."""

    async def get(self) -> None:
        # Gates report a few times a second; a person who asks should see what is so now.
        if len(self.node.store.claims) <= MOST_REFRESHED:
            self.node.store.reap()
        claims = [
            claim for claim in self.node.store.claims.values() if self.caller.may_touch(claim)
        ]
        used = {}
        if len(claims) <= MOST_REFRESHED:
            await refresh(claims)
            used = await asyncio.to_thread(self._memory_used)
        self.set_header("Content-Type", "application/json")
        self.write(status_json(self.node, self.caller, used))

    def _memory_used(self) -> dict[str, int]:
        read = {uuid: watch.nvml.used(uuid) for uuid, watch in self.node.gpus.items()}
        return {uuid: size for uuid, size in read.items() if size is not None}


class _GpuHandler(Handler):
    def find(self, name: str) -> GpuWatch:
        if not self.caller.admin:
            raise Forbidden("Only administrators can drain or clear a GPU. Ask your administrator.")
        watches = self.node.gpus.values()
        watch = next((w for w in watches if name in (str(w.device.index), w.device.uuid)), None)
        if watch is None:
            indices = ", ".join(str(w.device.index) for w in watches)
            raise NotFound(f"There is no GPU {name[:60]!r} here. Choose from {indices}.")
        return watch

    async def change(self, watch: GpuWatch, what: str, **changes: Any) -> None:
        log.info("GPU %d was %s by %r", watch.device.index, what, self.caller.user)
        await self.node.store.update(watch.record, **changes)
        await self.node.signals.replanned(watch.device.uuid)  # those who can leave it do so now
        gpus = gpu_views(self.node, self.node.snapshot())
        self.answer(next(gpu for gpu in gpus if gpu["uuid"] == watch.device.uuid))


class Drain(_GpuHandler):
    """Serves `POST /gpus/{id}/drain`."""

    async def post(self, name: str) -> None:
        watch, drained = self.find(name), self.body(wire_requests.Drain)["drained"]
        await self.change(watch, "drained" if drained else "undrained", drained=drained)


class Clear(_GpuHandler):
    """Serves `POST /gpus/{id}/clear`."""

    async def post(self, name: str) -> None:
        await self.change(self.find(name), "cleared", halted="")


class Disable(Handler):
    """Serves `POST /disable`."""

    async def post(self) -> None:
        node, disabled = self.node, self.body(wire_requests.Disable)["disabled"]
        if not self.caller.admin:
            raise Forbidden(
                "Only administrators can turn gpufrac off or on. Ask your administrator."
            )
        await maintenance.switch(node, disabled)
        settled = not disabled or await maintenance.settled(node, LONG_POLL)
        await refresh(list(node.store.claims.values()))
        left = left_behind(node) if disabled else []
        self.answer(wire.Disabled(settled=settled, queued=node.jobs.queue.waiting, left=left))


class Gate(Handler):
    """Serves `GET /gate/1`."""

    async def get(self) -> None:
        sizes = (self.get_query_argument(name, "")[:18] for name in ("limit", "others"))
        past = sessions.Past(
            self.get_query_argument("gpu", ""), *(int(n) if n.isdecimal() else 0 for n in sizes)
        )
        version = 2 if self.get_query_argument("version", "") else 1
        release = self.get_query_argument("release", FIRST_RELEASE)[:40]
        stream = self.detach()
        try:
            await sessions.serve(self.node, stream, self.caller, past, version, release)
        finally:
            stream.close()

"""Routes for notebook servers' claims."""

import secrets
import time

from ...client import LONG_POLL, Json
from ...errors import BadInput, GPUFracError, NotFound, Unavailable
from ...policy.admission import admit, sizes_on
from ...policy.share import Share, parse_share
from ...policy.state import NEVER, Activity, Phase
from .. import gates, procfs
from ..records import ClaimRecord, ProcessRecord, monotonic_at
from ..snapshot import snapshot
from ..views import claim_view, gpu_views
from .base import Handler, NoneType, field

_ASK_THE_HUB = "Start your server from the hub, or borrow a GPU with `gpufrac run`."


def share_in(body: object) -> Share:
    return parse_share(field(body, "size", str), field(body, "limit", str, NoneType))


class Offers(Handler):
    def post(self) -> None:
        self.caller.require_admin(_ASK_THE_HUB)
        self.node.reap()
        replaced = self.node.claim_by_key(self.field("key", str))
        state = snapshot(self.node, without=replaced)

        def refusal(share: object) -> str | None:
            try:
                admit(state, share_in(share))
            except GPUFracError as error:
                return str(error)
            return None

        self.write(
            {
                "gpus": gpu_views(self.node, without=replaced),
                "refusals": [refusal(share) for share in self.field("shares", list)],
                "without_gpu": self.node.environment_of(None),
            }
        )


class Claims(Handler):
    async def post(self) -> None:
        """With `start_timeout` it is for a server yet to start; without, for the caller itself."""
        self.caller.require_admin(_ASK_THE_HUB)
        node, share = self.node, share_in(self.body)
        key = self.field("key", str, NoneType) or ""
        user = self.field("user", str, NoneType) or self.caller.user
        idle_after = self.field("idle_after", int, float, NoneType)
        timeout = self.field("start_timeout", int, float, NoneType)
        node.reap()
        replaced = node.claim_by_key(key)
        gpu = admit(snapshot(node, without=replaced), share)
        if replaced:
            node.end_claim(replaced)
        guarantee, limit = sizes_on(gpu, share)
        claim = node.new_claim(
            id=f"nb-{secrets.token_hex(4)}",
            kind="notebook",
            user=user,
            uid=self.caller.uid if timeout is None else None,
            gpu=gpu.uuid,
            guarantee=guarantee,
            limit=limit,
            created=time.time(),
            key=key,
            idle_after=idle_after,
            reservation=0 if node.options.use_gate else guarantee,
            reserved=not (node.options.use_gate or node.options.park_ungated),
            owner=procfs.identity(self.caller.pid) if timeout is None else None,
            expires=None if timeout is None else time.time() + timeout,
        )
        if not await node.ledger.save(claim):
            node.end_claim(claim)
            raise GPUFracError("The broker cannot write its ledger. Tell your admin.")
        node.log.info("Claim %s of %r: %s guaranteed on %s", claim.id, user, share.size, gpu.uuid)
        self.write({**claim_view(node, claim), "environment": node.environment_of(claim)})


class Release(Handler):
    def post(self) -> None:
        self.caller.require_admin("Stop your server to give up its share.")
        if claim := self.node.claim_by_key(self.field("key", str)):
            self.node.end_claim(claim)
        self.write({})


class _ClaimHandler(Handler):
    def find(self, claim_id: str) -> ClaimRecord:
        if claim_id == "own":
            if self.caller.claim is None:
                raise NotFound(
                    "This process is under no GPU share. Start your server with a GPU profile; "
                    "from outside it, name a claim that `gpufrac status` lists."
                )
            return self.caller.claim
        claim = self.node.claims.get(claim_id)
        if claim is None or not self.caller.may_touch(claim):
            raise NotFound(f"You have no claim {claim_id!r}. `gpufrac status` lists yours.")
        return claim

    def confirm(self, claim: ClaimRecord, owner: str | None) -> None:
        if claim.expires is not None or (owner and not claim.owner):
            claim.expires, claim.owner = None, claim.owner or owner
            self.node.ledger.save(claim)

    def view(self, claim: ClaimRecord) -> Json:
        gpu = next((gpu for gpu in gpu_views(self.node) if gpu["uuid"] == claim.gpu), None)
        return {**claim_view(self.node, claim), "card": gpu}


class OneClaim(_ClaimHandler):
    async def get(self, claim_id: str) -> None:
        claim = self.find(claim_id)
        await gates.refresh([claim])
        self.write(self.view(claim))


class Confirm(_ClaimHandler):
    def post(self, claim_id: str) -> None:
        self.caller.require_admin(_ASK_THE_HUB)
        pid = self.field("pid", int, NoneType)
        self.confirm(self.find(claim_id), procfs.identity(pid) if pid else None)
        self.write({})


class Kernels(_ClaimHandler):
    def post(self, claim_id: str) -> None:
        claim, server = self.find(claim_id), procfs.identity(self.caller.pid)
        kernels = {field(k, "pid", int): _activity(k) for k in self.field("kernels", list)}
        if server:
            self.confirm(claim, server)
            claim.kernels[server] = kernels
            self.node.wake()
        self.write({})


def _activity(kernel: object) -> Activity:
    last_at, cell_at = (field(kernel, name, float, NoneType) for name in ("last_at", "cell_at"))
    return Activity(
        last_at=NEVER if last_at is None else monotonic_at(last_at),
        cell_at=NEVER if cell_at is None else monotonic_at(cell_at),
        busy=field(kernel, "busy", bool),
    )


class _MoveHandler(_ClaimHandler):
    async def chosen(self, claim: ClaimRecord) -> list[ProcessRecord]:
        if claim.kind == "job":
            raise BadInput("A job is paused and resumed as room allows. To stop it, cancel it.")
        await gates.refresh([claim])
        processes = [p for p in claim.processes if p.used or p.phase is Phase.LOST]
        if self.field("kernel", bool):
            kernel = claim.kernel_in(procfs.lineage(self.caller.pid)) or self.caller.pid
            return [p for p in processes if kernel in p.lineage]
        return processes

    def answer(self, claim: ClaimRecord, chosen: list[ProcessRecord], settled: bool) -> None:
        for process in chosen:
            if process.phase is Phase.LOST:
                raise Unavailable(
                    f"The driver lost the GPU state of process {process.pid}. Restart it."
                )
        self.write({**self.view(claim), "settled": settled, "size": sum(p.used for p in chosen)})


class Park(_MoveHandler):
    async def post(self, claim_id: str) -> None:
        node, claim = self.node, self.find(claim_id)
        if not (claim.gated or node.options.park_ungated):
            raise Unavailable("Parking is off on this node, since its gate is. Ask your admin.")
        chosen = await self.chosen(claim)
        notes = {p["pid"]: p["note"] for p in claim_view(node, claim)["processes"]}
        for process in chosen:
            if (process.link and process.link.pinned) or process.stuck_until == float("inf"):
                raise Unavailable(f"Process {process.pid} stays on the GPU: {notes[process.pid]}.")
        await node.until(lambda: all(p.phase is not Phase.RESUMING for p in chosen), LONG_POLL / 2)
        for process in chosen:
            if process.phase is Phase.RUNNING:
                process.park_asked, process.stuck_until, process.turn_until = True, NEVER, NEVER
            elif process.phase is Phase.PARKED:
                process.parked_at = time.monotonic()  # the cell that asks is no reason to resume
        node.wake()

        def settled() -> bool:
            pending = (
                p.park_asked or p.phase in (Phase.PARKING, Phase.RESUMING)
                for p in chosen
                if node.tracks(p)
            )
            return not any(pending)

        done = await node.until(settled, LONG_POLL / 2)
        for process in chosen:
            if done and process.phase is Phase.RUNNING and process.problem:
                raise Unavailable(f"Process {process.pid} stays on the GPU: {process.problem}.")
        self.answer(claim, chosen, done)


class Resume(_MoveHandler):
    async def post(self, claim_id: str) -> None:
        node, claim = self.node, self.find(claim_id)
        chosen = await self.chosen(claim)
        for process in chosen:
            if process.phase in (Phase.PARKING, Phase.PARKED, Phase.RESUMING):
                process.resume_asked, process.woken_at = True, process.woken_at or time.monotonic()
        node.wake()
        done = await node.until(
            lambda: not any(p.resume_asked and node.tracks(p) for p in chosen), LONG_POLL
        )
        self.answer(claim, chosen, done)

"""Gives each GPUShare a ResourceClaim of the same name, and says how that stands."""

import asyncio
import logging
from collections import Counter

from ..clients.http import Json
from ..errors import GPUFracError, Unavailable
from . import objects
from .api import RETRY_AFTER, Api, ApiError, Key, Mirror, connect
from .objects import DRIVER, LABEL, OURS, RESOURCES, Kind

WORKERS = 4
_FROM_THE_NODE = ("claim", "gpu", "state", "guarantee", "used", "parked")
_ANY_SHARE = {"metadata": {"name": "gpufrac-trial", "uid": "0"}, "spec": {"request": "0.5"}}


class Operator:
    """Follows every GPUShare in the cluster."""

    def __init__(self, api: Api, log: logging.Logger) -> None:
        self._api = api
        self._log = log
        self._kinds, self._has_gate = Counter[Kind](), False
        self._queue: asyncio.Queue[Key] = asyncio.Queue()
        self._queued: set[Key] = set()
        self._in_hand: set[Key] = set()
        self._shares = Mirror(f"{OURS}/gpushares", self._enqueue)
        self._claims = Mirror(f"{RESOURCES}/resourceclaims", self._enqueue, labelSelector=LABEL)
        self._slices = Mirror(
            f"{RESOURCES}/resourceslices", self._count_kinds, fieldSelector=f"spec.driver={DRIVER}"
        )

    def _enqueue(self, key: Key, before: Json | None = None) -> None:
        if key not in self._queued and key not in self._in_hand:
            self._queue.put_nowait(key)
        self._queued.add(key)

    def _count_kinds(self, key: Key, before: Json | None) -> None:
        known = set(self._kinds)
        self._kinds += Counter(objects.kinds_in(self._slices.objects.get(key)))
        self._kinds -= Counter(objects.kinds_in(before))
        if set(self._kinds) - known:
            for unclaimed in self._shares.objects.keys() - self._claims.objects.keys():
                self._enqueue(unclaimed)

    async def _check_gate(self, namespace: str) -> None:
        trial = objects.claim_for(_ANY_SHARE, [Kind("any", 2**30)])
        kept = await self._api.call("POST", objects.claim_path(namespace), trial, dryRun="All")
        self._has_gate = objects.keeps_capacity(kept)
        if not self._has_gate:
            raise Unavailable(objects.NO_GATE)

    async def _claim(self, key: Key, share: Json) -> None:
        if not (self._kinds and self._has_gate):  # without it, drivers publish nothing
            await self._check_gate(key[0])
        claim = objects.claim_for(share, self._kinds)
        if not objects.keeps_capacity(
            await self._api.call("POST", objects.claim_path(key[0]), claim)
        ):
            self._has_gate = False
            await self._api.call_if_there("DELETE", objects.claim_path(*key))
            raise Unavailable(objects.NO_GATE)

    async def _status(self, key: Key, share: Json) -> Json:
        status: Json = dict.fromkeys(("message", "node", *_FROM_THE_NODE))
        claim = self._claims.objects.get(key)
        owners = claim["metadata"].get("ownerReferences", ()) if claim else ()
        if claim is None:
            await self._claim(key, share)
        elif share["metadata"]["uid"] not in [owner["uid"] for owner in owners]:
            return status | {
                "phase": "Pending",
                "message": "An earlier ResourceClaim with this name is still in use.",
            }
        elif allocation := claim.get("status", {}).get("allocation"):
            term = allocation["nodeSelector"]["nodeSelectorTerms"][0]
            node = term["matchFields"][0]["values"][0]
            return {"phase": "Allocated", "message": None, "node": node}
        return status | {"phase": "Pending"}

    async def _reconcile(self, key: Key) -> None:
        share = self._shares.objects.get(key)
        if share is None or "deletionTimestamp" in share["metadata"]:
            return  # its claim goes with it
        try:
            status = await self._status(key, share)
        except GPUFracError as error:
            if isinstance(error, ApiError) and error.status not in (403, 422):
                raise
            status = {"phase": "Refused", "message": str(error)}
        if any(share.get("status", {}).get(name) != value for name, value in status.items()):
            path = f"{objects.share_path(*key)}/status"
            await self._api.call_if_there("PATCH", path, {"status": status})

    async def _work(self) -> None:
        for mirror in (self._shares, self._claims, self._slices):
            await mirror.listed.wait()
        while key := await self._queue.get():
            self._queued.remove(key)
            self._in_hand.add(key)
            try:
                await self._reconcile(key)
            except ApiError as error:
                if error.status != 409:  # or else our own claim has yet to reach its mirror
                    self._log.warning("GPUShare %s/%s: %s", *key, error)
                asyncio.get_running_loop().call_later(RETRY_AFTER, self._enqueue, key)
            self._in_hand.remove(key)
            if key in self._queued:
                self._queue.put_nowait(key)

    async def run(self) -> None:
        mirrors = (m.run(self._api, self._log) for m in (self._shares, self._claims, self._slices))
        await asyncio.gather(*mirrors, *(self._work() for _ in range(WORKERS)))


async def run(log: logging.Logger) -> None:
    """Run the operator until it is stopped."""
    async with connect() as api:
        await Operator(api, log).run()

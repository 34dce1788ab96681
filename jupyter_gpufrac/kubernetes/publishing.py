"""Tells the API server about one node, within a budget of writes."""

import math

from ..clients.http import Json
from ..clients.wire import Claim, ExternalGpu
from ..common.rate_limit import Bucket
from ..common.units import MiB
from ..errors import GPUFracError
from ..policy.admission.external import to_offer
from . import objects
from .api import Api, ApiError
from .objects import DRIVER, LOAN, RESOURCES

SECONDS_A_WRITE, BURST = 6.0, 6
KEPT_FOR_LOANS = 2  # of the burst, so that what has become idle is told at once
SLICES = f"{RESOURCES}/resourceslices"


class Unfit(GPUFracError):
    """The cluster lacks a feature."""


def _summary(published: Json) -> object:
    return [device["name"] for device in published["spec"]["devices"]], objects.kinds_in(published)


def _status(claim: Claim) -> Json:
    sizes = {name: f"{claim[name] // MiB}Mi" for name in ("guarantee", "used", "parked")}
    return {"gpu": claim["gpu"], "state": claim["state"], **sizes}


class Publisher:
    """Writes one node's GPUs, loans and shares, whenever they have changed."""

    def __init__(self, api: Api, node: str) -> None:
        self._api, self._path = api, f"/api/v1/nodes/{node}"
        self._selector = f"spec.driver={DRIVER},spec.nodeName={node}"
        self._budget = Bucket(1 / SECONDS_A_WRITE, BURST)
        self._gpus: list[str] | None = None
        self._offered: int | None = None
        self._statuses: dict[tuple[str, str], Json] = {}  # the one written longest ago first

    def doubt(self) -> None:
        """Read it all back: a kubelet that restarts wipes what its drivers have published."""
        self._gpus = None

    async def _create(self, wanted: Json) -> None:
        tried = await self._api.call("POST", SLICES, wanted, dryRun="All")
        if not tried["spec"]["devices"][0].get("allowMultipleAllocations"):
            raise Unfit(objects.NO_GATE)
        await self._api.call("POST", SLICES, wanted)

    async def publish_gpus(self, gpus: list[ExternalGpu]) -> None:
        gpus = [gpu for gpu in gpus if not gpu["drained"]]
        uuids = [gpu["uuid"] for gpu in gpus]
        if uuids == self._gpus:
            return
        node = await self._api.call("GET", self._path)
        try:
            listed = await self._api.call("GET", SLICES, fieldSelector=self._selector)
        except ApiError as error:
            raise Unfit(objects.NO_DRA) if error.status == 404 else error from None
        wanted = [objects.slice_for(node, gpu) for gpu in gpus]
        for stale in listed["items"]:
            if _summary(stale) not in map(_summary, wanted):
                await self._api.call_if_there("DELETE", f"{SLICES}/{stale['metadata']['name']}")
        for each in wanted:
            if _summary(each) not in map(_summary, listed["items"]):
                await self._create(each)
        offered = node["status"].get("allocatable", {}).get(LOAN)
        self._gpus, self._offered = uuids, offered and objects.quantity(offered)

    async def publish_loans(self, gpus: list[ExternalGpu]) -> None:
        """In steps of a hundredth of a GPU. Less is told late, since a borrower can wait."""
        lendable = [
            gpu["lendable"] - gpu["lendable"] % math.ceil(gpu["usable"] / 100) for gpu in gpus
        ]
        whole = [gpu["usable"] for gpu in gpus if gpu["lendable"] == gpu["usable"]]
        offer = to_offer(sum(gpu["lent"] for gpu in gpus), lendable + whole)
        falls = offer < (self._offered or 0)
        if offer != self._offered and not self._budget.take(leaving=KEPT_FOR_LOANS * falls):
            status = {kind: {LOAN: str(offer)} for kind in ("capacity", "allocatable")}
            await self._api.call("PATCH", f"{self._path}/status", {"status": status})
            self._offered = offer

    async def publish_shares(self, claims: dict[tuple[str, str], Claim]) -> None:
        """By namespace and name. Changes of state go first."""
        fresh = {key: {"claim": claim["id"], **_status(claim)} for key, claim in claims.items()}
        known: dict[tuple[str, str], Json] = {k: {} for k in fresh if k not in self._statuses}
        known |= self._statuses
        self._statuses = {key: status for key, status in known.items() if key in fresh}
        due = [key for key, status in self._statuses.items() if status != fresh[key]]
        for key in sorted(due, key=lambda k: self._statuses[k].get("state") == fresh[k]["state"]):
            if self._budget.take(leaving=KEPT_FOR_LOANS):
                return
            path = f"{objects.share_path(*key)}/status"
            await self._api.call_if_there("PATCH", path, {"status": fresh[key]})
            del self._statuses[key]
            self._statuses[key] = fresh[key]

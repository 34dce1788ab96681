"""The DRA driver, beside each broker. The broker takes a loan back by itself, without this."""

import asyncio
import logging
import time
from dataclasses import dataclass
from pathlib import Path

from ..clients.http import Client, Json
from ..clients.wire import ExternalGpu
from ..common.share_fields import read_share
from ..errors import BadInput, BrokerAway, GPUFracError, Unavailable
from . import cdi, kubelet, objects
from .api import Api, connect
from .objects import LOAN
from .publishing import Publisher, Unfit

LOOK_EVERY = 0.5
_PREFIX = "kubernetes "


@dataclass(frozen=True)
class Settings:
    """The options of `gpufrac kubernetes driver`."""

    node: str
    kubelet_dir: Path
    cdi_dir: Path
    libraries: str  # the CDI kind of NVIDIA's own spec, which brings the driver's libraries
    resync: float


def _key(named: Json) -> str:
    return f"{_PREFIX}{named['namespace']} {named['name']} {named['uid']}"


def _named(key: str) -> Json:
    return dict(zip(("namespace", "name", "uid"), key.split()[1:], strict=True))


def _request(results: list[Json], parameters: Json, pod: Json, gpus: list[ExternalGpu]) -> Json:
    """A claim of no memory at all is a borrower's, which gets whichever GPU has the room."""
    if any("consumedCapacity" not in each for each in results):
        raise Unavailable(objects.NO_GATE)
    sizes = [objects.quantity(each["consumedCapacity"]["memory"]) for each in results]
    uuids = {objects.device_name(gpu["uuid"]): gpu["uuid"] for gpu in gpus}
    chosen: list[str] = [uuids.get(each["device"]) or each["device"] for each in results]
    asked = read_share(parameters, by="in_kubernetes")
    request: Json = {name: asked[name] for name in asked if name not in ("size", "model")}
    if not any(sizes):
        loan = objects.loan_of(pod)
        if not loan:
            raise BadInput(
                "A pod that borrows must say how much GPU memory it needs. Add a limit such as "
                f"{LOAN}: 8Gi."
            )
        return request | {"size": f"{max(1, loan >> 10)}K", "gpus": [], "borrows": True}
    if len(results) > 1:
        usable = {gpu["uuid"]: gpu["usable"] for gpu in gpus}
        if any(usable.get(u, 0) >> 20 > size >> 20 for u, size in zip(chosen, sizes, strict=True)):
            raise BadInput(
                "A ResourceClaim can be for a part of one GPU, or for several whole GPUs. Ask for "
                "one or the other."
            )
        return {"size": str(len(results)), "gpus": chosen, "borrows": False}
    return request | {"size": f"{sizes[0] >> 10}K", "gpus": chosen, "borrows": False}


class Driver:
    """Turns the claims of one node's pods into the broker's claims."""

    def __init__(self, api: Api, settings: Settings, log: logging.Logger) -> None:
        self._api = api
        self._settings = settings
        self._log = log
        self._broker, self.publisher = Client(secret=""), Publisher(api, settings.node)
        self._resync_at = 0.0

    async def _in_use(self, named: Json) -> Json | None:
        path = objects.claim_path(named["namespace"], named["name"])
        claim = await self._api.call_if_there("GET", path)
        same = claim and claim["metadata"]["uid"] == named["uid"]
        return claim if claim and same and claim.get("status", {}).get("reservedFor") else None

    async def prepare(self, named: Json) -> Json:
        claim = await self._in_use(named)
        if not claim:
            raise Unavailable("That ResourceClaim has been deleted, or is not reserved for a pod.")
        namespace, holder = named["namespace"], claim["status"]["reservedFor"][0]["name"]
        pod = await self._api.call("GET", f"/api/v1/namespaces/{namespace}/pods/{holder}")
        results, parameters = objects.allocated_in(claim)
        node = await asyncio.to_thread(self._broker.external_claims)
        user = pod["metadata"].get("annotations", {}).get("hub.jupyter.org/username", holder)
        placed = await asyncio.to_thread(
            self._broker.admit_external,
            **_request(results, parameters, pod, node["gpus"]),
            key=_key(named),
            name=f"the pod {namespace}/{holder}",
            user=f"{namespace}/{user}",  # so that nobody passes for a user of another namespace
        )
        variables = (each for c in pod["spec"]["containers"] for each in c.get("env", ()))
        own = {each["name"]: each.get("value", "") for each in variables}
        ids = [
            await asyncio.to_thread(cdi.write, self._settings.cdi_dir, named["uid"], placed, own)
        ]
        ids += [f"{kind}={uuid}" for uuid in placed["gpus"] if (kind := self._settings.libraries)]
        devices = [
            {
                "request_names": [each["request"].partition("/")[0]],
                "pool_name": each["pool"],
                "device_name": each["device"],
                "cdi_device_ids": ids,
            }
            for each in results
        ]
        return {"devices": devices}

    async def unprepare(self, named: Json) -> Json:
        await asyncio.to_thread(self._broker.release_claim, _key(named))
        await asyncio.to_thread(cdi.remove, self._settings.cdi_dir, named["uid"])
        return {}

    async def once(self) -> None:
        try:
            node = await asyncio.to_thread(self._broker.external_claims)
        except BrokerAway:
            await self.publisher.publish_loans([])
            raise
        claims = {key: claim for key, claim in node["claims"].items() if key.startswith(_PREFIX)}
        if time.monotonic() >= self._resync_at:
            self._resync_at = time.monotonic() + self._settings.resync
            self.publisher.doubt()
            for key in claims:
                if not await self._in_use(_named(key)):
                    self._log.warning("Releasing %r, because the kubelet has not asked for it", key)
                    await self.unprepare(_named(key))
        await self.publisher.publish_gpus(node["gpus"])
        await self.publisher.publish_loans(node["gpus"])
        shares = [(_named(key), claim) for key, claim in claims.items() if claim["kind"] != "job"]
        await self.publisher.publish_shares({(n["namespace"], n["name"]): c for n, c in shares})


async def run(settings: Settings, log: logging.Logger) -> None:
    """Run the driver until it is stopped."""
    async with connect() as api:
        driver, trouble = Driver(api, settings, log), ""
        calls = driver.prepare, driver.unprepare, driver.publisher.doubt
        async with kubelet.serving(settings.kubelet_dir, *calls, log):
            while True:
                try:
                    await driver.once()
                    trouble = ""
                except Unfit:
                    raise
                except GPUFracError as error:
                    if str(error) != trouble:
                        trouble = str(error)
                        log.warning("%s", error)
                await asyncio.sleep(LOOK_EVERY)

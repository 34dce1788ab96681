"""The objects that we write, and what we read from others. A GPU's one capacity is its memory."""

import hashlib
import math
import re
from collections.abc import Iterable
from fractions import Fraction
from typing import NamedTuple

from ..clients.http import Json
from ..clients.wire import ExternalGpu
from ..common.share_fields import FIELDS, ShareRequest, read_share
from ..common.share_fields import Kind as FieldKind
from ..common.units import MiB
from ..errors import BadInput, Unavailable
from ..policy.admission.guarantees import check_share, suits
from ..policy.model.share import Share, share_from
from ..policy.model.state import Gpu

DRIVER = "gpufrac.io"  # and the device class, and the API group
LOAN, LABEL = f"{DRIVER}/loan", f"{DRIVER}/share"
RESOURCES, OURS = "/apis/resource.k8s.io/v1", f"/apis/{DRIVER}/v1alpha1"
NO_GATE = (
    "This cluster cannot share a GPU: the feature gate DRAConsumableCapacity is off. An "
    "administrator must turn it on for the API server and the scheduler, or upgrade to Kubernetes "
    "1.36."
)
NO_DRA = (
    "This cluster has no resource.k8s.io/v1. An administrator must upgrade it to Kubernetes 1.34."
)
_SUFFIXES = {"": Fraction(1), "m": Fraction(1, 1000)} | {
    letter + binary: Fraction(1024 if binary else 1000) ** power
    for power, letters in enumerate(("kK", "M", "G", "T", "P"), 1)
    for letter in letters
    for binary in ("", "i")
}


def quantity(text: object) -> int:
    """Parse an amount of memory as Kubernetes writes it, such as 8Gi."""
    match = re.fullmatch(r"([\d.]+(?:[eE][-+]?\d+)?)([a-zA-Z]*)", str(text))
    if not match or match[2] not in _SUFFIXES:
        raise BadInput(f"{str(text)[:40]!r} is not an amount of memory. Write it as 8Gi.")
    return math.ceil(Fraction(match[1]) * _SUFFIXES[match[2]])


def share_path(namespace: str, name: str = "") -> str:
    """Return the API path of a GPUShare, or of all those in a namespace."""
    return f"{OURS}/namespaces/{namespace}/gpushares/{name}".rstrip("/")


def claim_path(namespace: str, name: str = "") -> str:
    """Return the API path of a ResourceClaim, or of all those in a namespace."""
    return f"{RESOURCES}/namespaces/{namespace}/resourceclaims/{name}".rstrip("/")


def _owned_by(owner: Json, version: str, kind: str) -> list[Json]:
    named = {key: owner["metadata"][key] for key in ("name", "uid")}
    return [{"apiVersion": version, "kind": kind, **named, "controller": True}]


def device_name(uuid: str) -> str:
    """Return the name by which Kubernetes knows a GPU."""
    return uuid.lower()


def slice_for(node: Json, gpu: ExternalGpu) -> Json:
    """Return the ResourceSlice that offers one GPU.

    A pool for each GPU, since a scheduler can mistake what is used in a pool of several.
    """
    host, usable = node["metadata"]["name"], gpu["usable"] // MiB
    name = f"{host[:200]}-gpufrac-{gpu['index']}"
    device = {
        "name": device_name(gpu["uuid"]),
        "allowMultipleAllocations": True,
        "attributes": {
            "model": {"string": gpu["name"][:64]},
            "kind": {"string": Kind(gpu["name"][:64], usable * MiB).name},
        },
        "capacity": {"memory": {"value": f"{usable}Mi"}},
    }
    return {
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceSlice",
        "metadata": {"name": name, "ownerReferences": _owned_by(node, "v1", "Node")},
        "spec": {
            "driver": DRIVER,
            "nodeName": host,
            "pool": {"name": name, "generation": 1, "resourceSliceCount": 1},
            "devices": [device],
        },
    }


class Kind(NamedTuple):
    """GPUs on which a fraction comes to the same size."""

    model: str
    usable: int

    @property
    def name(self) -> str:
        return hashlib.sha256(repr(tuple(self)).encode()).hexdigest()[:12]


def kinds_in(published: Json | None) -> list[Kind]:
    """Return the kinds of GPU that a ResourceSlice offers."""
    return [
        Kind(
            device["attributes"]["model"]["string"], quantity(device["capacity"]["memory"]["value"])
        )
        for device in (published["spec"].get("devices", ()) if published else ())
    ]


def spec_for(request: ShareRequest) -> Json:
    """Return the spec of the GPUShare that asks for this share."""
    given = (field for field in FIELDS if field.in_kubernetes and field.name in request)
    return {
        f.in_kubernetes: int(request[f.name]) if f.kind is FieldKind.WHOLE else request[f.name]
        for f in given
    }


def _requests(share: Share, kinds: Iterable[Kind]) -> Json:
    gpus = [Gpu(kind.name, kind.usable, 0, name=kind.model) for kind in sorted(kinds, key=_size)]
    if share.isolated:
        raise BadInput("MIG instances are not offered on Kubernetes. Give an amount, such as 0.25.")
    if not gpus:
        raise Unavailable(
            "No node offers a GPU yet. An administrator should check that gpufrac's pods are "
            "running."
        )
    check_share(gpus * share.size.count, share)
    options = [
        {
            "deviceClassName": DRIVER,
            "count": share.size.count,
            "selectors": [
                {"cel": {"expression": f'device.attributes["{DRIVER}"].kind == "{gpu.uuid}"'}}
            ],
            "capacity": {"requests": {"memory": f"{max(1, share.size.of(gpu.usable) // MiB)}Mi"}},
        }
        for gpu in gpus
        if suits(gpu, share)
    ][:8]  # the most that the API takes
    if len(options) == 1:
        return {"exactly": options[0]}
    return {"firstAvailable": [{"name": f"kind-{n}", **each} for n, each in enumerate(options)]}


def _size(kind: Kind) -> tuple[int, str]:
    return kind.usable, kind.model


def claim_for(share: Json, kinds: Iterable[Kind]) -> Json:
    """Return the ResourceClaim for a GPUShare.

    The rest of the spec travels to the node as the driver's parameters.
    """
    request = {
        "name": "gpu",
        **_requests(share_from(read_share(share["spec"], by="in_kubernetes")), kinds),
    }
    opaque = {"driver": DRIVER, "parameters": share["spec"]}
    return {
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceClaim",
        "metadata": {
            "name": share["metadata"]["name"],
            "labels": {LABEL: "true"},
            "ownerReferences": _owned_by(share, f"{DRIVER}/v1alpha1", "GPUShare"),
        },
        "spec": {"devices": {"requests": [request], "config": [{"opaque": opaque}]}},
    }


def keeps_capacity(claim: Json) -> bool:
    """Say whether the API server has kept a claim's amount of memory.

    Without the feature gate the field is dropped, and the claim would take a whole GPU.
    """
    request = claim["spec"]["devices"]["requests"][0]
    return "capacity" in (request.get("exactly") or request["firstAvailable"][0])


def allocated_in(claim: Json) -> tuple[list[Json], Json]:
    """Return our devices in an allocated claim, and our parameters."""
    devices = claim.get("status", {}).get("allocation", {}).get("devices", {})
    parameters: Json = {}
    for opaque in (each.get("opaque", {}) for each in devices.get("config", ())):
        if opaque.get("driver") == DRIVER and isinstance(opaque["parameters"], dict):
            parameters |= opaque["parameters"]
    return [each for each in devices.get("results", ()) if each["driver"] == DRIVER], parameters


def loan_of(pod: Json) -> int:
    """Return the memory that a pod borrows, as the scheduler counts it."""

    def sizes(kind: str) -> list[int]:
        resources = (each.get("resources", {}) for each in pod["spec"].get(kind, ()))
        return [quantity(each.get("limits", {}).get(LOAN, 0)) for each in resources]

    return max([sum(sizes("containers")), *sizes("initContainers")])

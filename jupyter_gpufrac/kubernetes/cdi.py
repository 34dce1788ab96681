"""A CDI spec for each prepared claim: what the container runtime adds to its containers."""

import json
import os
from pathlib import Path

from ..clients.wire import ExternalClaim
from ..common import environment
from .objects import DRIVER

KIND = f"{DRIVER}/share"


def _path(folder: Path, uid: str) -> Path:
    return folder / f"{DRIVER}-{os.path.basename(uid)}.json"


def write(folder: Path, uid: str, claim: ExternalClaim, own: dict[str, str]) -> str:
    """Gives the device's name. `own` is what the pod sets, which CDI would override."""
    added = claim["environment"]
    whole = environment.extend(own, added)
    variables = [f"{k}={v}" for k, v in whole.items() if k in added or k not in own]
    # The socket's folder, not the socket, which each new broker makes afresh.
    folders = [os.path.dirname(added["GPUFRAC_SOCKET"]), *added["LD_LIBRARY_PATH"].split(":")]
    devices = [*(f"nvidia{minor}" for minor in claim["minors"]), "nvidiactl", "nvidia-uvm"]
    edits = {
        "env": variables,
        "deviceNodes": [{"path": f"/dev/{name}"} for name in devices],
        "mounts": [
            {"hostPath": each, "containerPath": each, "options": ["ro", "nosuid", "nodev", "bind"]}
            for each in folders
        ],
    }
    spec = {
        "cdiVersion": "0.5.0",
        "kind": KIND,
        "devices": [{"name": uid, "containerEdits": edits}],
    }
    folder.mkdir(parents=True, exist_ok=True)
    fresh = _path(folder, uid).with_suffix(".new")
    fresh.touch(0o600)  # it holds the claim's secret
    fresh.write_text(json.dumps(spec))
    fresh.replace(_path(folder, uid))
    return f"{KIND}={uid}"


def remove(folder: Path, uid: str) -> None:
    """Remove the CDI spec of a claim."""
    _path(folder, uid).unlink(missing_ok=True)

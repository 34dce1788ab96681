"""The environment variables that put a process under a claim."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path

NATIVE = Path(__file__).parents[1] / "_native"
GATE = NATIVE / "gate" / "libcuda.so.1"
NVML_VIEW = GATE.with_name("libnvidia-ml.so.1")
NO_GPU = "none"  # as GPUFRAC_CLAIM, tells the gate to hide every GPU
LOGIN = "login"  # likewise, stands for the claim of this account's logins, made when it is needed
TICKET = "GPUFRAC_TICKET"  # the secret with which a server that has no GPU can take a share
JOB_ID, ARRAY_ID, ARRAY_INDEX = "GPUFRAC_JOB_ID", "GPUFRAC_ARRAY_ID", "GPUFRAC_ARRAY_INDEX"
RERUN_OF = "GPUFRAC_RERUN_OF"
OF_ONE_JOB = (JOB_ID, ARRAY_ID, ARRAY_INDEX, RERUN_OF)
# A server sets these, so that kernels in other environments can use its papermill and cloudpickle.
PAPERMILLS_PYTHON, CLOUDPICKLES_FOLDER = "GPUFRAC_PAPERMILL_PYTHON", "GPUFRAC_CLOUDPICKLE_FOLDER"

_NOT_PASSED_ON = ("GPUFRAC_SHOW_ALL_GPUS", "GPUFRAC_GATE", TICKET, *OF_ONE_JOB)
_SECRET_NAME = re.compile(
    r"TOKEN(?!IZ)|SECRET|PASSW|CREDENTIAL|AUTH|KEY(_|$)|^GPUFRAC_(CLAIM|TICKET)$"
)
_URL_WITH_PASSWORD = re.compile(r"://[^/\s]*@")
LISTS = ("LD_LIBRARY_PATH", "LD_PRELOAD")
# JAX takes 75% of the limit at once and never more, TensorFlow nearly all of it, and cudf.pandas
# 80% as managed memory. Each setting is left out if the user has set it, or a name beside it.
_GROW_ON_DEMAND = {
    "XLA_PYTHON_CLIENT_PREALLOCATE": ("false", ()),
    "XLA_PYTHON_CLIENT_MEM_FRACTION": (
        "1.0",
        ("XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_PREALLOCATE"),
    ),
    "TF_FORCE_GPU_ALLOW_GROWTH": ("true", ()),
    "CUDF_PANDAS_RMM_MODE": ("cuda", ()),
}


def _driver_folders(broker: Mapping[str, str]) -> str:
    """Where the broker found the driver, unless the system's loader finds it without help."""
    if "GPUFRAC_DRIVER_DIR" in broker:
        return broker["GPUFRAC_DRIVER_DIR"]
    gates = {os.path.dirname(path) for path in broker.get("LD_PRELOAD", "").split(":")}
    searched = [each for each in broker.get("LD_LIBRARY_PATH", "").split(":") if each]
    found = [
        next((f for f in searched if f not in gates and os.path.exists(f"{f}/{name}")), "")
        for name in (GATE.name, NVML_VIEW.name)
    ]
    return ":".join(dict.fromkeys(os.path.abspath(folder) for folder in found if folder))


def _for_loader(gate: Path | None, driver_folders: str) -> dict[str, str]:
    added, folders = {}, [driver_folders] if driver_folders else []
    if gate:
        # Both are needed: a binary with an RPATH escapes the search path, and a program that
        # searches for the file itself escapes the preload. LD_PRELOAD cannot hold a space.
        # NVIDIA's libcuda.so is a link to the driver, so that name is preloaded too.
        folders.insert(0, str(gate.parent))
        added["GPUFRAC_GATE"] = str(gate)
        added["LD_PRELOAD"] = ":".join(
            path.name if " " in str(path) else str(path) for path in (gate, gate.with_suffix(""))
        )
    if folders:
        added["LD_LIBRARY_PATH"] = ":".join(folders)
    return added


def for_claim(
    broker: Mapping[str, str], socket: str, secret: str, gpu: str, gate: Path | None
) -> dict[str, str]:
    """What a claim adds, given the broker's own environment. `extend` applies it.

    The mask holds UUIDs here, which is what a container runtime or a process with no gate needs.
    The gate turns them into plain numbers as it is loaded: see native/gate/mask.c.
    """
    added = {
        k: v for k, v in broker.items() if k.startswith("GPUFRAC_") and k not in _NOT_PASSED_ON
    }
    added |= {"GPUFRAC_SOCKET": socket, "GPUFRAC_CLAIM": secret}
    added |= {"GPUFRAC_GPUS": gpu, "CUDA_VISIBLE_DEVICES": gpu}
    if driver_folders := _driver_folders(broker):
        added["GPUFRAC_DRIVER_DIR"] = driver_folders
    return added | _for_loader(gate, driver_folders)


def keeping_gate(wanted: Mapping[str, str], own: Mapping[str, str]) -> dict[str, str]:
    """A child's environment, with the gate put back if its search paths have been replaced."""
    if not own.get("GPUFRAC_GATE"):
        return dict(wanted)
    return extend(wanted, _for_loader(Path(own["GPUFRAC_GATE"]), own.get("GPUFRAC_DRIVER_DIR", "")))


def extend(base: Mapping[str, str], added: Mapping[str, str]) -> dict[str, str]:
    """Our libraries go before the user's own, which stay, as do their frameworks' settings."""
    result = {**base, **added}
    if added.get("GPUFRAC_CLAIM", NO_GPU) != NO_GPU:
        for name, (value, rivals) in _GROW_ON_DEMAND.items():
            if not any(rival in base for rival in rivals):
                result.setdefault(name, value)
    for name in LISTS:
        if name in added and base.get(name):
            entries = [*added[name].split(":"), *base[name].split(":")]
            result[name] = ":".join(dict.fromkeys(filter(None, entries)))
    return result


def lacks_its_share(variables: Mapping[str, str]) -> bool:
    """Say whether these are from a server that started with no GPU, and may have one by now."""
    return variables.get("GPUFRAC_CLAIM") == NO_GPU and TICKET in variables


def with_late_share(base: Mapping[str, str], claims: Mapping[str, str]) -> dict[str, str]:
    """Add the variables of a claim that a server has taken since it started.

    A gate that is loaded already will not turn the mask into numbers again, so that is done here.
    """
    mask = {"CUDA_VISIBLE_DEVICES": "0"} if base.get("GPUFRAC_GATE") else {}
    own = {name: claims[name] for name in ("GPUFRAC_CLAIM", "GPUFRAC_GPUS", "CUDA_VISIBLE_DEVICES")}
    return extend(base, {**own, **mask})


def without_claim(base: Mapping[str, str]) -> dict[str, str]:
    """For the broker's helpers, which must see every GPU. A gate with no claim only forwards."""
    return {k: v for k, v in base.items() if k not in ("GPUFRAC_CLAIM", "CUDA_VISIBLE_DEVICES")}


def closed_to_others(path: Path) -> Path | None:
    """The first thing on the way to a file that keeps other accounts from it."""
    path = path.resolve()
    folders = (folder for folder in reversed(path.parents) if not folder.stat().st_mode & 0o001)
    return next(folders, None if path.stat().st_mode & 0o004 else path)


def secrets_in(variables: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that look as if they hold a password, a token or a key."""
    return {
        name: value
        for name, value in variables.items()
        if _SECRET_NAME.search(name.upper()) or _URL_WITH_PASSWORD.search(value)
    }

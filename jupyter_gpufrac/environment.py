"""The environment variables that put a process under a claim."""

from collections.abc import Mapping
from pathlib import Path

NATIVE = Path(__file__).parent / "_native"
GATE = NATIVE / "gate" / "libcuda.so.1"
NO_GPU = "none"  # as GPUFRAC_CLAIM, tells the gate to hide every GPU
LOGIN = "login"  # likewise, stands for the claim of this account's logins, made when it is needed

LISTS = ("LD_LIBRARY_PATH", "LD_PRELOAD")
# JAX takes 75% of the limit at once and never more, and TensorFlow nearly all of it. Each setting
# is left out if the user has set it, or one of the names beside it.
_GROW_ON_DEMAND = {
    "XLA_PYTHON_CLIENT_PREALLOCATE": ("false", ()),
    "XLA_PYTHON_CLIENT_MEM_FRACTION": (
        "1.0",
        ("XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_PREALLOCATE"),
    ),
    "TF_FORCE_GPU_ALLOW_GROWTH": ("true", ()),
}


def for_claim(
    broker: Mapping[str, str], socket: str, secret: str, gpu: str, gate: Path | None
) -> dict[str, str]:
    """What a claim adds, given the broker's own environment. `extend` applies it."""
    added = {name: value for name, value in broker.items() if name.startswith("GPUFRAC_")}
    # The gate sets the mask again; this one is for whatever escapes it, or asks before cuInit.
    added |= {"GPUFRAC_SOCKET": socket, "GPUFRAC_CLAIM": secret, "CUDA_VISIBLE_DEVICES": gpu}
    folders = [added["GPUFRAC_DRIVER_DIR"]] if "GPUFRAC_DRIVER_DIR" in added else []
    if gate:
        # Both are needed: a binary with an RPATH escapes the search path, and a program that
        # searches for the file itself escapes the preload. LD_PRELOAD cannot hold a space.
        # NVIDIA's libcuda.so is a link to the driver, so that name is preloaded too.
        folders.insert(0, str(gate.parent))
        added["LD_PRELOAD"] = ":".join(
            path.name if " " in str(path) else str(path) for path in (gate, gate.with_suffix(""))
        )
    if folders:
        added["LD_LIBRARY_PATH"] = ":".join(folders)
    return added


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


def without_claim(base: Mapping[str, str]) -> dict[str, str]:
    """For the broker's helpers, which must see every GPU. A gate with no claim only forwards."""
    return {k: v for k, v in base.items() if k not in ("GPUFRAC_CLAIM", "CUDA_VISIBLE_DEVICES")}


def closed_to_others(path: Path) -> Path | None:
    """The first thing on the way to a file that keeps other accounts from it."""
    path = path.resolve()
    folders = (folder for folder in reversed(path.parents) if not folder.stat().st_mode & 0o001)
    return next(folders, None if path.stat().st_mode & 0o004 else path)

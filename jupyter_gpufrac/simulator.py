"""Sets up simulated GPUs for a process and its descendants. native/simgpu does the simulating."""

import ctypes
import os
import re
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from .common import environment
from .common.units import GiB, MiB, format_size
from .errors import BadInput, GPUFracError
from .policy.model.share import parse_amount

DRIVER_DIR = environment.NATIVE / "simgpu"
MAX_GPUS = 16
SMALLEST, LARGEST = 64 * MiB, 512 * GiB


@dataclass(frozen=True)
class Model:
    """A kind of simulated GPU."""

    name: str
    total: int
    reserved: int
    context: int
    capability: tuple[int, int] = (8, 0)
    multiprocessors: int = 108
    has_mig: bool = True
    mig_on: bool = False


# The overheads are typical figures; they vary with the driver's version.
MODELS = {
    "a100-40gb": Model("A100-SXM4-40GB", 40960 * MiB, 450 * MiB, 416 * MiB),
    "a100-80gb": Model("A100-SXM4-80GB", 81920 * MiB, 450 * MiB, 416 * MiB),
    "h100-80gb": Model("H100 80GB HBM3", 81559 * MiB, 450 * MiB, 520 * MiB, (9, 0), 132),
}


def _model(text: str) -> Model:
    if on_mig := re.fullmatch(r"(.*?)\s*:\s*mig", text, re.IGNORECASE):
        if on_mig[1].lower() not in MODELS:
            raise BadInput(f"{text!r} does not support MIG. Choose from {', '.join(MODELS)}.")
        return replace(MODELS[on_mig[1].lower()], mig_on=True)
    if text.lower() in MODELS:
        return MODELS[text.lower()]
    try:
        size = parse_amount(text).size
    except BadInput:
        size = 0
    if not SMALLEST <= size <= LARGEST:
        raise BadInput(
            f"{text!r} is not a GPU that can be simulated. Give a size from "
            f"{format_size(SMALLEST)} to {format_size(LARGEST)}, as in 2x4GiB, or one of "
            f"{', '.join(MODELS)}."
        )
    return Model(f"GPU {format_size(size)}", size, size // 100, size // 100, has_mig=False)


def parse_gpus(text: str, most: int = MAX_GPUS) -> list[Model]:
    """Parse `2x4GiB`, `h100-80gb:mig`, or several such with commas between them."""
    models: list[Model] = []
    for part in text.split(","):
        counted = re.fullmatch(r"(\d{1,6})\s*[xX*]\s*(.*)", part.strip())
        count, name = (int(counted[1]), counted[2]) if counted else (1, part.strip())
        if not 0 < count <= most - len(models):
            raise BadInput(f"{text!r} must give from 1 to {most} GPUs, as in 2x4GiB.")
        models += [_model(name)] * count
    return models


def _describe(index: int, model: Model) -> str:
    # The same in every run, as a real GPU's is, so that a ledger can be opened again.
    identity = uuid.uuid5(uuid.NAMESPACE_OID, f"gpufrac {index} {model.name}")
    numbers = (model.total, model.reserved, model.context, *model.capability, model.multiprocessors)
    mig = model.has_mig + model.mig_on
    return f"GPU-{identity} {' '.join(map(str, numbers))} {mig} Simulated {model.name}\n"


@contextmanager
def simulated(
    gpus: str, base: Mapping[str, str] = os.environ, faults: bool = False
) -> Iterator[dict[str, str]]:
    """Gives the environment in which these GPUs are the machine's."""
    if not DRIVER_DIR.exists():
        raise GPUFracError("Simulated GPUs need Linux. Elsewhere, use `gpufrac connect HUB_URL`.")
    devices = "".join(_describe(index, model) for index, model in enumerate(parse_gpus(gpus)))
    with TemporaryDirectory(prefix="gpufrac-sim-") as name:
        folder = Path(name)
        (folder / "devices").write_text(devices)
        for shared in (folder / "state", folder / "alive"):
            shared.touch()
            shared.chmod(0o666 if os.geteuid() == 0 else 0o600)  # root's jobs run as their owners
        (folder / "mig-config").touch(0o400)
        if faults:
            (folder / "faults").mkdir()
            (folder / "faults").chmod(0o777 if os.geteuid() == 0 else 0o700)
        (folder / "namespace").write_text(os.readlink("/proc/self/ns/pid"))
        for described in ("devices", "namespace"):
            (folder / described).chmod(0o644)
        folder.chmod(0o755)
        added = {"GPUFRAC_SIM": name, "GPUFRAC_DRIVER_DIR": str(DRIVER_DIR)}
        added["LD_LIBRARY_PATH"] = str(DRIVER_DIR)
        yield environment.extend(environment.without_claim(base), added)


def show_desktop(size: int, index: int = 0) -> None:
    """Make this process a desktop that holds so many bytes of a GPU of `$GPUFRAC_SIM`."""
    draw = ctypes.CDLL(str(DRIVER_DIR / "libnvidia-ml.so.1")).gpufrac_sim_draw
    draw.restype = ctypes.c_bool
    if not draw(index, ctypes.c_uint64(size)):
        raise BadInput(
            f"A desktop of {format_size(size)} does not fit on GPU {index}, or that GPU is in MIG "
            "mode. Give a smaller size, or other GPUs."
        )

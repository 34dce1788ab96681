"""What `gpufrac doctor` can tell without running anything on a GPU."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import psutil

from ..broker.system import peers
from ..common import environment
from ..common.units import format_size
from ..errors import Unavailable
from ..gpu.host import ram_available_to
from ..gpu.nvml import Nvml
from ..gpu.trial import too_old

DESKTOP_REMEDY = (
    "The broker sets that memory aside, but a desktop that grows can keep a parked notebook "
    "waiting. Move the display to another GPU, or give it more room with Broker.outside_memory."
)


@dataclass(frozen=True)
class Finding:
    """The result of one check."""

    check: str
    result: str  # ok, warn, fail or skip
    detail: str
    remedy: str = ""


def verdict(check: str, good: object, detail: str, remedy: str, bad: str = "fail") -> Finding:
    """Return a finding that is ok if `good` is true, and otherwise has a remedy."""
    return Finding(check, "ok", detail) if good else Finding(check, bad, detail, remedy)


def _mps_runs() -> bool:
    names = (process.info["name"] or "" for process in psutil.process_iter(["name"]))
    return any(name.startswith("nvidia-cuda-mps") for name in names)


def of_the_driver(nvml: Nvml) -> Iterator[Finding]:
    """Check the driver and the machine."""
    old = too_old(nvml.driver)
    yield verdict("driver", not old, f"version {nvml.driver}", old.capitalize())
    devices = [*Path("/dev").glob("nvidia[0-9c]*"), *Path("/dev").glob("nvidia-uvm")]
    shut = [str(d) for d in devices if d.is_char_device() and not os.access(d, os.R_OK | os.W_OK)]
    detail = f"cannot open {', '.join(shut)}" if shut else "no device file is closed to you"
    yield verdict("permissions", not shut, detail, "Join their group, or run this as root.")
    off = [str(device.index) for device in nvml.devices if nvml.is_persistent(device.uuid) is False]
    detail = f"off on GPU {', '.join(off)}" if off else "on"
    remedy = "Handoff works without it, but programs start more slowly: nvidia-smi -pm 1"
    yield verdict("persistence mode", not off, detail, remedy, "warn")
    if left_out := "; ".join(f"GPU {index}: {why}" for index, why in nvml.left_out.items()):
        remedy = "Such GPUs are left alone until that is mended."
        yield Finding("cards", "warn" if nvml.devices else "fail", left_out, remedy)
    on_mig = ", ".join(str(device.index) for device in nvml.devices if device.slots)
    yield Finding("MIG", "ok", f"on for GPU {on_mig}, where nothing is tried" if on_mig else "off")
    remedy = "Its clients cannot be parked. Stop it: echo quit | nvidia-cuda-mps-control"
    mps = _mps_runs()
    yield verdict("MPS", not mps, "running" if mps else "not running", remedy)
    ram, usable = ram_available_to(os.getpid()), sum(device.usable for device in nvml.ordinary)
    detail = f"{format_size(ram)} available, for {format_size(usable)} on the GPUs"
    remedy = "Less will be lent, since a park takes as much RAM as it frees. Add RAM, or free some."
    yield verdict("host RAM", ram >= usable, detail, remedy, "warn")


def of_the_gpus(nvml: Nvml) -> Iterator[Finding]:
    """Check each GPU's mode, and what else is on it."""
    modes, desktops = [], []
    for device in nvml.ordinary:
        try:
            sample = nvml.sample(device.uuid)
        except Unavailable as error:
            cause, _, remedy = str(error).rpartition(". ")
            yield Finding("cards", "fail", cause, remedy)
            continue
        if sample.mode:
            detail = f"GPU {device.index} cannot be shared: {sample.mode.problem}"
            modes.append(Finding("compute mode", "fail", detail, device.mode_remedy))
        # Where NVML lists no processes, a desktop shows only in the used memory.
        held = max(sample.graphics, 0 if sample.processes else sample.used)
        if held > device.headroom // 2:
            holder = "a desktop or display server" if sample.graphics else "unlisted programs"
            detail = f"{format_size(held)} of GPU {device.index} is held by {holder}"
            desktops.append(Finding("desktop", "warn", detail, DESKTOP_REMEDY))
    yield from modes or [Finding("compute mode", "ok", "default")]
    yield from desktops or [Finding("desktop", "ok", "none holds GPU memory")]


def of_the_socket() -> Finding:
    """Check that the kernel says truly who has connected to a socket."""
    trust = peers.try_a_caller()
    if not trust.pid:
        return Finding("peer credentials", "fail", peers.WRONG_PID, peers.REMEDY)
    if not trust.uid:
        remedy = f"Only root will be able to use the broker. {peers.REMEDY}"
        return Finding("peer credentials", "warn", peers.WRONG_UID, remedy)
    return Finding("peer credentials", "ok", "the kernel says who has connected to a socket")


def of_the_install() -> Iterator[Finding]:
    """Check that the gate and the extensions are installed."""
    if not environment.GATE.exists():
        yield Finding("gate", "fail", f"{environment.GATE} is missing", "Install gpufrac again.")
    else:
        yield Finding("gate", "ok", str(environment.GATE))
    yield _spawner()
    yield _extension()


def _spawner() -> Finding:
    if not find_spec("jupyterhub"):
        return Finding("spawner", "skip", "JupyterHub is not installed here")
    from importlib.metadata import entry_points, version

    with suppress(Exception):
        (entry,) = entry_points(group="jupyterhub.spawners", name="gpufrac")
        if entry.load() and int(version("jupyterhub").partition(".")[0]) >= 5:
            return Finding("spawner", "ok", f"loads in JupyterHub {version('jupyterhub')}")
    remedy = "Upgrade to JupyterHub 5 or newer, and install gpufrac into its environment again."
    return Finding("spawner", "fail", "`gpufrac` does not load as a spawner", remedy)


def _extension() -> Finding:
    if not find_spec("jupyter_server"):
        return Finding("extension", "skip", "Jupyter Server is not installed here")
    from jupyter_core.paths import jupyter_config_path
    from jupyter_server.extension.config import ExtensionConfigManager

    manager = ExtensionConfigManager(read_config_path=jupyter_config_path())
    enabled = manager.get_jpserver_extensions().get("jupyter_gpufrac")  # type: ignore[no-untyped-call]
    remedy = "Run: jupyter server extension enable jupyter_gpufrac"
    return verdict("extension", enabled, "enabled" if enabled else "not enabled", remedy)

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
from ..gpu.mig import NO_PRIVILEGE
from ..gpu.nvml import MISMATCH, Nvml
from ..gpu.trial import OLDEST_DRIVER, too_old

DESKTOP_REMEDY = (
    "The broker sets that memory aside. But if the desktop grows, a parked notebook may have to "
    "wait. Move the display to another GPU, or set more aside with Broker.outside_memory."
)


@dataclass(frozen=True)
class Finding:
    """The result of one check. Its detail and its remedy are whole sentences."""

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


def _numbered(indexes: list[int]) -> str:
    return f"GPU{'s' if len(indexes) > 1 else ''} {', '.join(map(str, indexes))}"


def of_a_missing_driver(error: Unavailable) -> Finding:
    """Explain why NVML could not be started."""
    if MISMATCH.lower() in str(error).lower():
        detail = "NVIDIA's driver has been upgraded, but the old version is still running."
        remedy = "Reboot the machine, or install the old version of the driver again."
        return Finding("driver", "fail", detail, remedy)
    detail = f"NVIDIA's driver is not installed, or does not work ({error.__context__})."
    remedy = (
        f"Install version {OLDEST_DRIVER} or newer, and check that `nvidia-smi` lists your GPUs. "
        "To try this command without a GPU, put `gpufrac sim --` before it."
    )
    return Finding("driver", "fail", detail, remedy)


def of_the_version(nvml: Nvml) -> Finding:
    """Check that the driver is new enough to park."""
    detail = f"NVIDIA's driver has version {nvml.driver}."
    remedy = f"That is too old to park GPU memory. Upgrade it to {OLDEST_DRIVER} or newer."
    return verdict("driver", not too_old(nvml.driver), detail, remedy)


def of_unusable_gpus(nvml: Nvml) -> Iterator[Finding]:
    """Report each GPU that NVML cannot read, or that there is no GPU at all."""
    result = "warn" if nvml.devices else "fail"
    for index, why in nvml.left_out.items():
        if why == NO_PRIVILEGE:
            detail = f"GPU {index} is in MIG mode, and this account may not manage its instances."
            yield Finding("cards", result, detail, "Run this command, and the broker, as root.")
        else:
            detail = f"GPU {index} will not be used, because {why}."
            yield Finding("cards", result, detail, "Run `nvidia-smi` to see what is wrong with it.")
    if not (nvml.devices or nvml.left_out):
        remedy = "Check that `nvidia-smi` lists your GPUs."
        yield Finding("cards", result, "NVIDIA's driver is installed, but finds no GPU.", remedy)


def _permissions() -> Finding:
    devices = [*Path("/dev").glob("nvidia[0-9c]*"), *Path("/dev").glob("nvidia-uvm")]
    shut = [str(d) for d in devices if d.is_char_device() and not os.access(d, os.R_OK | os.W_OK)]
    if not shut:
        return Finding("permissions", "ok", "No GPU device file is closed to this account.")
    remedy = "Add the account to the group that owns those files, or run this as root."
    return Finding("permissions", "fail", f"This account cannot open {', '.join(shut)}.", remedy)


def _persistence(nvml: Nvml) -> Finding:
    off = [device.index for device in nvml.devices if nvml.is_persistent(device.uuid) is False]
    if not off:
        return Finding("persistence mode", "ok", "The driver stays loaded between programs.")
    detail = f"Persistence mode is off on {_numbered(off)}, so programs start more slowly."
    remedy = "gpufrac works without it. To turn it on, run this as root: nvidia-smi -pm 1"
    return Finding("persistence mode", "warn", detail, remedy)


def _mig(nvml: Nvml) -> Finding:
    on = [device.index for device in nvml.devices if device.slots]
    if not on:
        return Finding("MIG", "ok", "MIG mode is off on the GPUs that gpufrac can use.")
    return Finding("MIG", "ok", f"MIG mode is on for {_numbered(on)}, so no test will run there.")


def _mps() -> Finding:
    if not _mps_runs():
        return Finding("MPS", "ok", "NVIDIA's Multi-Process Service is not running.")
    detail = "NVIDIA's Multi-Process Service is running. Programs that use it cannot be parked."
    return Finding("MPS", "fail", detail, "To stop it, run: echo quit | nvidia-cuda-mps-control")


def _ram(nvml: Nvml) -> Finding:
    ram, usable = ram_available_to(os.getpid()), sum(device.usable for device in nvml.ordinary)
    detail = (
        f"{format_size(ram)} of RAM is available. Parking all the GPU memory would take "
        f"{format_size(usable)}."
    )
    remedy = "Less GPU memory will be lent than could be. Add RAM, or free some."
    return verdict("host RAM", ram >= usable, detail, remedy, "warn")


def of_the_driver(nvml: Nvml) -> Iterator[Finding]:
    """Check the driver and the machine."""
    yield from (of_the_version(nvml), _permissions(), _persistence(nvml))
    yield from of_unusable_gpus(nvml)
    yield from (_mig(nvml), _mps(), _ram(nvml))


def of_the_gpus(nvml: Nvml) -> Iterator[Finding]:
    """Check each GPU's mode, and what else is on it."""
    modes, desktops = [], []
    for device in nvml.ordinary:
        try:
            sample = nvml.sample(device.uuid)
        except Unavailable as error:
            cause, _, remedy = str(error).rpartition(". ")
            yield Finding("cards", "fail", f"{cause}.", remedy)
            continue
        if sample.mode:
            detail = f"GPU {device.index} cannot be shared: {sample.mode.problem}."
            modes.append(Finding("compute mode", "fail", detail, device.mode_remedy))
        # Where NVML lists no processes, a desktop shows only in the used memory.
        held = max(sample.graphics, 0 if sample.processes else sample.used)
        if held > device.headroom // 2:
            holder = "a desktop or display server" if sample.graphics else "unknown programs"
            detail = f"{format_size(held)} of GPU {device.index} is in use by {holder}."
            desktops.append(Finding("desktop", "warn", detail, DESKTOP_REMEDY))
    yield from modes or [
        Finding("compute mode", "ok", "Several programs may use each GPU at once.")
    ]
    yield from desktops or [Finding("desktop", "ok", "No desktop is using much GPU memory.")]


def of_the_socket() -> Finding:
    """Check that the kernel says truly who has connected to a socket."""
    trust = peers.try_a_caller()
    if not trust.pid:
        return Finding("peer credentials", "fail", f"{peers.WRONG_PID}.", peers.REMEDY)
    if not trust.uid:
        remedy = f"Only root will be able to use the broker. {peers.REMEDY}"
        return Finding("peer credentials", "warn", f"{peers.WRONG_UID}.", remedy)
    return Finding("peer credentials", "ok", "The broker can tell which user is talking to it.")


def of_the_install() -> Iterator[Finding]:
    """Check that the gate and the extensions are installed."""
    found = environment.GATE.exists()
    state = "is installed" if found else f"is missing from {environment.GATE}"
    detail = f"The gate, the library that enforces shares, {state}."
    yield verdict("gate", found, detail, "Install gpufrac again.")
    yield _spawner()
    yield _extension()


def _spawner() -> Finding:
    if not find_spec("jupyterhub"):
        return Finding("spawner", "skip", "JupyterHub is not installed beside gpufrac.")
    from importlib.metadata import entry_points, version

    with suppress(Exception):
        (entry,) = entry_points(group="jupyterhub.spawners", name="gpufrac")
        if entry.load() and int(version("jupyterhub").partition(".")[0]) >= 5:
            detail = f"JupyterHub {version('jupyterhub')} can load gpufrac's spawner."
            return Finding("spawner", "ok", detail)
    remedy = "Upgrade to JupyterHub 5 or newer, and install gpufrac into its environment again."
    return Finding("spawner", "fail", "JupyterHub cannot load gpufrac's spawner.", remedy)


def _extension() -> Finding:
    if not find_spec("jupyter_server"):
        return Finding("extension", "skip", "Jupyter Server is not installed beside gpufrac.")
    from jupyter_core.paths import jupyter_config_path
    from jupyter_server.extension.config import ExtensionConfigManager

    manager = ExtensionConfigManager(read_config_path=jupyter_config_path())
    enabled = manager.get_jpserver_extensions().get("jupyter_gpufrac")  # type: ignore[no-untyped-call]
    remedy = "Run: jupyter server extension enable jupyter_gpufrac"
    detail = f"gpufrac's extension for Jupyter Server is turned {'on' if enabled else 'off'}."
    return verdict("extension", enabled, detail, remedy)

"""What `gpufrac doctor` can tell from the hub's config: limits, restarts, the culler and proxy."""

import io
import math
import re
import subprocess
from collections.abc import Iterator
from contextlib import redirect_stdout
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from traitlets.config.loader import PyFileConfigLoader

from ..common.units import GiB, format_duration, format_size
from ..errors import BadInput
from ..gpu.host import SPARE_RAM
from ..hub.config import configured_for_spawner, obstacle_in
from ..hub.profiles import DEFAULT_PROFILES, parse_profiles
from .checks import Finding, verdict

USUAL_CONFIG = Path("/etc/jupyterhub/jupyterhub_config.py")
WORKING_RAM = 2 * GiB  # a server, and a kernel that has loaded a framework
CULLER_TIMEOUT, ACTIVITY_INTERVAL, REPORT_INTERVAL = 600, 300, 60


def find_config(named: str | None) -> Path | None:
    """Return the hub's config file, if there is one.

    It is run as Python, so one that merely lies in the current folder will not do.
    """
    if named:
        if not Path(named).is_file():
            raise BadInput(f"There is no file {named!r}. Check the path after --hub-config.")
        return Path(named).absolute()
    tljh = find_spec("tljh")
    if tljh and tljh.origin:
        return Path(tljh.origin).with_name("jupyterhub_config.py")
    return USUAL_CONFIG if USUAL_CONFIG.is_file() else None


def _mem_limits(app: Any, usable: int) -> Iterator[Finding]:
    from jupyterhub.traitlets import ByteSpecification

    usual = configured_for_spawner(app, "mem_limit")
    overrides = configured_for_spawner(app, "group_overrides")
    overrides = overrides.values() if isinstance(overrides, dict) else ()
    for profile in parse_profiles(configured_for_spawner(app, "gpu_profiles") or DEFAULT_PROFILES):
        if not profile.share or profile.share.isolated:
            continue
        limit, check = usual, f"mem_limit, {profile.slug}"
        for override in overrides:
            if profile.groups and profile.groups <= set(override.get("groups", ())):
                limit = override.get("spawner_override", {}).get("mem_limit", limit)
        parked = min(profile.share.limit.of(usable), usable) * profile.share.size.count
        needed = math.ceil((parked + SPARE_RAM + WORKING_RAM) / GiB)
        about = (
            f"This profile needs {needed} GiB: {format_size(parked)} to park its GPU memory, and "
            f"{format_size(WORKING_RAM)} to work in."
        )
        if callable(limit):
            yield Finding(check, "skip", f"A function sets the server's RAM limit. {about}")
            continue
        if not limit:
            yield Finding(check, "ok", f"The server's RAM is not limited. {about}")
            continue
        size = ByteSpecification().validate(None, limit)
        change = f'Set c.Spawner.mem_limit = "{needed}G"'
        if find_spec("tljh"):
            change = f"Run: tljh-config set limits.memory {needed}G"
        remedy = f"With less, its kernels may not be parked. {change}"
        detail = f"The server's RAM is limited to {format_size(size)}. {about}"
        bad = "fail" if size < parked + SPARE_RAM else "warn"
        yield verdict(check, size >= needed * GiB, detail, remedy, bad)


def _hub_units() -> list[dict[str, str]]:
    """Return the properties of each systemd unit that runs a hub, whatever its name is."""
    command = ["systemctl", "show", "--all", "--property=Id,ExecStart,KillMode"]
    try:
        shown = subprocess.run(
            [*command, "*.service", "jupyterhub.service"],  # a pattern finds only loaded units
            capture_output=True,
            text=True,
            errors="replace",
            timeout=30,
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        return []
    units = (dict(re.findall(r"^(\w+)=(.*)", part, re.M)) for part in shown.split("\n\n"))
    runs_a_hub = re.compile(r"[/ =]jupyterhub(\.app)? ")
    return list({u["Id"]: u for u in units if runs_a_hub.search(u.get("ExecStart", ""))}.values())


def _restart_dangers(app: Any) -> Iterator[tuple[str, str]]:
    """Yield each reason why people would lose their kernels at a restart, with its remedy."""
    from jupyterhub.spawner import LocalProcessSpawner

    if app.cleanup_servers:
        yield (
            "The hub stops every server and kernel whenever it stops or restarts.",
            "Set c.JupyterHub.cleanup_servers = False. A hub that is running still has the old "
            "setting, so choose a quiet time for its next restart.",
        )
    if app.reset_db or app.db_url.endswith(":memory:") or app.db_url == "sqlite://":
        yield (
            "The hub loses its database when it restarts, so it cannot find its servers again.",
            "Remove c.JupyterHub.reset_db, and let c.JupyterHub.db_url name a file or a server.",
        )
    # Other spawners start their servers in containers, or in units of their own.
    for unit in _hub_units() if issubclass(app.spawner_class, LocalProcessSpawner) else ():
        if unit["KillMode"] not in ("process", "none"):
            yield (
                f"systemd kills every server and kernel when {unit['Id']} stops or restarts.",
                "Add the line KillMode=process under [Service] in that unit, and then run: "
                "systemctl daemon-reload",
            )


def _restarts(app: Any) -> list[Finding]:
    dangers = [Finding("hub restart", "warn", *danger) for danger in _restart_dangers(app)]
    return dangers or [Finding("hub restart", "ok", "Kernels keep running when the hub restarts.")]


def _culler(app: Any) -> Finding:
    commands = (service.get("command", ()) for service in app.services)
    lines = (" ".join(c) if isinstance(c, list | tuple) else str(c) for c in commands)
    line = next((line for line in lines if re.search("idle.culler|cull.idle", line)), "")
    if not line:
        return Finding("culler", "ok", "The hub does not stop idle servers.")
    given = re.search(r"--(?:\w+\.)?timeout[= ](\d+)", line)
    timeout = int(given[1]) if given else CULLER_TIMEOUT
    detail = (
        f"The idle culler stops a server that has been idle for {format_duration(timeout)}. "
        "That also ends its parked kernels."
    )
    if timeout <= ACTIVITY_INTERVAL + REPORT_INTERVAL:
        detail += " It may even stop a busy server, because the hub hears of GPU work later."
    remedy = "Idle kernels no longer block the GPU, so you can allow a week: --timeout=604800"
    if find_spec("tljh"):
        remedy = remedy.replace("--timeout=", "tljh-config set services.cull.timeout ")
    return Finding("culler", "warn", detail, remedy)


def of_the_installed_proxy() -> Iterator[Finding]:
    """Warn of the proxy that the extra `hub` brings. It has the same name as JupyterHub's own."""
    if find_spec("configurable_http_proxy"):
        detail = (
            "The Python version of configurable-http-proxy is installed beside gpufrac. "
            "A hub that uses it hangs on large messages."
        )
        remedy = "Uninstall it with pip, and run: npm install --global configurable-http-proxy"
        yield Finding("proxy", "warn", detail, remedy)


def _proxy(app: Any) -> Iterator[Finding]:
    own = "command" in app.config.ConfigurableHTTPProxy or "proxy_class" in app.config.JupyterHub
    if not own:
        yield from of_the_installed_proxy()


def of_the_hub(path: Path | None, usable: int) -> Iterator[Finding]:
    """Check a hub's config. `usable` is the memory of the largest GPU."""
    if path is None or not find_spec("jupyterhub"):
        detail = (
            "The hub's settings were not checked. To check them, run the gpufrac that is installed "
            "beside JupyterHub, with --hub-config FILE."
        )
        yield Finding("hub", "skip", detail)
        return
    from jupyterhub.app import JupyterHub

    from hub_spawner import GPUFracMixin

    try:
        with redirect_stdout(io.StringIO()):
            app = JupyterHub(config=PyFileConfigLoader(str(path)).load_config())
        if not issubclass(app.spawner_class, GPUFracMixin):
            detail = f"The hub's spawner, {app.spawner_class.__name__}, gives out no GPU shares."
            remedy = (
                'Set c.JupyterHub.spawner_class = "gpufrac". To keep your spawner, make a class '
                "that inherits first from hub_spawner.GPUFracMixin and then from that spawner."
            )
            yield from (Finding("hub", "warn", detail, remedy), *_restarts(app))
            return
        keeps = app.spawner_class.class_traits().get("remove") and not configured_for_spawner(
            app, "remove"
        )
        obstacle = obstacle_in(
            lambda name: bool(keeps) if name == "will_resume" else configured_for_spawner(app, name)
        )
        cause, _, remedy = obstacle.partition(". ")
        detail = f"The settings in {path} let the hub give out GPU shares."
        if obstacle:
            detail = f"The hub cannot give out GPU shares, because {cause}."
        yield verdict("hub", not obstacle, detail, remedy)
        yield from (*_restarts(app), *_mem_limits(app, usable), _culler(app), *_proxy(app))
    except Exception as error:  # it is the admin's own Python
        detail = f"The settings in {path} cannot be used: {str(error).rstrip('.')}."
        remedy = "Correct that file. If only the hub's account may read it, run this as root."
        yield Finding("hub", "fail", detail, remedy)

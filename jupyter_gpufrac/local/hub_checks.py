"""What `gpufrac doctor` can tell from the hub's config: memory limits, the culler, the proxy."""

import io
import math
import re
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
        about = f"it needs {needed}G: {format_size(parked)} to park, and 2 GiB to work in"
        if not limit or callable(limit):
            yield Finding(check, "skip" if limit else "ok", f"no fixed limit; {about}")
            continue
        size = ByteSpecification().validate(None, limit)
        remedy = f'Or it may not be parked. Set c.Spawner.mem_limit = "{needed}G"'
        if find_spec("tljh"):
            remedy = f"Or it may not be parked. Run: tljh-config set limits.memory {needed}G"
        bad = "fail" if size < parked + SPARE_RAM else "warn"
        yield verdict(check, size >= needed * GiB, f"{format_size(size)}; {about}", remedy, bad)


def _culler(app: Any) -> Finding:
    commands = (service.get("command", ()) for service in app.services)
    lines = (" ".join(c) if isinstance(c, list | tuple) else str(c) for c in commands)
    line = next((line for line in lines if re.search("idle.culler|cull.idle", line)), "")
    if not line:
        return Finding("culler", "ok", "the hub runs none")
    given = re.search(r"--(?:\w+\.)?timeout[= ](\d+)", line)
    timeout = int(given[1]) if given else CULLER_TIMEOUT
    detail = (
        f"it stops servers after {format_duration(timeout)} idle, and kills their parked kernels"
    )
    if timeout <= ACTIVITY_INTERVAL + REPORT_INTERVAL:
        detail += "; that is too soon for the hub to have heard of their GPU work"
    remedy = "Idle kernels no longer keep the GPU, so give it a week: --timeout=604800"
    if find_spec("tljh"):
        remedy = remedy.replace("--timeout=", "tljh-config set services.cull.timeout ")
    return Finding("culler", "warn", detail, remedy)


def _proxy(app: Any) -> Iterator[Finding]:
    """The extra `hub` brings one of the same name as JupyterHub's own, which only `up` mends."""
    own = "command" in app.config.ConfigurableHTTPProxy or "proxy_class" in app.config.JupyterHub
    if find_spec("configurable_http_proxy") and not own:
        detail = "PyPI's configurable-http-proxy is installed here, and hangs on large messages"
        remedy = "Uninstall it with pip, and run: npm install --global configurable-http-proxy"
        yield Finding("proxy", "warn", detail, remedy)


def of_the_hub(path: Path | None, usable: int) -> Iterator[Finding]:
    """Check a hub's config. `usable` is the memory of the largest GPU."""
    if path is None or not find_spec("jupyterhub"):
        yield Finding("hub", "skip", "run this in the hub's environment, with --hub-config FILE")
        return
    from jupyterhub.app import JupyterHub

    from hub_spawner import GPUFracMixin

    try:
        with redirect_stdout(io.StringIO()):
            app = JupyterHub(config=PyFileConfigLoader(str(path)).load_config())
        if not issubclass(app.spawner_class, GPUFracMixin):
            remedy = "Put hub_spawner.GPUFracMixin before it."
            yield Finding("hub", "warn", f"{app.spawner_class.__name__} has no profiles", remedy)
            return
        keeps = app.spawner_class.class_traits().get("remove") and not configured_for_spawner(
            app, "remove"
        )
        obstacle = obstacle_in(
            lambda name: bool(keeps) if name == "will_resume" else configured_for_spawner(app, name)
        )
        cause, _, remedy = obstacle.partition(". ")
        yield verdict("hub", not obstacle, cause or str(path), remedy)
        yield from (*_mem_limits(app, usable), _culler(app), *_proxy(app))
    except Exception as error:  # it is the admin's own Python
        yield Finding(
            "hub", "fail", f"{path}: {error}", "Mend that, or run this as the hub's account."
        )

"""A plugin for The Littlest JupyterHub. The broker that it sets up only observes, at first."""

import json
import shutil
import subprocess
import sys
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from pluggy import HookimplMarker

hookimpl = HookimplMarker("tljh")
HERE, UNITS, CONFIG = Path(__file__).parent, Path("/etc/systemd/system"), Path("/etc/gpufrac.py")


@hookimpl
def tljh_extra_user_pip_packages() -> list[str]:
    """Servers run from another environment than the hub. It gets its copy from the same place."""
    installed = distribution("jupyter-gpufrac")
    if not (origin := json.loads(installed.read_text("direct_url.json") or "{}")):
        return [f"jupyter-gpufrac=={installed.version}"]
    if vcs := origin.get("vcs_info"):
        return [f"{vcs['vcs']}+{origin['url']}@{vcs['commit_id']}"]
    return [origin["url"]]


@hookimpl
def tljh_custom_jupyterhub_config(c: Any) -> None:
    import hub_spawner

    # TLJH's spawner makes the Unix account as it starts; a claim needs none until it is first used.
    bases = (hub_spawner.GPUFracMixin, c.JupyterHub.spawner_class)
    c.JupyterHub.spawner_class = type("GPUFracTLJHSpawner", bases, {})
    c.JupyterHub.services.append(hub_spawner.admin_service())


@hookimpl
def tljh_post_install() -> None:
    from jupyter_gpufrac.local.init.files import broker_units

    if not CONFIG.exists():
        shutil.copyfile(HERE / CONFIG.name, CONFIG)
    for name, text in broker_units(Path(sys.executable).parent).items():
        (UNITS / name).write_text(text)
    for words in (["daemon-reload"], ["enable", "gpufrac"], ["restart", "gpufrac"]):
        subprocess.run(["systemctl", *words], check=True)

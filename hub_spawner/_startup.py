"""Checks the profiles when a hub starts.

A hub makes no spawner until someone logs in, which is too late to hear of a typo, and it has no
hook for its start. But it looks our classes up while it reads its config, and the next turn of its
event loop comes after that, before it has started anything.
"""

import asyncio
from contextlib import suppress

from jupyterhub.app import JupyterHub

from jupyter_gpufrac.errors import BadInput
from jupyter_gpufrac.hub.config import configured_for_spawner
from jupyter_gpufrac.hub.profiles import parse_profiles

from ._service import label_in_menu
from ._spawner import GPUFracMixin


def _check_config() -> None:
    app = JupyterHub.instance()
    if not issubclass(app.spawner_class, GPUFracMixin):
        return
    configured = configured_for_spawner(app, "gpu_profiles")
    try:
        if isinstance(configured, list | tuple | dict):
            parse_profiles(configured)
    except BadInput as error:
        app.log.critical("%s", error)
        app.exit(1)


def check_config_soon() -> None:
    """Check the profiles as soon as the hub has read its config, if a hub is starting."""
    label_in_menu()  # a config in JSON lists the admin's page without calling `admin_service`
    if JupyterHub.initialized():
        with suppress(RuntimeError):  # no loop runs, as under --generate-config
            asyncio.get_running_loop().call_soon(_check_config)

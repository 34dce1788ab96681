"""`gpufrac up`: a broker and a JupyterHub on loopback, until Ctrl-C."""

import getpass
import json
import os
import re
import secrets
import shlex
import time
import webbrowser
from argparse import Namespace
from contextlib import suppress
from pathlib import Path

from ..broker.app import check_socket_is_free
from ..clients.http import own_socket
from ..errors import BadInput, Unavailable
from ..hub.profiles import DEFAULT_PROFILES
from .stack import Stack, copy_tour, free_port, local_stack

TOUR = "gpufrac-tour"
USUAL_PORT = 8000
# Short enough to be seen in a first visit.
SETTINGS = ("--Broker.idle_after=10", "--Broker.release_after=120")
BORROWING = {"slug": "borrow", "display_name": "Only borrow", "gpu_guarantee": 0, "gpu_limit": 1}


def _public_port(asked: int | None) -> int:
    if asked is not None and not 0 <= asked < 2**16:
        raise BadInput(f"--port {asked} is not a port. Choose one from 1024 to 65535.")
    try:
        return free_port(USUAL_PORT if asked is None else asked)
    except OSError as error:
        if asked is None:
            return free_port()
        raise Unavailable(
            f"Cannot use port {asked} ({error.strerror}). Choose another --port."
        ) from None


def _user() -> str:
    """Return the login name in a form that the hub can put into addresses and scopes.

    A directory service may give a name with a domain, a backslash or spaces in it.
    """
    try:
        login = getpass.getuser()
    except (KeyError, OSError):  # a container's uid may have no account
        login = ""
    return re.sub(r"[^\w.@-]+", "-", login.lower()).strip(".-") or "user"


def _start_hub(stack: Stack, port: int, token: str, notebooks: Path) -> None:
    from .hub import hub_config
    from .jupyter_api import call

    ports = [port]
    while len(ports) < 4:
        ports = list(dict.fromkeys([*ports, free_port()]))
    config = hub_config(ports, _user(), token, notebooks)
    config["JupyterHub"]["allow_named_servers"] = True
    config["GPUFracMixin"] = {"gpu_profiles": [*DEFAULT_PROFILES, BORROWING]}
    config["Spawner"]["default_url"] = f"/lab/tree/{TOUR}/tour.ipynb"
    # Jupyter would start a login shell, which on Debian takes `gpufrac` off the PATH again.
    shell = shlex.quote(os.environ.get("SHELL") or "sh")
    config["Spawner"]["args"].append(f"--ServerApp.terminado_settings=shell_command={shell}")
    config["JupyterHub"]["services"][0]["environment"]["GPUFRAC_SOCKET"] = own_socket()
    (stack.folder / "hub.json").write_text(json.dumps(config))
    stack.start("hub", ["jupyterhub", "--config=hub.json"])
    stack.wait_for("the hub", lambda: call(f"http://127.0.0.1:{port}/hub/api/user", token))


def up(arguments: Namespace) -> None:
    """Run `gpufrac up`."""
    port, token = _public_port(arguments.port), secrets.token_hex(24)
    check_socket_is_free(own_socket())
    with suppress(KeyboardInterrupt), local_stack("1x2GiB") as stack:
        notebooks = Path.cwd() if os.access(".", os.W_OK) else Path.home()
        copy_tour(notebooks / TOUR)
        stack.start_broker(own_socket(), *SETTINGS, quiet=False)
        _start_hub(stack, port, token, notebooks)
        # Without `next` the hub would pass the token on as a spawn option, and skip the form.
        link = f"http://127.0.0.1:{port}/hub/login?next=/hub/&token={token}"
        print(
            f'\nOpen this link, and choose "0.5 guaranteed" for the tour:\n\n    {link}\n\n'
            f"The administrator's page is at http://127.0.0.1:{port}/services/gpufrac/\n"
            f"Notebooks are in {notebooks}. Ctrl-C stops everything, jobs included.\n",
            flush=True,
        )
        if not arguments.no_browser and {"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"} & set(os.environ):
            _open_browser(stack.folder, link)
        try:
            while True:
                stack.check()
                time.sleep(0.5)
        finally:
            print("Stopping...", flush=True)


def _open_browser(folder: Path, link: str) -> None:
    """Through a private file: every user of the machine can read a browser's command line."""
    page = folder / "open.html"
    page.write_text(
        f'<meta http-equiv="refresh" content="0;url={link}"><a href="{link}">gpufrac</a>'
    )
    webbrowser.open(page.as_uri())

"""`gpufrac connect`: has this machine's Jupyter and commands use a server on a hub."""

import getpass
import json
import os
import re
import sys
import time
from argparse import Namespace
from pathlib import Path
from urllib.parse import quote, urlsplit

from ..clients import remote
from ..clients.http import Client, Json
from ..clients.wording import describe
from ..common.text import printable
from ..errors import BadInput, GPUFracError

SPAWN_PATIENCE = 600.0


def _hub_at(typed: str) -> str:
    """People paste whichever of the hub's pages they have open."""
    text = typed.strip()
    try:
        url = urlsplit(text if "://" in text else f"https://{text}")
        good = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        good = False
    if not good or url.username or re.search(r"\s", text):
        raise BadInput("That is not a hub's address. Give one such as https://hub.example.org.")
    prefix = re.split(r"/(?:hub|user|user-redirect|services)(?:/|$)", url.path)[0].rstrip("/")
    return f"{url.scheme}://{url.netloc}{prefix}"


def _token(hub: str, known: dict[str, str]) -> str:
    """Never an argument, which every user of the machine could read."""
    if token := os.environ.get("JUPYTERHUB_API_TOKEN"):
        return token
    if known.get("hub") == hub and _ask(hub, known["token"], "user")[0] == 200:
        return known["token"]
    if sys.stdin.isatty():
        return getpass.getpass(f"Make a token at {hub}/hub/token, and paste it here: ")
    return sys.stdin.readline(5000)


def _ask(hub: str, token: str, route: str, body: Json | None = None) -> tuple[int, Json]:
    text = None if body is None else json.dumps(body)
    method = "GET" if body is None else "POST"
    status, content = remote.request(method, f"{hub}/hub/api/{route}", token, text, 120)
    try:
        return status, dict(json.loads(content or "{}"))
    except (ValueError, TypeError):
        raise GPUFracError(f"{hub} does not answer as a JupyterHub. Check the address.") from None


def _user(hub: str, token: str) -> Json:
    status, user = _ask(hub, token, "user")
    if status in (401, 403):
        raise remote.refused(hub)
    if status != 200:
        raise GPUFracError(f"{hub} does not answer as a JupyterHub. Check the address, and https.")
    if user.get("kind") != "user" or "servers" not in user:
        raise GPUFracError(f"That token cannot see your servers. Make another at {hub}/hub/token.")
    return user


def _start(hub: str, token: str, name: str, profile: str | None) -> Json:
    user = _user(hub, token)
    if name in user["servers"] and profile:
        options = user["servers"][name].get("user_options") or {}
        if options.get("gpu_profile") != profile:
            raise GPUFracError(
                f"Your server is running with another profile. Stop it at {hub}/hub/home, leave "
                "out --profile, or name a second server with --server."
            )
    if name not in user["servers"]:
        print("Starting your server...", file=sys.stderr)
        route = f"users/{quote(user['name'], safe='')}/servers/{quote(name, safe='')}"
        status, answer = _ask(hub, token, route, {"gpu_profile": profile} if profile else {})
        if status >= 300:
            raise GPUFracError(
                f"The hub did not start your server: {printable(answer.get('message'))}"
            )
    deadline = time.monotonic() + SPAWN_PATIENCE
    while (server := _user(hub, token)["servers"].get(name)) and time.monotonic() < deadline:
        if server["ready"]:
            return dict(server)
        time.sleep(0.5)
    raise GPUFracError(f"Your server did not start. {hub}/hub/home says why.")


def _save(connection: Json) -> None:
    path = Path(remote.saved_path())
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        fresh = path.with_suffix(".new")
        fresh.unlink(missing_ok=True)
        fresh.touch(0o600)
        fresh.write_text(json.dumps(connection))
        fresh.replace(path)
    except OSError as error:
        raise GPUFracError(
            f"Cannot write {path} ({error.strerror}). Check the folder's permissions and free "
            "space."
        ) from None


def connect(arguments: Namespace) -> None:
    """Run `gpufrac connect`."""
    if arguments.undo:
        Path(remote.saved_path()).unlink(missing_ok=True)
        return print("Kernels run on this machine again, once Jupyter has been restarted.")
    if "JUPYTERHUB_SERVICE_PREFIX" in os.environ:
        raise BadInput(
            "This is already a server on a hub. Run `gpufrac connect` on your own machine."
        )
    try:
        known = remote.saved()
    except GPUFracError:
        known = {}
    if not (arguments.hub or known):
        raise BadInput("The hub's address is missing: gpufrac connect https://hub.example.org")
    hub = _hub_at(arguments.hub) if arguments.hub else known["hub"]
    if hub.startswith("http:") and urlsplit(hub).hostname not in ("127.0.0.1", "localhost"):
        print("gpufrac: without https, others on the network can read your token.", file=sys.stderr)
    token = _token(hub, known).strip().lstrip("\ufeff")
    if not remote.TOKEN.fullmatch(token):
        raise BadInput(
            f"That is not a token. Make one at {hub}/hub/token, and paste it when asked."
        )
    name = known.get("name", "") if known.get("hub") == hub else ""
    name = name if arguments.server is None else arguments.server
    server = _start(hub, token, name, arguments.profile)
    origin = "{0.scheme}://{0.netloc}".format(urlsplit(hub))
    url = (server.get("full_url") or origin + server["url"]).rstrip("/")
    _save({"hub": hub, "server": url, "name": name, "token": token})
    print(f"Connected to {url}. From its next start, `jupyter lab` runs its kernels there.")
    client = Client()
    if client.is_remote and (claim := client.watch()["claim"]):
        print(describe(claim))

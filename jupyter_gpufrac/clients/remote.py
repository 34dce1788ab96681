"""HTTP to another machine, and the hub that `gpufrac connect` has saved. Standard library only.

A token goes only into a header, and never follows a redirect.
"""

from __future__ import annotations

import json
import os
import re
from contextlib import suppress

from ..errors import BadInput, BrokerAway, Forbidden, GPUFracError

ANSWERED = "X-GPUFrac"  # a header on what the broker said, where a server passes that on
TOKEN = re.compile(r"[!-~]{8,4096}")


def is_url(path: str) -> bool:
    """Say whether a broker's address is a URL, and not the path of a socket."""
    return path.startswith(("http://", "https://"))


def read_token(path: str) -> str:
    """Read a token from a file that holds nothing else."""
    try:
        with open(path, encoding="utf-8-sig") as file:
            token = file.read(5000).strip()
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", "it is not text")
        raise BadInput(f"Cannot read a token from {path} ({cause}). Check the file.") from None
    if not TOKEN.fullmatch(token):
        raise BadInput(f"{path} must contain one token. Make it with `openssl rand -hex 32`.")
    return token


def saved_path() -> str:
    """Return the path of the file that `gpufrac connect` writes."""
    folder = os.environ.get("JUPYTER_CONFIG_DIR") or os.path.expanduser("~/.jupyter")
    return os.path.join(folder, "gpufrac_hub.json")


def saved() -> dict[str, str]:
    """Return the saved connection to a hub, or nothing.

    `hub`, `server`, `broker` and `token`. A hub's own servers may share that home folder.
    """
    if "JUPYTERHUB_SERVICE_PREFIX" in os.environ or not os.path.exists(saved_path()):
        return {}
    with suppress(OSError, ValueError, KeyError, TypeError), open(saved_path(), "rb") as file:
        found = json.load(file)
        texts = {key: str(found[key]) for key in ("hub", "server", "token")}
        if is_url(texts["server"]) and TOKEN.fullmatch(texts["token"]):
            return {**found, **texts, "broker": f"{texts['server']}/gpufrac/api/broker"}
    raise GPUFracError(f"{saved_path()} is damaged. Run `gpufrac connect HUB_URL` again.")


def _exchange(
    method: str, url: str, token: str, text: str | None, timeout: float
) -> tuple[int, bytes, bool]:
    from http.client import HTTPException  # these take a while, and most callers never come here
    from urllib.error import HTTPError
    from urllib.parse import urlsplit
    from urllib.request import HTTPRedirectHandler, ProxyHandler, Request, build_opener

    class Stay(HTTPRedirectHandler):
        def redirect_request(self, *arguments: object) -> None:
            return None

    near = urlsplit(url).hostname in ("127.0.0.1", "localhost", "::1")
    opener = build_opener(Stay, ProxyHandler({} if near else None))
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    asked = Request(url, None if text is None else text.encode(), headers, method=method)
    try:
        try:
            response = opener.open(asked, timeout=timeout)
        except HTTPError as refusal:
            response = refusal
        with response:
            return response.status, response.read(), ANSWERED in response.headers
    except (OSError, HTTPException, ValueError) as error:
        cause = getattr(error, "reason", error)
        raise BrokerAway(
            f"{urlsplit(url).netloc} does not answer ({getattr(cause, 'strerror', None) or cause})."
            " Check the address and the network."
        ) from None


def request(
    method: str, url: str, token: str, text: str | None = None, timeout: float = 20
) -> tuple[int, bytes]:
    """Send one request with a token, and return the status and the body."""
    return _exchange(method, url, token, text, timeout)[:2]


def refused(hub: str) -> Forbidden:
    """Return the error for a token that the hub does not accept."""
    return Forbidden(
        f"The hub refused your token: it is wrong, or has expired. Make another at {hub}/hub/token,"
        f" and run `gpufrac connect {hub}`."
    )


def explain(connection: dict[str, str]) -> GPUFracError:
    """Find out from the hub why a server did not answer, and return that as an error."""
    hub = connection["hub"]
    try:
        status, content = request("GET", f"{hub}/hub/api/user", connection["token"])
    except BrokerAway as error:
        return BrokerAway(f"{error} Your kernels and jobs go on.")
    if status in (401, 403):
        return refused(hub)
    with suppress(ValueError, KeyError, TypeError):
        if status == 200 and connection.get("name", "") not in json.loads(content)["servers"]:
            return GPUFracError(f"Your server on {hub} has stopped. Run `gpufrac connect`.")
    return BrokerAway(
        f"Your server on {hub} does not answer, or does not have gpufrac installed. Try again "
        "later."
    )


def ask_server(method: str, url: str, text: str | None, timeout: float) -> tuple[int, bytes]:
    """Send one request to the connected server, and return the status and the body."""
    connection = saved()
    status, content, answered = _exchange(method, url, connection["token"], text, timeout)
    if not answered or 300 <= status < 400:
        raise explain(connection)
    return status, content

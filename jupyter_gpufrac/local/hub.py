"""A JupyterHub for the current user alone: its login, its spawner and its config."""

import os
import secrets
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jupyterhub.auth import Authenticator
from traitlets import Unicode

from hub_spawner import GPUFracSpawner, admin_service


class LinkAuthenticator(Authenticator):  # type: ignore[misc]
    """Logs in whoever opens /hub/login with the token in the link."""

    token = Unicode().tag(config=True)
    username = Unicode().tag(config=True)
    auto_login = True

    async def authenticate(self, handler: Any, data: object) -> str | None:
        given = handler.get_query_argument("token", "").encode()
        return (
            self.username
            if self.token and secrets.compare_digest(given, self.token.encode())
            else None
        )


class OwnSpawner(GPUFracSpawner):
    """Starts servers as the hub's own user, with that user's environment."""

    def make_preexec_fn(self, name: str) -> Callable[[], None]:
        return lambda: os.chdir(self.notebook_dir)

    def user_env(self, env: dict[str, str]) -> dict[str, str]:
        own = {
            name: value for name, value in os.environ.items() if name != "CONFIGPROXY_AUTH_TOKEN"
        }
        return own | env


def hub_config(
    ports: list[int], user: str, token: str, notebooks: Path
) -> dict[str, dict[str, Any]]:
    """Return the hub's settings, by section."""
    public, internal, proxy_api = (f"http://127.0.0.1:{port}" for port in ports[:3])
    return {
        "JupyterHub": {
            "bind_url": public,
            "hub_bind_url": internal,
            "authenticator_class": f"{__name__}.LinkAuthenticator",
            "spawner_class": f"{__name__}.OwnSpawner",
            "api_tokens": {token: user},
            "services": [admin_service(ports[3])],
        },
        "ConfigurableHTTPProxy": {
            "api_url": proxy_api,
            "command": [sys.executable, "-m", f"{__package__}.proxy"],
        },
        "Authenticator": {"allowed_users": [user], "admin_users": [user]},
        "LinkAuthenticator": {"token": token, "username": user},
        "Spawner": {
            "cmd": [sys.executable, "-m", "jupyterhub.singleuser"],
            "args": ["--allow-root"] if os.geteuid() == 0 else [],
            "notebook_dir": str(notebooks).replace("{", "{{").replace("}", "}}"),
            "http_timeout": 120,
        },
    }

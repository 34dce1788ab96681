"""The configuration of the admin's page, as a service that the hub runs."""

import json
import os
import sys
from collections.abc import Mapping
from typing import Any

from jupyter_gpufrac.clients.remote import is_url
from jupyter_gpufrac.errors import BadInput


def admin_service(
    port: int = 10110,
    *,
    host: str = "127.0.0.1",
    nodes: Mapping[str, str] | str | None = None,
    token_file: str = "",
) -> dict[str, Any]:
    """An entry for `c.JupyterHub.services`. The page is at /services/gpufrac/.

    It runs as the hub's account, on loopback; or on every address, if the proxy has to reach it as
    `host`. It shows this machine, or else `nodes`: the URL of each one's `Broker.metrics_port` by
    name, or one URL whose host has all their addresses. `token_file` is then a copy of their
    `Broker.admin_token_file`.
    """
    variables = {k: v for k, v in os.environ.items() if k in ("GPUFRAC_SOCKET", "TZ")}
    if nodes is not None:
        urls = [nodes] if isinstance(nodes, str) else list(dict(nodes).values())
        if not (urls and token_file and all(is_url(str(url)) for url in urls)):
            raise BadInput(
                "admin_service needs a token_file, and nodes such as {'n1': 'http://n1:9466'}."
            )
        variables["GPUFRAC_NODES"] = json.dumps({"nodes": nodes, "token_file": str(token_file)})
    return {
        "name": "gpufrac",
        "url": f"http://{host}:{port}",
        "command": [sys.executable, "-m", "jupyter_gpufrac.admin"],
        "environment": variables,
        "oauth_client_allowed_scopes": ["admin:servers"],
        "oauth_no_confirm": True,
    }

"""The configuration of the admin's page, as a service that the hub runs."""

import json
import os
import re
import sys
from collections.abc import Mapping
from typing import Any

from jinja2.ext import Extension
from jupyterhub.app import JupyterHub

from jupyter_gpufrac.clients.remote import is_url
from jupyter_gpufrac.errors import BadInput

_LINK_TEXT = re.compile(r"(?<=>)\s*{{\s*service\.name\s*}}\s*(?=</a>)")


class _MenuLabel(Extension):
    """Shows the service as "GPUs" in the hub's menu.

    The hub labels a service with its name, which is also its URL and a part of its scope. A
    template of ours would hide a site's own `page.html`, or be hidden by it. So this changes the
    link's text as the template is read.
    """

    def preprocess(self, source: str, name: str | None, filename: str | None = None) -> str:
        if name not in ("page.html", "templates/page.html"):
            return source
        return _LINK_TEXT.sub('{{ "GPUs" if service.name == "gpufrac" else service.name }}', source)


def _add_menu_label(change: Mapping[str, Any]) -> None:
    for name in ("jinja2_env", "jinja2_env_sync"):
        if name in change["new"]:
            change["new"][name].add_extension(_MenuLabel)


def label_in_menu() -> None:
    """Have a hub that is starting call the page "GPUs", once it has set up its templates."""
    if JupyterHub.initialized():
        JupyterHub.instance().observe(_add_menu_label, "tornado_settings")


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
    label_in_menu()
    return {
        "name": "gpufrac",
        "url": f"http://{host}:{port}",
        "command": [sys.executable, "-m", "jupyter_gpufrac.admin"],
        "environment": variables,
        "oauth_client_allowed_scopes": ["admin:servers", "admin-ui"],
        "oauth_no_confirm": True,
    }

"""The configuration of the admin's page, as a service that the hub runs."""

import os
import sys
from typing import Any


def admin_service(port: int = 10110) -> dict[str, Any]:
    """An entry for `c.JupyterHub.services`. The page is at /services/gpufrac/.

    It listens on this loopback port, and runs as the hub's account.
    """
    return {
        "name": "gpufrac",
        "url": f"http://127.0.0.1:{port}",
        "command": [sys.executable, "-m", "jupyter_gpufrac.admin"],
        "environment": {k: v for k, v in os.environ.items() if k in ("GPUFRAC_SOCKET", "TZ")},
        "oauth_client_allowed_scopes": ["admin:servers"],
        "oauth_no_confirm": True,
    }

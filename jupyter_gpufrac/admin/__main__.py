"""Serves the page behind the hub's OAuth. The hub starts this, and sets its environment."""

import asyncio
import os
import re
from urllib.parse import urlparse

from jupyterhub.services.auth import HubOAuth, HubOAuthCallbackHandler
from tornado import web

from ..common.children import end_with_parent
from . import handlers
from .actions import ACTIONS

# For how many seconds the hub's word on who may look is trusted. Each action asks the hub again.
LOGIN_TRUSTED_FOR = 15


async def serve() -> None:
    """Serve the page until the hub stops this process."""
    HubOAuth.instance(cache_max_age=LOGIN_TRUSTED_FOR)
    prefix = re.escape(os.environ["JUPYTERHUB_SERVICE_PREFIX"].rstrip("/"))
    address = urlparse(os.environ["JUPYTERHUB_SERVICE_URL"])
    routes = [
        (prefix, handlers.AddSlash),
        (f"{prefix}/", handlers.Now),
        (f"{prefix}/usage", handlers.Usage),
        (rf"{prefix}/usage\.csv", handlers.UsageFile),
        (f"{prefix}/bookings", handlers.Bookings),
        (f"{prefix}/session", handlers.Session),
        (f"{prefix}/metrics", handlers.Metrics),
        (f"{prefix}/({'|'.join(ACTIONS)})/([^/]+)", handlers.Act),
        (f"{prefix}/oauth_callback", HubOAuthCallbackHandler),
    ]
    application = web.Application(
        routes, cookie_secret=os.urandom(32), xsrf_cookies=True, log_function=lambda handler: None
    )
    application.listen(address.port or 80, "127.0.0.1" if address.hostname == "127.0.0.1" else "")
    await asyncio.Event().wait()


if __name__ == "__main__":
    end_with_parent()  # or, after a crash of the hub, this would keep its port from the next one
    asyncio.run(serve())

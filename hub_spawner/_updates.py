"""The hub's route from which an open spawn form keeps itself up to date.

The form cannot poll /hub/spawn, because the hub starts a server there whenever it has no form to
show. This route only reads.
"""

from jupyterhub import handlers
from jupyterhub.scopes import needs_scope
from tornado import web

ROUTE = "gpufrac/form"


class FormUpdates(handlers.BaseHandler):  # type: ignore[misc]
    """Serves the GPU part of the form to whoever may open /hub/spawn for the same server."""

    @web.authenticated
    async def get(self, user_name: str | None = None, server_name: str | None = None) -> None:
        user_name = user_name or self.current_user.name
        await self._send_form(user_name=user_name, server_name=server_name or "")

    @needs_scope("servers")  # type: ignore[untyped-decorator]
    async def _send_form(self, user_name: str, server_name: str) -> None:
        user = self.find_user(user_name)
        if user is None or (server_name and server_name not in user.orm_spawners):
            raise web.HTTPError(404)
        spawner = user.spawners[server_name]
        if not hasattr(spawner, "_gpu_form"):
            raise web.HTTPError(404)
        if not spawner.active:  # a site's hook may choose the profiles, as it does for /hub/spawn
            await spawner.run_auth_state_hook(await user.get_auth_state())
        self.set_header("Cache-Control", "no-store")
        self.finish(await spawner._gpu_form())


def add_route() -> None:
    """Add the route. The hub imports its spawner class before it reads this list."""
    handlers.default_handlers.append((rf"/{ROUTE}(?:/([^/]+))?(?:/([^/]+))?/?", FormUpdates))

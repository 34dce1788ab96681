"""The widget's routes where kernels run on a hub's server: each goes to the same route there."""

import asyncio
import json
import time
from contextlib import suppress
from typing import Any

from jupyter_server.auth.decorator import authorized
from tornado import web
from tornado.websocket import WebSocketClosedError

from ..clients import remote
from ..errors import GPUFracError, Unavailable
from .gateway import LOST, open_socket
from .handlers import Api, OwnersSocket

RETRY_AFTER = 2.0


def _connection() -> dict[str, str]:
    if connection := remote.saved():
        return connection
    raise Unavailable("No hub is connected any more. Restart JupyterLab to run kernels here.")


def _why_there_is_no_answer() -> str:
    try:
        return str(remote.explain(_connection()))
    except GPUFracError as error:
        return str(error)


class Relayed(Api):
    """Passes a request on to the hub's server."""

    @web.authenticated
    @authorized
    async def get(self, route: str) -> None:
        method, text = str(self.request.method), self.request.body.decode(errors="replace") or None
        url = f"{_connection()['server']}/gpufrac/api/{route}"
        status, content = await self.ask(remote.ask_server, method, url, text, 60)
        self.set_status(status)
        self.write(content)

    post = get


class Updates(OwnersSocket):
    """Passes the hub's server's updates on to the widget."""

    def open(self, *arguments: Any, **options: Any) -> None:
        super().open(*arguments, **options)
        self._relay = asyncio.create_task(self._keep_relaying())

    async def _keep_relaying(self) -> None:
        with suppress(WebSocketClosedError):
            while True:
                with suppress(*LOST, GPUFracError):
                    far = await open_socket("gpufrac/api/updates")
                    try:
                        while message := await far.read_message():
                            self.write_message(message)
                    finally:
                        far.close()
                problem = await asyncio.to_thread(_why_there_is_no_answer)
                state = {"link": "no server", "now": time.time(), "claim": None, "problem": problem}
                self.write_message(json.dumps({**state, "jobs": [], "history": []}))
                await asyncio.sleep(RETRY_AFTER)

    def on_close(self) -> None:
        self._relay.cancel()


ROUTES = [
    ("/gpufrac/api/updates", Updates),
    ("/gpufrac/api/(park|resume|typing|keep|resize|room)", Relayed),
    (r"/gpufrac/api/(jobs/\d+(?:/(?:logs|cancel|rerun))?)", Relayed),
]

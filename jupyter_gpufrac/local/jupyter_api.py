"""Drives a Jupyter server as a browser does: REST calls, and cells over a websocket."""

import json
import uuid
from contextlib import suppress
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

import websocket

from ..clients.http import Json
from ..errors import GPUFracError

PATIENCE = 120.0
_opener = build_opener(ProxyHandler({}))  # loopback is never reached through a web proxy


def call(url: str, token: str, method: str = "GET", body: object = None) -> Any:
    """Make one REST call to a server or a hub, and return its JSON."""
    data = None if body is None else json.dumps(body).encode()
    request = Request(url, data, {"Authorization": f"token {token}"}, method=method)
    with _opener.open(request, timeout=PATIENCE) as response:
        return json.loads(response.read() or "null")


class CellError(GPUFracError):
    """A cell has raised an exception."""


class Kernel:
    """A new kernel on a server, in which cells can be run."""

    def __init__(self, server: str, token: str, name: str = "python3") -> None:
        self.id = call(f"{server}/api/kernels", token, "POST", {"name": name})["id"]
        self.url, self.token = f"{server}/api/kernels/{self.id}", token
        self.connect()

    def connect(self) -> None:
        self.socket = websocket.create_connection(
            f"{self.url.replace('http', 'ws', 1)}/channels?session_id={uuid.uuid4()}",
            PATIENCE,
            header={"Authorization": f"token {self.token}"},
            http_no_proxy=["127.0.0.1"],
            skip_utf8_validation=True,
        )
        # A server that last saw the kernel busy does not wait for IOPub to connect.
        self.socket.settimeout(1)
        for _ in range(int(PATIENCE)):
            self.send("kernel_info_request", {}, "control")
            with suppress(websocket.WebSocketTimeoutException):
                while json.loads(self.socket.recv())["channel"] != "iopub":
                    pass
                break
        self.socket.settimeout(PATIENCE)

    def send(self, kind: str, content: Json, channel: str = "shell") -> str:
        header = {"msg_id": uuid.uuid4().hex, "msg_type": kind, "session": "", "version": "5.3"}
        message = {"header": header, "parent_header": {}, "metadata": {}, "content": content}
        self.socket.send(json.dumps({**message, "channel": channel}))
        return header["msg_id"]

    def begin(self, code: str) -> str:
        return self.send("execute_request", {"code": code, "silent": False, "stop_on_error": False})

    def output(self, cell: str) -> str:
        """All that the cell printed or returned, once it has ended."""
        printed, error = [], None
        while True:
            message = json.loads(self.socket.recv())
            if message["parent_header"].get("msg_id") != cell or message["channel"] != "iopub":
                continue
            content = message["content"]
            if "gpufrac" in content.get("metadata", ()):  # the server's own word of a wait
                continue
            printed.append(content.get("text") or content.get("data", {}).get("text/plain", ""))
            if "ename" in content:
                error = CellError(f"A cell failed: {content['ename']}: {content['evalue']}")
            if content.get("execution_state") == "idle":
                if error:
                    raise error
                return "".join(printed).strip()

    def run(self, code: str) -> str:
        return self.output(self.begin(code))

    def shut_down(self) -> None:
        self.socket.close()
        call(self.url, self.token, "DELETE")

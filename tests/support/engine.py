"""As much of Docker's engine as DockerSpawner talks to, with `unshare` for its containers.

A container has its own pid and mount namespaces, only the environment that it was created with,
and of the folders in `hidden` only what is bound into it.
"""

import json
import os
import re
import shlex
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingUnixStreamServer

from jupyter_gpufrac.local.stack import free_port


class Container:
    def __init__(self, config):
        self.config, self.port, self.process = config, free_port(), None

    def start(self, machine, hidden):
        binds = [bind.split(":") for bind in self.config["HostConfig"]["Binds"]]
        steps = [("mount", "-t", "tmpfs", "tmpfs", "/mnt")]
        for index, (source, _, mode) in enumerate(binds):
            steps += [
                ("mkdir", f"/mnt/{index}"),
                ("mount", "--bind", "-o", mode, source, f"/mnt/{index}"),
            ]
        steps += [("mount", "-t", "tmpfs", "tmpfs", str(folder)) for folder in hidden]
        for index, (_, target, _) in enumerate(binds):
            steps += [("mkdir", "-p", target), ("mount", "--bind", f"/mnt/{index}", target)]
        variables = [
            v.replace("0.0.0.0:8888", f"127.0.0.1:{self.port}") for v in self.config["Env"]
        ]
        image = [
            f"{name}={machine.environment[name]}"
            for name in ("PATH", "PYTHONPATH", "IPYTHONDIR", "JUPYTER_DATA_DIR")
        ]
        steps += [("exec", "env", "-i", *image, *variables, *self.config["Cmd"])]
        namespaces = ("--pid", "--mount", "--mount-proc", "--fork", "--kill-child")
        self.process, _ = machine.start(
            "unshare", *namespaces, "sh", "-ec", "\n".join(map(shlex.join, steps))
        )

    def describe(self, name):
        running = bool(self.process) and self.process.poll() is None
        return {
            "Id": name,
            "Config": self.config,
            "State": {"Running": running, "ExitCode": 0, "Error": "", "FinishedAt": ""},
            "NetworkSettings": {
                "Ports": {"8888/tcp": [{"HostIp": "127.0.0.1", "HostPort": str(self.port)}]}
            },
        }


@contextmanager
def engine(machine, hidden):
    """Gives its address, and the containers by name."""
    containers = {}

    def answer(method, path, body):
        if created := re.search("/containers/create.name=(.+)", path):
            containers[created[1]] = Container(json.loads(body))
            return {"Id": created[1]}
        if not (about := re.search("/containers/([^/?]+)/?([a-z]*)", path)):
            return {"ApiVersion": "1.44"}  # and any image is there
        name, verb = about.groups()
        container = containers[name]
        if verb == "start":
            container.start(machine, hidden)
        elif verb == "stop":
            container.process.kill()
        elif method == "DELETE":
            del containers[name]
        return container.describe(name)

    class Handler(BaseHTTPRequestHandler):
        def handle_any(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            try:
                status, said = 200, answer(self.command, self.path, body)
            except KeyError:
                status, said = 404, {"message": "No such container"}
            self.send_response_only(status)
            self.end_headers()
            self.wfile.write(json.dumps(said).encode())

        do_GET = do_POST = do_DELETE = handle_any

    with ThreadingUnixStreamServer(os.fspath(machine.folder / "engine.sock"), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"unix://{server.server_address}", containers
        finally:
            server.shutdown()

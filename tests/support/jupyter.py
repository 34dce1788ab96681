"""Real Jupyter servers and hubs."""

import json
import sys
from urllib.error import HTTPError

from jupyter_gpufrac.local.hub import hub_config
from jupyter_gpufrac.local.jupyter_api import Kernel, call
from jupyter_gpufrac.local.stack import free_port

from .waiting import until

TOKEN = "a-token-that-only-the-tests-use"
IDENTITY = "os.getpid(), data.checksum()"
# None of these is wanted here: they search the disk, or the network, at each start.
LIGHT_LAB = [
    "--LanguageServerManager.autodetect=False",
    "--LabApp.extension_manager=readonly",
    "--LabApp.news_url=None",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
]


def answers(url, token=TOKEN):
    try:
        return call(url, token) is not None
    except OSError:
        return False


def fill(kernel, size):
    """Put `data` on the GPU from a cell, and give the kernel's pid and its checksum, as text."""
    kernel.run(
        f"import os, time, threading; from tour_gpu import *; gpu = Gpu(); data = Array(gpu, {size})"
    )
    return kernel.run(f"data.step(3); {IDENTITY}")


def pid_of(kernel):
    return int(kernel.run("import os; os.getpid()"))


class Server:
    """Plain `jupyter lab`, with no hub. Tests for a real GPU, whose pack has no lab, do without."""

    def __init__(self, machine, *options, added=None, lab=True):
        program = "jupyterlab" if lab else "jupyter_server"
        self.url = f"http://127.0.0.1:{(port := free_port())}"
        self.process, self._log = machine.start(
            *(sys.executable, "-m", program, "--allow-root", "--no-browser", "--ip=127.0.0.1"),
            *(f"--port={port}", f"--IdentityProvider.token={TOKEN}", *options),
            *LIGHT_LAB,
            added=added,
        )
        until(lambda: answers(f"{self.url}/api/status"), "the server")

    @property
    def log(self):
        return self._log.read_text()

    def kernel(self, name="python3"):
        return Kernel(self.url, TOKEN, name)


class Hub:
    """The hub and proxy of `gpufrac up`, with any number of users and a token that can do all."""

    def __init__(
        self, machine, profiles, python="", admin_page=False, lab=False, interpreter=sys.executable
    ):
        self._machine, self._interpreter = machine, interpreter
        ports = [free_port() for _ in range(4)]
        self.url = f"http://127.0.0.1:{ports[0]}"
        config = hub_config(ports, "unused", "unused-token", machine.folder)
        del config["LinkAuthenticator"]
        config["Authenticator"] = {"allow_all": True, "admin_users": ["admin"]}
        (page,) = config["JupyterHub"]["services"]
        page["environment"] = {
            "GPUFRAC_SOCKET": machine.socket,
            "PYTHONPATH": str(machine.folder / "site"),
        }
        scopes = ["admin:users", "admin:servers", "admin:groups", "access:servers", "tokens"]
        config["JupyterHub"] |= {
            "authenticator_class": "dummy",
            "api_tokens": {},
            "cleanup_servers": False,
            "allow_named_servers": True,
            "services": [{"name": "tests", "api_token": TOKEN}, *[page] * admin_page],
            "load_roles": [{"name": "tests", "scopes": scopes, "services": ["tests"]}],
        }
        config["Spawner"] |= {"poll_interval": 1, "consecutive_failure_limit": 0}
        if lab:
            config["Spawner"]["args"] += LIGHT_LAB
        else:
            config["Spawner"]["environment"] = {"JUPYTERHUB_SINGLEUSER_APP": "jupyter_server"}
        config["GPUFracMixin"] = {"gpu_profiles": profiles}
        lines = [f"c.{s}.{k} = {v!r}" for s, section in config.items() for k, v in section.items()]
        (machine.folder / "jupyterhub_config.py").write_text("\n".join([*lines, python]))
        self.start()

    def start(self):
        self.process, self._log = self._machine.start(self._interpreter, "-m", "jupyterhub")
        until(lambda: answers(f"{self.url}/hub/api/users"), "the hub")

    def stop(self):
        self.process.terminate()
        self.process.wait()

    @property
    def log(self):
        return self._log.read_text()

    def api(self, route, method="GET", body=None):
        return call(f"{self.url}/hub/api/{route}", TOKEN, method, body)

    def servers(self, user):
        return self.api(f"users/{user}")["servers"]

    def routes(self, user):
        """Whether the proxy leads to the user's server."""
        return answers(f"{self.url}/user/{user}/api/status")

    def add_user(self, user):
        if user not in [known["name"] for known in self.api("users")]:
            self.api(f"users/{user}", "POST")

    def spawn(self, user, options=None, name=""):
        self.add_user(user)
        self.api(
            f"users/{user}/servers/{name}" if name else f"users/{user}/server", "POST", options
        )
        until(lambda: self.servers(user)[name]["ready"], "the spawn")

    def refusal(self, user, options=None):
        """The status and the message with which a spawn is refused."""
        try:
            self.spawn(user, options)
        except HTTPError as error:
            return error.code, json.load(error)["message"]
        raise AssertionError("the spawn was not refused")

    def stop_server(self, user, name=""):
        self.api(f"users/{user}/servers/{name}" if name else f"users/{user}/server", "DELETE")
        until(lambda: name not in self.servers(user), "the server to stop")

    def kernel(self, user, name=""):
        return Kernel(f"{self.url}/user/{user}/{name}".rstrip("/"), TOKEN)

    def add_to_group(self, group, *users):
        for user in users:
            self.add_user(user)
        self.api(f"groups/{group}", "POST", {"users": list(users)})

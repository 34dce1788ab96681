"""Starts the servers that `up` and `demo` need, and ends them all again."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, TYPE_CHECKING

from .. import tour
from ..clients.http import Client
from ..common import environment
from ..common.children import adopt_orphans, end_descendants, end_with_parent
from ..errors import BrokerAway, GPUFracError
from ..gpu.nvml import has_driver
from ..simulator import simulated

if TYPE_CHECKING:
    from .jupyter_api import Kernel

START_PATIENCE = 180.0
STOP_PATIENCE = 20.0
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def free_port(wanted: int = 0) -> int:
    """Return a TCP port that is free.

    It is left in TIME_WAIT: the kernel then gives it to nobody who does not ask for it by number,
    for the minute in which a server may be starting.
    """
    with socket.create_server(("127.0.0.1", wanted)) as probe:
        with socket.create_connection(address := probe.getsockname()):
            probe.accept()[0].close()
        return int(address[1])


def copy_tour(folder: Path) -> None:
    """Copy the tour into a folder. Files that are there already may have been edited, and stay."""
    folder.mkdir(parents=True, exist_ok=True)
    for source in Path(tour.__file__).parent.glob("[!_.]*"):
        if not (folder / source.name).exists():
            shutil.copyfile(source, folder / source.name)


def _interrupt(*_: object) -> None:
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)  # a second Ctrl-C must not cut the clean-up short
    raise KeyboardInterrupt


class Stack:
    """The servers that have been started, and the folder that they share."""

    def __init__(self, folder: Path, variables: Mapping[str, str], exits: ExitStack) -> None:
        self.folder = folder
        self._exits = exits
        # So that `gpufrac` and `python` are found though their environment was never activated.
        path = f"{Path(sys.executable).parent}:{variables.get('PATH', os.defpath)}"
        self.environment = {**variables, "PATH": path}
        self._servers: dict[str, subprocess.Popen[bytes]] = {}

    def start(
        self, name: str, arguments: Sequence[str], cwd: Path | None = None, quiet: bool = True
    ) -> None:
        """Run `python -m ARGUMENTS` until the stack ends."""
        log: IO[bytes] | None = None
        if quiet:
            log = self._exits.enter_context((self.folder / f"{name}.log").open("wb"))
        self._servers[name] = server = subprocess.Popen(
            [sys.executable, "-m", *arguments],
            cwd=cwd or self.folder,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,  # Ctrl-C is ours, to stop them in order
            preexec_fn=end_with_parent,
        )
        self._exits.callback(_stop, server)

    def check(self) -> None:
        for name, server in self._servers.items():
            if server.poll() is not None:
                log = self.folder / f"{name}.log"
                said = log.read_text(errors="replace").splitlines()[-15:] if log.exists() else []
                print(*said, sep="\n", file=sys.stderr)
                raise GPUFracError(f"The {name} has stopped. Its last messages are above.")

    def wait_for(
        self, what: str, ready: Callable[[], object], patience: float = START_PATIENCE
    ) -> None:
        deadline = time.monotonic() + patience
        while True:
            with suppress(OSError, BrokerAway):
                if ready():
                    return
            self.check()
            if time.monotonic() > deadline:
                raise GPUFracError(
                    f"Gave up waiting for {what} after {patience:.0f} s. Try `gpufrac doctor`."
                )
            time.sleep(0.05)

    def start_broker(self, path: str, *settings: str, quiet: bool = True) -> Client:
        self.environment["GPUFRAC_SOCKET"] = path
        state = f"--Broker.state_dir={self.folder / 'broker'}"
        self.start("broker", ["jupyter_gpufrac", "broker", state, *settings], quiet=quiet)
        client = Client(path, secret="")
        self.wait_for("the broker", client.status)
        return client

    def start_kernel(self, *settings: str) -> "Kernel":
        """In a Jupyter server of its own, with no hub."""
        from .jupyter_api import Kernel, call

        port, token = free_port(), secrets.token_hex(24)
        self.environment |= {"JUPYTER_TOKEN": token, "JUPYTER_RUNTIME_DIR": str(self.folder)}
        options = [f"--port={port}", "--ip=127.0.0.1", "--no-browser", *settings]
        root = ["--allow-root"] if os.geteuid() == 0 else []
        self.start("Jupyter server", ["jupyter_server", *options, *root])
        server = f"http://127.0.0.1:{port}"
        self.wait_for("the Jupyter server", lambda: call(f"{server}/api/status", token))
        return Kernel(server, token)


def _stop(server: "subprocess.Popen[bytes]") -> None:
    server.terminate()
    with suppress(subprocess.TimeoutExpired):
        server.wait(STOP_PATIENCE)


@contextmanager
def local_stack(fallback_gpus: str) -> Iterator[Stack]:
    """Yield an empty stack, on simulated GPUs if there is no driver, and end it afterwards."""
    for module in ("jupyterhub", "jupyterlab", "configurable_http_proxy", "websocket", "cuda"):
        if find_spec(module) is None:
            raise GPUFracError(
                f"{module} is not installed. Install gpufrac with its `hub` extra: "
                "pip install '.[hub]' in its folder."
            )
    adopt_orphans()
    for number in _STOP_SIGNALS:
        signal.signal(number, _interrupt)
    with ExitStack() as exits:
        folder = Path(exits.enter_context(TemporaryDirectory(prefix="gpufrac-")))
        variables = environment.without_claim(os.environ)
        if not has_driver():
            variables = exits.enter_context(simulated(fallback_gpus))
            banner = f"No NVIDIA driver here: using SIMULATED GPUs ({fallback_gpus})."
            print("=" * len(banner), banner, "=" * len(banner), sep="\n", flush=True)
        exits.callback(end_descendants, 5)
        yield Stack(folder, variables, exits)

"""A Jupyter server under a claim, with one kernel, for benchmarks that need many."""

import json
import os
import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from jupyter_gpufrac.local.jupyter_api import Kernel


class Server:
    def __init__(self, variables: Mapping[str, str], folder: Path) -> None:
        self._token = secrets.token_hex(24)
        self._folder = Path(tempfile.mkdtemp(dir=folder))
        (light := folder / "light").mkdir(exist_ok=True)
        # jsonschema does without this, which would add four seconds to each start.
        (light / "rfc3987_syntax.py").write_text("raise ImportError")
        paths = [
            str(light),
            str(Path(__file__).with_name("chaos")),
            *filter(None, [variables.get("PYTHONPATH")]),
        ]
        own = {"JUPYTER_TOKEN": self._token, "PYTHONPATH": os.pathsep.join(paths)}
        own |= dict.fromkeys(["JUPYTER_RUNTIME_DIR", "IPYTHONDIR"], str(self._folder))
        left_out = ("jupyterlab", "jupyter_lsp", "notebook_shim", "jupyter_server_terminals")
        self._process = subprocess.Popen(
            [
                *(sys.executable, "-m", "jupyter_server", "--allow-root", "--ip=127.0.0.1"),
                # Ports that are chosen ahead collide when so many start at once.
                *("--port=0", "--KernelManager.transport=ipc"),
                f"--KernelManager.ip={self._folder / 'kernel'}",
                *(f"--ServerApp.jpserver_extensions={name}=False" for name in left_out),
            ],
            env={**variables, **own},
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )

    def kernel(self) -> Kernel:
        while self._process.poll() is None:
            with suppress(OSError, ValueError):
                about = (self._folder / f"jpserver-{self._process.pid}.json").read_text()
                return Kernel(f"http://127.0.0.1:{json.loads(about)['port']}", self._token)
            time.sleep(0.2)
        raise SystemExit("A Jupyter server did not start.")

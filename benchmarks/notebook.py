"""A Jupyter server under a claim, with one kernel, for benchmarks that need many."""

import os
import secrets
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path

from jupyter_gpufrac.local.jupyter_api import Kernel, call
from jupyter_gpufrac.local.stack import free_port


class Server:
    def __init__(self, variables: Mapping[str, str], folder: Path) -> None:
        port, self._token = free_port(), secrets.token_hex(24)
        self._url = f"http://127.0.0.1:{port}"
        (light := folder / "light").mkdir(exist_ok=True)
        # jsonschema does without this, which would add four seconds to each start.
        (light / "rfc3987_syntax.py").write_text("raise ImportError")
        paths = [
            str(light),
            str(Path(__file__).parent),
            *filter(None, [variables.get("PYTHONPATH")]),
        ]
        own = {"JUPYTER_TOKEN": self._token, "PYTHONPATH": os.pathsep.join(paths)}
        own |= dict.fromkeys(["JUPYTER_RUNTIME_DIR", "IPYTHONDIR"], str(folder / f"server-{port}"))
        left_out = ("jupyterlab", "jupyter_lsp", "notebook_shim", "jupyter_server_terminals")
        self._process = subprocess.Popen(
            [
                *(sys.executable, "-m", "jupyter_server", "--allow-root", "--ip=127.0.0.1"),
                f"--port={port}",
                *(f"--ServerApp.jpserver_extensions={name}=False" for name in left_out),
            ],
            env={**variables, **own},
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )

    def kernel(self) -> Kernel:
        while self._process.poll() is None:
            try:
                call(f"{self._url}/api/status", self._token)
            except OSError:
                time.sleep(0.2)
            else:
                return Kernel(self._url, self._token)
        raise SystemExit("A Jupyter server did not start.")

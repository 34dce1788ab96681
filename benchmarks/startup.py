"""How long `gpufrac --help` takes, and what the magic adds to a kernel's start."""

import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

from jupyter_gpufrac.server.extension import STARTUP_FILE

from .bench import show

ROUNDS = 20
# A real kernel's start-up, with a clock around the step in which it runs PYTHONSTARTUP.
KERNEL = """
import json, os, sys, time
began = time.perf_counter()
from ipykernel.kernelapp import IPKernelApp
class Timed(IPKernelApp):
    def _run_startup_files(self):
        before = time.perf_counter()
        super()._run_startup_files()
        self.took = time.perf_counter() - before
out, os.environ["PYTHONSTARTUP"] = os.dup(1), sys.argv[1]
(app := Timed.instance()).initialize(["--log-level=ERROR"])
assert app.shell.find_magic("gpufrac")
os.write(out, json.dumps([app.took, time.perf_counter() - began]).encode())
app.cleanup_connection_file()
os._exit(0)
"""


def _seconds(*command: str | Path) -> float:
    began = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - began


def _kernel() -> list[float]:
    said = subprocess.check_output([sys.executable, "-c", KERNEL, STARTUP_FILE], text=True)
    return list(json.loads(said.splitlines()[-1]))


def main() -> None:
    gpufrac = Path(sys.executable).with_name("gpufrac")
    rounds = [
        (_seconds(gpufrac, "--help"), _seconds(sys.executable, "-c", ""), *_kernel())
        for _ in range(ROUNDS)
    ]
    helping, bare, magic, kernel = map(statistics.median, zip(*rounds, strict=True))
    rows = [
        ("gpufrac --help", helping, "Python doing nothing", bare),
        ("loading the magic", magic, "the kernel's whole start", kernel),
    ]
    show(
        ["what", "takes", "beside", "which takes", "ratio"],
        ((a, f"{1e3 * x:.1f} ms", b, f"{1e3 * y:.0f} ms", f"{x / y:.3f}") for a, x, b, y in rows),
    )


if __name__ == "__main__":
    main()

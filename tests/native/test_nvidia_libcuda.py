"""The gate and the simulator beside NVIDIA's own libcuda, as far as that goes with no GPU."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from jupyter_gpufrac import simulator
from jupyter_gpufrac.common import environment
from tests.support.native import TOOLKIT, listed_functions

RUNTIME = """
import ctypes, sys
runtime, number = ctypes.CDLL(sys.argv[1]), ctypes.c_int(-1)
for name in ("cudaDriverGetVersion", "cudaRuntimeGetVersion", "cudaGetDeviceCount", "cudaGetDevice"):
    print(name, runtime[name](ctypes.byref(number)), number.value)
address = ctypes.c_void_p()
print(runtime.cudaMalloc(ctypes.byref(address), ctypes.c_size_t(8)), runtime.cudaFree(address))
print(sorted({line.split()[-1] for line in open("/proc/self/maps") if "libcuda.so" in line}), file=sys.stderr)
"""


@pytest.fixture(scope="module")
def folder(request):
    if not (given := request.config.getoption("--nvidia-libcuda")):
        pytest.skip("needs --nvidia-libcuda")
    return Path(given).absolute()


def python(*arguments, driver, gated=False, **options):
    variables = os.environ | {"LD_LIBRARY_PATH": str(driver)}
    if gated:  # with no claim, it only forwards
        gate = {
            "LD_LIBRARY_PATH": str(environment.GATE.parent),
            "LD_PRELOAD": str(environment.GATE),
        }
        variables = environment.extend(variables, gate)
    command = [sys.executable, *arguments]
    return subprocess.run(
        command, env=variables, capture_output=True, text=True, check=True, **options
    )


@pytest.fixture(scope="module")
def exports(folder):
    symbols = subprocess.check_output(
        ["nm", "-D", "--defined-only", folder / "libcuda.so.1"], text=True
    )
    return sorted(re.findall(r" T (cu\w+)", symbols))


@pytest.fixture(scope="module")
def look_up(exports):
    """Every variant that NVIDIA's headers name, at its version and just before."""
    headers = "".join(path.read_text() for path in (TOOLKIT / "include").glob("cuda*Typedefs.h"))
    variants = set(re.findall(r"\*PFN_(cu\w+?)_v(\d{4,5})(?:_pt[sd][sz])?\)", headers))
    asked = {
        (n, int(v) - back, flags) for n, v in variants for back in (0, 1) for flags in (0, 1, 2)
    }
    asked |= {(name, 13000, 2) for name, _ in variants} | {("cuNothing", 13000, 0)}
    text = json.dumps([exports, sorted(asked)])
    script = Path(__file__).with_name("lookups.py")
    return lambda **where: json.loads(python(script, input=text, **where).stdout)


@pytest.fixture(scope="module")
def bare(look_up, folder):
    found = look_up(driver=folder)
    assert len({export for *_, export in found["answers"].values()}) > 600
    return found


def test_the_gate_has_every_export_and_answers_every_lookup_with_its_own(
    look_up, folder, exports, bare
):
    gated = look_up(driver=folder, gated=True)
    assert gated["present"] == exports
    assert gated["answers"] == bare["answers"]
    assert gated["files"] == [str(environment.GATE)]


def test_every_export_is_listed_with_a_kind(exports):
    assert len(exports) > 600
    assert set(exports) <= listed_functions().keys()


def test_the_simulator_answers_every_lookup_as_the_driver_does(look_up, bare):
    assert look_up(driver=simulator.DRIVER_DIR)["answers"] == bare["answers"]


def test_the_cuda_runtime_gets_the_same_answers_through_the_gate(folder):
    bare, gated = (
        python("-c", RUNTIME, TOOLKIT / "lib/libcudart.so.13", driver=folder, gated=gated)
        for gated in (False, True)
    )
    assert re.match(r"cudaDriverGetVersion 0 1\d{4}\n", bare.stdout)
    assert gated.stdout == bare.stdout
    assert str(environment.GATE) in gated.stderr
    assert str((folder / "libcuda.so.1").resolve()) in gated.stderr

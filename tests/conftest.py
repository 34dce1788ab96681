import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings

from tests.support.machine import Machine

WHERE_THE_DRIVER_IS = ("GPUFRAC_DRIVER_DIR", "GPUFRAC_SIM")

SLOW = {"thorough", "slurm", "kubernetes", "packages"}

sys.modules["rfc3987_syntax"] = None  # as for all that a `Machine` starts

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
    phases=[Phase.generate],  # shrinking a run of the state machine takes minutes
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--real-gpu",
        action="store_true",
        help="run the tests marked any_driver, and only those, on NVIDIA's driver and GPU 0",
    )
    parser.addoption(
        "--change-mig",
        action="store_true",
        help="with --real-gpu, let tests make and destroy MIG instances, and switch the mode",
    )
    parser.addoption(
        "--nvidia-libcuda",
        metavar="FOLDER",
        help="where NVIDIA's libcuda.so.1 is, to test the gate over it; no GPU is needed",
    )
    parser.addoption(
        "--kubernetes", metavar="FOLDER", help="where its programs are, if not on PATH"
    )
    parser.addoption("--prometheus", metavar="FOLDER", help="where prometheus is, if not on PATH")
    parser.addoption(
        "--tljh", metavar="FOLDER", help="a checkout of TLJH, to test with its spawner"
    )
    parser.addoption("--screenshots", metavar="FOLDER", help="where the browser tests leave some")
    parser.addoption(
        "--thorough",
        action="store_true",
        help="also the slow ones; see docs/contributing/contributing.md",
    )
    parser.addoption(
        "--sanitizers",
        action="store_true",
        help="also run the C checks under AddressSanitizer and ThreadSanitizer",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config):
    """`pytest -m frameworks` starts again in the environment that has them, unless on a real GPU."""
    asked = config.getoption("-m").split()[:1] == ["frameworks"]
    if not asked or config.getoption("--real-gpu") or has_stand_ins():
        return None
    wrapper = Path(__file__).with_name("with-frameworks")
    return subprocess.call([wrapper, "pytest", *config.invocation_params.args])


def has_stand_ins():
    return "cuda_stand_ins" in sys.modules


def pytest_configure(config):
    config.addinivalue_line("markers", "any_driver: holds on real GPUs as on simulated ones")
    config.addinivalue_line("markers", "gpus(spec): the simulated GPUs that `machine` has")
    config.addinivalue_line("markers", "thorough: too slow for every run; see --thorough")
    for engine in ("slurm", "kubernetes"):
        config.addinivalue_line("markers", f"{engine}: starts a real one; needs -m or --thorough")
    config.addinivalue_line("markers", "packages: builds and installs; needs -m or --thorough")
    config.addinivalue_line("markers", "frameworks: runs PyTorch or JAX; needs -m frameworks")
    # The tests may themselves be run from a notebook server's terminal, or under a broker.
    for name in [name for name in os.environ if name.startswith(("GPUFRAC_", "JUPYTER"))]:
        if not (config.getoption("--real-gpu") and name in WHERE_THE_DRIVER_IS):
            del os.environ[name]


def pytest_collection_modifyitems(config, items):
    for item in items:
        slow = {mark.name for mark in item.iter_markers()} & SLOW
        asked_for = any(name in config.getoption("-m") for name in slow)
        if slow and not (asked_for or config.getoption("--thorough")):
            item.add_marker(pytest.mark.skip("needs --thorough"))
        can_run_frameworks = has_stand_ins() or config.getoption("--real-gpu")
        if item.get_closest_marker("frameworks") and not can_run_frameworks:
            item.add_marker(pytest.mark.skip("needs -m frameworks"))
    if config.getoption("--real-gpu"):
        config.hook.pytest_deselected(
            items=[i for i in items if not i.get_closest_marker("any_driver")]
        )
        items[:] = [item for item in items if item.get_closest_marker("any_driver")]


def _machine(request):
    marker = request.node.get_closest_marker("gpus")
    gpus = (
        None if request.config.getoption("--real-gpu") else marker.args[0] if marker else "1x512MiB"
    )
    # Not under tmp_path: a socket's path must be short, and other accounts must reach it.
    folder = Path(tempfile.mkdtemp(prefix="gpufrac-test-"))
    folder.chmod(0o755)
    with ExitStack() as exits:
        exits.callback(shutil.rmtree, folder, ignore_errors=True)
        yield Machine(folder, gpus, exits)


machine = pytest.fixture(_machine, name="machine")
module_machine = pytest.fixture(_machine, name="module_machine", scope="module")


@pytest.fixture
def threads():
    pool = ThreadPoolExecutor()
    yield pool
    pool.shutdown(wait=False)

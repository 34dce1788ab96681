"""Every test in this folder runs a real framework. docs/contributing/frameworks.md says how, and what that proves."""

import shutil
from pathlib import Path

import pytest

HERE = Path(__file__).parent


def pytest_itemcollected(item):
    item.add_marker(pytest.mark.frameworks)
    # A test's own marks come before these two.
    if not item.get_closest_marker("gpus"):
        item.add_marker(pytest.mark.gpus("1x1GiB"))


@pytest.fixture
def machine(machine):
    """Its programs can import the modules in `programs`, and keep their caches in its folder."""
    shutil.copytree(HERE / "programs", machine.folder / "site", dirs_exist_ok=True)
    machine.environment |= {
        "TORCHINDUCTOR_CACHE_DIR": str(machine.folder / "inductor"),
        "TRITON_CACHE_DIR": str(machine.folder / "triton"),
        "HF_HUB_OFFLINE": "1",
        "USE_HUB_KERNELS": "0",
    }
    return machine

"""The tests here measure what the simulator can only guess. Each asserts only what must hold."""

import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest

TRAINING_LOOP = Path(__file__).parents[2] / "benchmarks/training_loop.py"


@pytest.fixture
def measure(record_property):
    """`measure(subject, case)` gives a dict for figures. It goes to the report, pass or fail."""

    def figures_for(subject, case):
        figures = {}
        record_property("measurement", (subject, case, figures))
        return figures

    return figures_for


@pytest.fixture
def machine(machine):
    """Its programs can import `training_loop`."""
    shutil.copy(TRAINING_LOOP, machine.folder / "site")
    return machine


def pytest_configure(config):
    config.addinivalue_line("markers", "needs(module): is skipped where that is not installed")


def pytest_runtest_setup(item):
    for mark in item.iter_markers("needs"):
        if not find_spec(mark.args[0]):
            pytest.skip(f"{mark.args[0]} is not installed")

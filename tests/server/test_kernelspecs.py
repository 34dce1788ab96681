"""A kernelspec that replaces both of the loader's variables does not lose the gate."""

import json
import sys

import nbformat
import pytest

from tests.support.jupyter import Server

SEEN = (
    "from tour_gpu import Gpu; import os; print(Gpu().memory()[1], os.environ['LD_LIBRARY_PATH'])"
)


@pytest.fixture
def broker(machine):
    (folder := machine.folder / "data/kernels/own").mkdir(parents=True)
    spec = {
        "argv": [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"],
        "display_name": "own",
        "language": "python",
        "env": {"LD_PRELOAD": "libm.so.6", "LD_LIBRARY_PATH": "/my/libraries"},
    }
    (folder / "kernel.json").write_text(json.dumps(spec))
    return machine.broker()


def test_a_servers_kernel_is_capped_and_keeps_its_own_folders(machine, broker):
    total, folders = (
        Server(machine, "--GPUFrac.gpu_guarantee=200MiB").kernel("own").run(SEEN).split()
    )
    assert int(total) == 200 * 2**20
    assert folders.endswith(":/my/libraries")


@pytest.mark.thorough
def test_a_notebook_jobs_kernel_is_capped(machine, broker):
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(SEEN)])
    nbformat.write(notebook, machine.folder / "own.ipynb")
    job = broker.submit("200MiB", "own.ipynb", "--kernel", "own")
    assert job.wait() == 0
    assert f"{200 * 2**20} " in job.output

"""Frameworks keep the memory that a program frees. The kernel's hook takes it back from a borrower."""

import pytest

from tests.support.jupyter import Hub, fill, pid_of

pytestmark = pytest.mark.any_driver

# Each allocates so many bytes and frees them again.
TEMPORARY = {
    "torch": "import torch; torch.empty({}, dtype=torch.uint8, device='cuda').shape",
    "cupy": "import cupy; cupy.empty({}, 'uint8').shape",
}


def notebook(machine):
    machine.broker()
    share = {"gpu_guarantee": 0.25, "gpu_limit": 0.8}
    hub = Hub(machine, [{"slug": "bursting", "display_name": "Bursting", **share}])
    hub.spawn("student", {"gpu_profile": "bursting"})
    return hub.kernel("student")


@pytest.mark.parametrize("framework", TEMPORARY)
def test_the_cache_is_emptied_only_after_a_cell_that_ends_above_the_guarantee(machine, framework):
    if framework == "cupy" and "GPUFRAC_SIM" in machine.environment:
        pytest.skip("CuPy has NVIDIA's runtime linked into it, so it needs a real GPU")
    kernel = notebook(machine)
    pid = pid_of(kernel)
    within, above = int(0.15 * machine.total), int(0.5 * machine.total)
    kernel.run(TEMPORARY[framework].format(within))
    assert machine.on_card()[pid] > within
    kernel.run(TEMPORARY[framework].format(above))
    assert machine.on_card()[pid] < within


def test_the_hook_imports_no_framework(machine):
    kernel = notebook(machine)
    fill(kernel, 0.3 * machine.total)
    assert kernel.run("import sys; {'torch', 'cupy'} & set(sys.modules)") == "set()"

"""After an out-of-memory error the hint names the cause, and following its advice works."""

import re

import pytest

from tests.support.jupyter import Server

pytestmark = pytest.mark.any_driver

TORCH = "import torch; x = torch.empty({}, dtype=torch.uint8, device='cuda')"
JAX = "import jax, numpy; x = jax.device_put(numpy.zeros({}, 'uint8')).block_until_ready()"


@pytest.fixture
def broker(machine):
    return machine.broker(idle_after=600)


def hint_after(kernel, cell):
    """Runs the cell as a user would, and gives the hint, or nothing if the cell went well."""
    printed = kernel.run(f"_ = get_ipython().run_cell({cell!r}, store_history=False)")
    return "".join(re.findall(r"^gpufrac: (.*)", printed, re.M))


@pytest.fixture
def start(machine, broker):
    def kernel_with(*options):
        kernel = Server(machine, *options, lab=False).kernel()
        kernel.run("get_ipython().showtraceback = lambda *a, **k: None")
        return kernel

    return kernel_with


def follow(kernel, hint):
    kernel.run(re.search("`(%gpufrac resize.*?)`", hint)[1])


def test_after_a_resize_it_shows_the_way_back(broker, start):
    kernel, cell = start("--GPUFrac.gpu_guarantee=0.5"), TORCH.format(int(0.35 * broker.usable))
    kernel.run("%gpufrac resize 0.15")
    hint = hint_after(kernel, cell)
    assert hint.startswith("Your GPU memory limit is")
    follow(kernel, hint)
    assert hint_after(kernel, cell) == ""
    kernel.run("%gpufrac resize 0.5")
    assert broker.claims()[0]["guarantee"] == broker.usable // 2


def test_it_advises_no_resize_that_could_not_be_enough(broker, start):
    kernel = start("--GPUFrac.gpu_guarantee=0.5")
    kernel.run("%gpufrac resize 0.15")
    hint = hint_after(kernel, TORCH.format(int(0.6 * broker.usable)))
    assert "larger profile" in hint
    assert "resize" not in hint


def test_it_blames_a_busy_neighbour_and_not_the_limit(broker, start):
    kernel = start("--GPUFrac.gpu_guarantee=0.25", "--GPUFrac.gpu_limit=0.8")
    broker.claim(0.5).program().fill(0.45 * broker.usable)
    hint = hint_after(kernel, TORCH.format(int(0.65 * broker.usable)))
    assert "you can only borrow" in hint
    assert "limit" not in hint


def test_jax_is_told_to_restart_since_it_keeps_its_first_limit(machine, broker):
    server = Server(machine, "--GPUFrac.gpu_guarantee=0.5", lab=False)
    kernel, cell = server.kernel(), JAX.format(int(0.3 * broker.usable))
    kernel.run("get_ipython().showtraceback = lambda *a, **k: None\n%gpufrac resize 0.2")
    hint = hint_after(kernel, cell)
    assert "Then restart the kernel" in hint
    follow(kernel, hint)
    assert hint_after(kernel, cell).startswith("JAX stays within")
    kernel.shut_down()
    assert server.kernel().run(f"{cell}; x.nbytes") == str(int(0.3 * broker.usable))

"""bitsandbytes keeps a paged optimiser's state in managed memory, and exits if it cannot get any."""

from importlib.util import find_spec

import pytest

from tests.support.jupyter import Server, pid_of

pytestmark = pytest.mark.any_driver

STEP = """
import bitsandbytes, torch
from ballast import Ballast
data = Ballast({size})
weights = torch.nn.Parameter(torch.zeros(2**20).cuda())
weights.grad = torch.ones(2**20).cuda()
optimiser = bitsandbytes.optim.PagedAdamW8bit([weights])
optimiser.step()
"""


def test_a_paged_optimiser_above_the_guarantee_leaves_the_kernel_alive_and_parkable(machine):
    if not find_spec("bitsandbytes"):
        pytest.skip("needs bitsandbytes")
    machine.broker()
    share = ("--GPUFrac.gpu_guarantee=0.25", "--GPUFrac.gpu_limit=0.8")
    kernel = Server(machine, *share, lab=False).kernel()
    pid = pid_of(kernel)
    kernel.run(STEP.format(size=0.4 * machine.total))
    assert kernel.run("optimiser.state[weights]['state1'].is_paged") == "True"
    kernel.run("%gpufrac park")
    assert pid not in machine.on_card()
    assert kernel.run("optimiser.step(); data.intact()") == "True"

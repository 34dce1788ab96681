"""Functions that use PyTorch, sent to a borrowed GPU from a kernel that has tensors of its own."""

import pytest

from tests.support.jupyter import Server

pytestmark = pytest.mark.any_driver

CELL = """
import torch
from ballast import Ballast
from jupyter_gpufrac import Executor

data = Ballast({kernel})
model = torch.nn.Linear(4, 4).cuda()

def work(size):
    taken = torch.empty(size, dtype=torch.uint8, device="cuda")
    return model.weight.detach()

with Executor(gpu=0.9) as pool:
    weight = pool.submit(work, {call}).result()
    too_large = pool.submit(work, 4 * {call}).exception()
print(weight.is_cuda, weight.tolist() == model.weight.tolist(), data.intact())
print(type(too_large).__name__, "in work" in str(too_large.__cause__))
"""


def test_a_call_takes_the_kernels_memory_and_its_model_and_gives_back_a_tensor(machine):
    broker = machine.broker(idle_after=3600)
    kernel = Server(machine, "--GPUFrac.gpu_guarantee=0.6", lab=False).kernel()
    printed = kernel.run(CELL.format(kernel=0.4 * machine.total, call=int(0.7 * machine.total)))
    assert printed.split()[-5:] == ["True", "True", "True", "OutOfMemoryError", "True"]
    assert "parked" in [event["kind"] for event in broker.client.events()]

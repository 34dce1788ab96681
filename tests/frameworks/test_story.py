"""The main job, with PyTorch on both sides, through a real hub, proxy, server, kernel and broker."""

import pytest

from tests.support.jupyter import Hub, pid_of
from tests.support.waiting import becomes, until

pytestmark = pytest.mark.any_driver

PROFILES = [{"slug": "half", "display_name": "0.5 guaranteed", "gpu_guarantee": 0.5}]

TRAIN = """
import os, threading, time
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from ballast import Ballast

model = nn.Sequential(nn.Linear(256, 1024), nn.ReLU(), nn.Linear(1024, 10)).cuda()
optimiser = torch.optim.Adam(model.parameters())
samples = TensorDataset(torch.randn(256, 256), torch.randint(10, (256,)))
loader = DataLoader(samples, batch_size=32, num_workers=2, persistent_workers=True, pin_memory=True)

def train():
    for inputs, labels in loader:
        optimiser.zero_grad()
        loss = nn.functional.cross_entropy(model(inputs.cuda()), labels.cuda())
        loss.backward()
        optimiser.step()

train()
data = Ballast(0.6 * torch.cuda.mem_get_info()[1])
"""
REMEMBER = """
def all_bytes():
    moments = [moment for state in optimiser.state.values() for moment in state.values()]
    gradients = [parameter.grad for parameter in model.parameters()]
    tensors = [*model.parameters(), *gradients, *moments]
    return [tensor.detach().cpu().numpy().tobytes() for tensor in tensors]

before = all_bytes()
"""
MONITOR = """
def monitor():
    with open("polls", "wb", buffering=0) as polls:
        while True:
            torch.cuda.mem_get_info()
            polls.write(b".")
            time.sleep(0.05)

threading.Thread(target=monitor, daemon=True).start()
"""
# It goes on until the test has looked, so that the kernel cannot become idle meanwhile.
COMPARE = """
same = all_bytes() == before and data.intact()
while not os.path.exists("seen"):
    time.sleep(0.02)
same
"""


def goes_on(tally, times):
    """Waits for a program to add so many marks to its file."""
    until(tally.exists, tally.name)
    enough = tally.stat().st_size + times
    until(lambda: tally.stat().st_size >= enough, f"{times} more {tally.name}")


def test_an_idle_pytorch_notebook_is_lent_to_a_training_job_and_comes_back(machine):
    polls, epochs = machine.folder / "polls", machine.folder / "epochs"
    broker = machine.broker(idle_after=1)
    hub = Hub(machine, PROFILES)
    hub.spawn("student", {"gpu_profile": "half"})
    kernel = hub.kernel("student")
    for cell in (TRAIN, REMEMBER, MONITOR):
        kernel.run(cell)
    pid = pid_of(kernel)
    assert machine.on_card()[pid] > 0.25 * machine.total

    # The job borrows the notebook's memory, and keeps it although the thread goes on polling.
    job = broker.submit(0.9, "python", "-m", "training")
    job_pid = job.working()
    goes_on(polls, 60)
    goes_on(epochs, 3)
    assert list(machine.on_card()) == [job_pid]
    assert machine.on_card()[job_pid] > 0.75 * machine.total
    assert f"Parked process {job_pid} " not in broker.log
    assert [claim["state"] for claim in broker.claims()] == ["parked"]

    # The next cell pauses the job in the middle of its training.
    cell = kernel.begin(COMPARE)
    becomes(lambda: list(machine.on_card()), [pid])
    assert job.state == "paused"
    (machine.folder / "seen").touch()
    assert kernel.output(cell) == "True"

    # The notebook becomes idle again, so the job goes on to its end.
    becomes(lambda: list(machine.on_card()), [job_pid])
    goes_on(epochs, 3)
    assert job.finishes_right()
    assert (
        kernel.run("same = all_bytes() == before; train(); same, data.intact()") == "(True, True)"
    )

"""PyTorch and the usual monitors see the share, on a node with several GPUs."""

import json

import pytest

pytestmark = pytest.mark.gpus("3x1GiB")

MiB = 2**20


@pytest.fixture
def claim(machine):
    """It is on the node's second GPU, and has a neighbour there."""
    broker = machine.broker(idle_after=600)
    broker.claim(0.8).program().fill("700 * MiB")
    broker.claim(0.5).program().fill("400 * MiB")
    return broker.claim(0.4)


@pytest.mark.parametrize(
    "mask", [{}, {"CUDA_VISIBLE_DEVICES": None}, {"CUDA_VISIBLE_DEVICES": "2"}]
)
def test_pytorch_counts_one_gpu_and_reads_its_own_use(claim, mask):
    program = claim.program(**mask)
    assert program("import torch; torch.cuda.device_count(), torch.cuda.is_initialized()") == [
        1,
        False,
    ]
    program("x = torch.empty(100 * MiB, dtype=torch.uint8, device='cuda')")
    assert 100 * MiB < program("torch.cuda.device_memory_used()") < 150 * MiB
    assert program("'GPU-' + str(torch.cuda.get_device_properties(0).uuid)") == claim["gpu"]


def test_gpustat_shows_the_share(machine, claim):
    program = claim.program()
    program.fill("100 * MiB")
    shown = machine.run("python", "-m", "gpustat", "--json", added=claim.environment)
    (gpu,) = json.loads(shown.stdout)["gpus"]
    assert (gpu["index"], gpu["uuid"]) == (0, claim["gpu"])
    assert gpu["memory.total"] == claim["limit"] // MiB
    assert 100 < gpu["memory.used"] < 130
    assert [process["pid"] for process in gpu["processes"]] == [program.pid]


def test_nvitop_shows_the_share(claim):
    program = claim.program()
    program.fill("100 * MiB")
    shown = program("""
        from nvitop import Device
        [(gpu.index, gpu.memory_total(), list(gpu.processes())) for gpu in Device.all()]
    """)
    assert shown == [[0, claim["limit"], [program.pid]]]

"""Inside a claim, nvidia-smi loads gpufrac's NVML library in place of NVIDIA's."""

import shutil

import pytest

from jupyter_gpufrac.common.units import MiB

pytestmark = [
    pytest.mark.any_driver,
    pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="nvidia-smi is not installed"),
]

AS_NUMBERS = "--format=csv,noheader,nounits"
COMMANDS = [
    "nvidia-smi",
    "nvidia-smi --list-gpus",
    "nvidia-smi --query --id=0 --display=MEMORY,UTILIZATION,PIDS",
    f"nvidia-smi --query-compute-apps=pid,used_memory {AS_NUMBERS}",
]


@pytest.fixture
def claim(machine):
    claim = machine.broker().claim(0.25, 0.5)
    claim.program().fill(64 * MiB)
    return claim


def run_both(machine, claim, measure, command):
    figures = measure("nvidia_smi", command)
    for where, added in (("outside", {}), ("in_a_claim", claim.environment)):
        ran = machine.run(*command.split(), added=added)
        figures[where] = {"exit_code": ran.returncode, "output": ran.stdout + ran.stderr}
    return figures


def test_it_works_in_a_claim_as_it_does_outside(machine, claim, measure):
    results = {command: run_both(machine, claim, measure, command) for command in COMMANDS}
    for command, ran in results.items():
        assert ran["in_a_claim"]["exit_code"] == ran["outside"]["exit_code"] == 0, command


def test_it_shows_the_limit_and_the_use_of_the_claim(machine, claim, measure):
    command = f"nvidia-smi --id=0 --query-gpu=memory.total,memory.used {AS_NUMBERS}"
    figures = run_both(machine, claim, measure, command)
    figures |= {"limit_mib": claim["limit"] // MiB, "used_mib": claim["used"] // MiB}
    total, used = map(int, figures["in_a_claim"]["output"].split(","))
    assert total == pytest.approx(figures["limit_mib"], abs=1)
    assert 64 <= used < total

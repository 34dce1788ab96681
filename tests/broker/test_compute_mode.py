"""GPUs whose compute mode lets only one process use them, or none."""

import pytest

from tests.support.outside import set_compute_mode
from tests.support.waiting import until

MiB = 2**20
REMEDY = "nvidia-smi -i 0 -c DEFAULT"


def test_the_log_and_the_status_say_how_to_leave_exclusive_mode(machine):
    set_compute_mode(machine, "EXCLUSIVE_PROCESS")
    broker = machine.broker()
    for told in (broker.log, machine.gpufrac("status").stdout):
        assert "EXCLUSIVE_PROCESS" in told
        assert REMEDY in told


def test_a_parked_process_waits_until_the_mode_is_the_default_again(machine):
    broker = machine.broker()
    program = (claim := broker.claim(0.5)).program()
    checksum = program.fill(10 * MiB)
    claim.park()
    machine.program().fill(MiB)
    set_compute_mode(machine, "EXCLUSIVE_PROCESS")
    program.begin("data.checksum()")
    until(lambda: REMEDY in broker.log or program.answered())
    assert claim["processes"][0]["state"] == "parked"
    set_compute_mode(machine, "DEFAULT")
    assert program.result() == checksum


@pytest.mark.thorough
@pytest.mark.gpus("2x4GiB")
def test_no_share_goes_to_a_gpu_that_no_process_may_use(machine):
    set_compute_mode(machine, "PROHIBITED")
    claim = machine.broker().claim(0.25)
    assert (claim["card"]["index"], bool(claim.program().fill(MiB))) == (1, True)

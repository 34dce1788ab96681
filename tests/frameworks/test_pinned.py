"""Pinned memory is host memory that the driver allocates."""

import pytest

from .lending import lent

pytestmark = pytest.mark.any_driver

MiB = 2**20


def test_pinned_memory_is_not_charged_to_the_share(machine):
    claim = machine.broker().claim(0.1)
    program = claim.program()
    free = program("import torch; torch.cuda.mem_get_info()[0]")
    program(f"staging = torch.empty({256 * MiB}, dtype=torch.uint8, pin_memory=True)")
    assert program("staging.is_pinned()")
    assert program("torch.cuda.mem_get_info()[0]") > free - 16 * MiB


def test_pinned_memory_can_be_used_while_its_process_is_parked_and_copied_afterwards(machine):
    broker = machine.broker()
    program = broker.claim(0.5).program()
    program(f"import torch; from ballast import Ballast; data = Ballast({0.2 * machine.total})")
    program("noise = torch.randn(2**20); staging = noise.pin_memory()")
    with lent(broker, program):
        assert program("staging += 1; torch.equal(staging, noise + 1)")
        assert program.pid not in machine.on_card()
        assert program("torch.equal(staging.cuda(non_blocking=True).cpu(), noise + 1)")

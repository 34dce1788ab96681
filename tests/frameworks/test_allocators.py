"""PyTorch under each of its three allocators."""

import pytest

pytestmark = pytest.mark.any_driver


def test_a_tensor_survives_a_park(machine):
    claim = machine.broker().claim(0.5)
    program = claim.program()
    program(f"from ballast import Ballast; data = Ballast({0.1 * machine.total})")
    claim.park()
    assert program.pid not in machine.on_card()
    assert program("data.intact()")

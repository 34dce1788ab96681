"""Processes on the card without the gate's leave."""

import signal

import pytest

from jupyter_gpufrac import simulator
from tests.support.waiting import becomes, until

MiB = 2**20
# As a child with a scrubbed environment does, which escaped HAMi too.
ESCAPE = ("env", "LD_PRELOAD=", f"LD_LIBRARY_PATH={simulator.DRIVER_DIR}")


def strays(broker):
    return [(s["pid"], s["reason"], s["claim"]) for s in broker.client.status()["strays"]]


@pytest.mark.thorough
def test_one_that_escaped_is_charged_to_its_claim_and_never_parked(machine):
    broker = machine.broker()
    claim = broker.claim(0.5)
    gated, escaped = claim.program(), machine.program(claim.environment, ESCAPE)
    checksum = escaped.fill("200 * MiB")
    becomes(lambda: strays(broker), [(escaped.pid, "escaped", claim.id)])
    # The broker's last sample may still have the checksum's scratch page in it.
    becomes(lambda: claim["used"], machine.on_card()[escaped.pid])
    assert gated("Gpu(); code_of(cuda.cuMemAlloc(100 * MiB))") == 2
    assert "and it has escaped the gate" in machine.gpufrac("status").stdout
    job = broker.train()
    broker.let_it_plan()
    assert (job.state, escaped("data.checksum()")) == ("queued", checksum)
    assert broker.log.count("has escaped the gate") == 1
    escaped.kill()
    job.working()
    assert strays(broker) == []


@pytest.mark.thorough
def test_one_with_no_claim_is_counted_against_the_room_and_left_alone(machine):
    broker, outsider = machine.broker(), machine.program()
    checksum = outsider.fill("200 * MiB")
    becomes(lambda: strays(broker), [(outsider.pid, "unclaimed", None)])
    told = "has 205 MiB on GPU 0, and it has no GPU share"
    until(lambda: told in machine.gpufrac("status").stdout, told)
    job = broker.train()
    broker.let_it_plan()
    assert (job.state, outsider("data.checksum()")) == ("queued", checksum)


def test_a_claim_that_the_driver_takes_over_its_limit_is_reported(machine):
    broker = machine.broker(stop_strays=True)
    claim = broker.claim("12MiB")
    program = claim.program()
    # Each size has a page of its own in the driver, and is a few KiB to the gate.
    program(
        "Gpu(); check(cuda.cuMemFree(check(cuda.cuMemAlloc(4 * MiB)))); [cuda.cuMemAlloc(512 << shift) for shift in range(8)]"
    )
    becomes(lambda: strays(broker), [(program.pid, "over_limit", claim.id)])
    assert program("code_of(cuda.cuMemAlloc(2 * MiB))") == 2


def test_strays_are_stopped_if_the_admin_asks_and_nobody_else_is(machine):
    broker = machine.broker(stop_strays=True)
    claim = broker.claim(0.5)
    gated = claim.program()
    checksum = gated.fill("MiB")
    for stray in (machine.program(), machine.program(claim.environment, ESCAPE)):
        stray.begin("Gpu()")
        until(lambda: stray.process.poll())  # noqa: B023
        assert stray.process.returncode == -signal.SIGTERM
    assert gated("data.checksum()") == checksum

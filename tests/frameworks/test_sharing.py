"""A tensor that is sent to another process. The driver cannot park a process that has shared memory."""

import sys

import pytest

from tests.support.waiting import until

pytestmark = pytest.mark.any_driver


def test_a_notebook_that_has_shared_a_tensor_keeps_it_and_is_not_lent(machine):
    broker = machine.broker()
    claim = broker.claim(0.5)
    process, log = machine.start(sys.executable, "-m", "sharing", added=claim.environment)
    until(lambda: "working as" in log.read_text() or process.poll(), "the child to answer")
    claim.becomes("idle")
    job = broker.submit(0.9, "true")
    broker.let_it_plan()
    assert (job.state, process.pid in machine.on_card()) == ("queued", True)
    assert "shared" in claim.notes()
    (machine.folder / "finish").touch()
    assert process.wait() == 0
    assert "right" in log.read_text().splitlines()
    assert job.wait() == 0


def test_a_job_that_shares_a_tensor_is_told_how_to_submit_it(machine):
    job = machine.broker().submit(0.5, "python", "-m", "sharing")
    assert job.wait() == 1
    assert "cannot be parked" in job.output
    assert "--restartable" in job.output


def test_a_restartable_job_can_share_a_tensor(machine):
    job = machine.broker().submit(0.5, "python", "-m", "sharing", options=["--restartable"])
    job.working()
    assert job.finishes_right()

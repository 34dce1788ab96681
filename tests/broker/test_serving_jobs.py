"""`gpufrac submit --idle-after`: a job that lends its memory between requests."""

import pytest

from tests.support.waiting import until

SERVER = """
import os, time
from tour_gpu import Array, Gpu
time.sleep(1)  # it is idle before it has even begun
gpu = Gpu()
data = Array(gpu, 0.9 * gpu.memory()[0])
data.step(1)
checksum = data.checksum()
print("working as", os.getpid(), flush=True)
while request := open("requests").read():
    print(request, data.checksum() == checksum, flush=True)
"""


@pytest.mark.parametrize("kind", [[], ["--guaranteed"]])
@pytest.mark.thorough
def test_a_server_lends_between_requests_and_comes_back_for_each(machine, kind):
    broker, requests = machine.broker(), machine.folder / "requests"
    machine.run("mkfifo", requests)
    server = broker.submit(0.8, "python", "-c", SERVER, options=["--idle-after", "0.5s", *kind])
    pid, borrower = server.working(), broker.train()
    borrower.working()
    for request in ("first", "second"):
        until(lambda: (server.state, borrower.state) == ("paused", "running"))
        until(lambda: "its memory is lent" in broker.client.job(server.id)["reason"])
        assert pid not in machine.on_card()
        requests.write_text(request)
        until(lambda: f"{request} True" in server.output)  # noqa: B023
    requests.write_text("")
    assert server.wait() == 0
    assert borrower.finishes_right()


def test_without_the_option_an_idle_job_keeps_its_memory(machine):
    broker = machine.broker()
    machine.run("mkfifo", machine.folder / "requests")
    server = broker.submit(0.8, "python", "-c", SERVER)
    server.working()
    waiting = broker.train()
    broker.let_it_plan()
    assert (server.state, waiting.state) == ("running", "queued")

from tests.support.jupyter import Server
from tests.support.waiting import becomes


def test_with_no_broker_jupyter_starts_as_usual_and_logs_one_line(machine):
    server = Server(machine)
    kernel = server.kernel()
    assert kernel.run("from tour_gpu import *; Gpu().memory()[1] > 500 * 2**20") == "True"
    assert "No broker answers" in kernel.run("%gpufrac")
    (line,) = [line for line in server.log.splitlines() if " GPUFrac]" in line]
    assert "No broker answers" in line


def test_by_default_a_server_takes_a_quarter_until_it_ends(machine):
    broker = machine.broker()
    server = Server(machine)
    assert [(c["guarantee"], c["limit"]) for c in broker.claims()] == [
        (broker.usable // 4, broker.usable)
    ]
    server.process.kill()
    becomes(broker.claims, [])

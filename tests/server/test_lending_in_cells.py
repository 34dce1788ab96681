"""A cell that does not use the GPU does not keep it, and an interrupt ends a wait for it."""

import sqlite3
from contextlib import closing

import pytest

from jupyter_gpufrac.gpu.stacks import Stacks
from jupyter_gpufrac.local.jupyter_api import CellError, call
from tests.support.jupyter import IDENTITY, TOKEN, Server, fill
from tests.support.machine import GPUFRAC
from tests.support.waiting import becomes, until

MiB = 2**20
# A call through the driver's private tables passes the gate by, as this one does.
PAST_THE_GATE = """
import ctypes, os
folder = os.path.dirname(os.environ["GPUFRAC_GATE"])
loaded = (line.split()[-1] for line in open("/proc/self/maps") if "/libcuda.so" in line)
hidden_call = ctypes.PyDLL(next(p for p in loaded if os.path.dirname(p) != folder)).cuCtxSynchronize
"""
UNTIL_TOLD = "while not os.path.exists('go on'): time.sleep(0.01)"


def start(machine, **settings):
    broker = machine.broker(**settings)
    kernel = Server(machine, "--GPUFrac.gpu_guarantee=0.5", lab=False).kernel()
    kernel.identity = fill(kernel, 200 * MiB)
    return broker, kernel


def state(broker):
    return broker.claims()[0]["state"]


def interrupt(kernel):
    call(f"{kernel.url}/interrupt", TOKEN, "POST")


@pytest.mark.any_driver
@pytest.mark.thorough
def test_a_long_cell_with_no_gpu_work_lends_and_a_hidden_call_gets_it_back(machine):
    broker, kernel = start(machine)
    kernel.run(PAST_THE_GATE)
    cell, job = kernel.begin(f"{UNTIL_TOLD}\nhidden_call()"), broker.train()
    job.working()
    broker.submit(0.03, "sleep", "3").wait()  # for longer than a cell used to be given
    assert (state(broker), job.state) == ("parked", "running")
    (machine.folder / "go on").touch()
    assert kernel.output(cell) == "0"
    assert "has a call blocked in the driver" in broker.log
    assert kernel.run(IDENTITY) == kernel.identity
    assert job.finishes_right()


@pytest.mark.any_driver
@pytest.mark.parametrize("where", ["main", "thread"])
def test_a_hidden_call_wakes_a_program_in_a_terminal_too(machine, where):
    claim = machine.broker().claim(0.5)
    program = claim.program()
    checksum = program.fill(100 * MiB)
    program(PAST_THE_GATE)
    claim.park()
    in_a_thread = "t = threading.Thread(target=hidden_call); t.start(); t.join()"
    program("hidden_call()" if where == "main" else in_a_thread)
    assert (claim["parked"], program("data.checksum()")) == (0, checksum)


def test_a_hidden_call_wakes_a_script_that_has_outlived_its_job(machine):
    broker = machine.broker()
    script = machine.program(prefix=(GPUFRAC, "run", "--gpu", "0.8"))
    checksum = script.fill(300 * MiB)
    script(PAST_THE_GATE)
    script.process.kill()  # which is `gpufrac run`
    until(lambda: broker.client.job("1")["state"] == "failed")
    owner = broker.claim(0.9).program()
    owner.fill(300 * MiB)
    owner.kill()
    script("hidden_call()")
    assert script("data.checksum()") == checksum


@pytest.mark.thorough
def test_where_threads_cannot_be_seen_a_running_cell_still_wakes_its_kernel(machine):
    broker, kernel = start(machine)
    kernel.run(PAST_THE_GATE)
    broker.kill()
    with closing(sqlite3.connect(broker.state_dir / "ledger.sqlite")) as ledger, ledger:
        ledger.execute("DELETE FROM additions WHERE kind = 'gpus'")  # as after an upgrade
    broker.start()
    job = broker.train()
    job.working()
    assert kernel.run("hidden_call()") == "0"
    assert "has a call blocked in the driver" not in broker.log
    assert job.finishes_right()

    # There a silent cell is not idle, even with no browser, and whatever other request has ended.
    kernel.begin(f"open('began', 'w').close()\n{UNTIL_TOLD}")
    until((machine.folder / "began").exists)
    kernel.send("usage_request", {}, channel="control")  # its end makes the server say "idle"
    kernel.socket.close()
    job, other = broker.train(), broker.claim(0.1, idle_after=1.5)
    (witness := other.program())("Gpu()")
    other.becomes("idle")
    assert (state(broker), job.state) == ("active", "queued")
    witness.kill()
    (machine.folder / "go on").touch()
    job.working()


@pytest.mark.thorough
def test_an_explicit_park_holds_through_later_cells_until_a_cuda_call(machine):
    broker, kernel = start(machine, idle_after=600)
    kernel.run("import jupyter_gpufrac as gpufrac; gpufrac.park(); time.sleep(2.5)")
    kernel.run("1 + 1")
    broker.let_it_plan()
    assert state(broker) == "parked"
    assert kernel.run(IDENTITY) == kernel.identity


@pytest.mark.parametrize(
    "cell",
    [
        "gpufrac.wait(gpufrac.submit(job, gpu=0.8)['id'])['state']",
        "gpufrac.park(); gpufrac.wait(gpufrac.submit(job, gpu=0.8)['id'])['state']",
        "!gpufrac run --gpu 0.8 -- true && echo \"'done'\"",
    ],
)
@pytest.mark.thorough
def test_a_kernel_that_waits_for_a_job_lends_to_it_at_once(machine, cell):
    _, kernel = start(machine, idle_after=600)
    kernel.run("import jupyter_gpufrac as gpufrac; job = ['sleep', '0']")
    assert kernel.run(cell).endswith("'done'")
    assert kernel.run(IDENTITY) == kernel.identity


@pytest.mark.any_driver
@pytest.mark.parametrize("code", ["gpu.spin(0)", "gpu.wait()", "data[0]", "Array(gpu, 9)"])
@pytest.mark.thorough
def test_an_interrupt_ends_a_wait_and_leaves_the_kernel_parked_and_whole(machine, code):
    broker = machine.broker(idle_after=600, max_wait=600)
    options = "--GPUFrac.gpu_guarantee=0", "--GPUFrac.gpu_limit=1"
    kernel = Server(machine, *options, lab=False).kernel()
    identity, owner = fill(kernel, 0.6 * machine.total), broker.claim(1).program()
    kernel.run(code)
    owner.fill(0.6 * machine.total)
    cell = kernel.begin(code)
    until(lambda: broker.claims()[0]["processes"][0]["wait"])
    interrupt(kernel)
    with pytest.raises(CellError, match="KeyboardInterrupt"):
        kernel.output(cell)
    becomes(lambda: broker.claims()[0]["processes"][0]["wait"], None)
    assert state(broker) == "parked"
    owner.kill()
    assert kernel.run(IDENTITY).endswith(identity)


@pytest.mark.thorough
def test_an_interrupt_ends_an_allocation_that_waits_for_a_slow_park(machine):
    broker, kernel = start(machine, idle_after=600)
    kernel.run("data.free()")
    job = broker.train()
    job.working()
    fault = machine.fault("in-Checkpoint", "hang")
    cell = kernel.begin("data = Array(gpu, 200 * 2**20)")
    fault.struck()
    interrupt(kernel)
    with pytest.raises(CellError, match="KeyboardInterrupt"):
        kernel.output(cell)
    fault.lift()
    kernel.run("data = Array(gpu, 200 * 2**20)")
    kernel.shut_down()
    assert job.finishes_right()


@pytest.mark.thorough
def test_a_call_that_must_not_fail_waits_in_spite_of_an_interrupt(machine):
    broker, kernel = start(machine, idle_after=600)
    kernel.run("%gpufrac park")
    fault = machine.fault("in-Restore", "hang")
    cell = kernel.begin("try: data.free()\nexcept KeyboardInterrupt: pass")
    fault.struck()
    interrupt(kernel)
    broker.let_it_plan()
    fault.lift()
    assert "interrupted" not in kernel.output(cell)
    becomes(lambda: broker.claims()[0]["used"] < 100 * MiB, True)


@pytest.mark.any_driver
def test_an_idle_process_is_not_taken_for_a_blocked_one(machine):
    """The driver's threads may get the stacks of Python threads that have ended."""
    program = machine.broker().claim(0.5).program()
    program("""
        used = [threading.Thread(target=time.sleep, args=[0.05]) for _ in range(8)]
        [thread.start() for thread in used], [thread.join() for thread in used]
    """)
    program.fill(MiB)
    program("threading.Thread(target=threading.Event().wait, daemon=True).start()")
    becomes(lambda: Stacks(program.pid).calls(), set())

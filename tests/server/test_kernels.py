"""Kernels under plain `jupyter lab`. The tests share the server, and each ends its own kernels."""

import json
import os
import signal
import sys
from pathlib import Path

import psutil
import pytest

from jupyter_gpufrac.local.jupyter_api import CellError, call
from tests.support.jupyter import IDENTITY, TOKEN, Server, fill, pid_of
from tests.support.machine import PUPPET
from tests.support.waiting import becomes, until

MiB = 2**20
SIZE = 180 * MiB
UNTIL_SEEN = "while not os.path.exists('seen'): time.sleep(0.02)"


@pytest.fixture(scope="module")
def broker(module_machine):
    return module_machine.broker(idle_after=600)


@pytest.fixture(scope="module")
def server(module_machine, broker):
    (startup := module_machine.folder / "mine.py").write_text("greeting = 'from my own file'")
    options = ("--GPUFrac.gpu_guarantee=50%", "--GPUFrac.idle_after=0.6")
    return Server(module_machine, *options, added={"PYTHONSTARTUP": str(startup)})


@pytest.fixture
def kernel(module_machine, broker, server):
    (module_machine.folder / "seen").unlink(missing_ok=True)
    yield server.kernel()
    for job in broker.claims("job"):
        broker.client.cancel(job["id"])
    for listed in call(f"{server.url}/api/kernels", TOKEN):
        call(f"{server.url}/api/kernels/{listed['id']}", TOKEN, "DELETE")
    becomes(module_machine.on_card, {})


@pytest.fixture
def state(broker):
    return lambda: broker.claims()[0]["state"]


def stays_on_the_card(broker, state):
    """Though a job wants its room, for as long as it takes another process to fall idle."""
    job, other = broker.train(), broker.claim(0.1, idle_after=1.5, key="other")
    other.program()("Gpu()")
    other.becomes("idle")
    broker.let_it_plan()
    stayed = (state(), job.state) == ("active", "queued")
    for process in other["processes"]:
        os.kill(process["pid"], signal.SIGKILL)
    broker.client.release_claim("other")
    return stayed and job


@pytest.mark.thorough
def test_with_no_demand_nothing_is_parked(module_machine, broker, kernel, state):
    fill(kernel, SIZE)
    becomes(state, "idle")
    assert broker.submit(0.5, "true").wait() == 0  # it fits beside the kernel
    assert (state(), list(module_machine.on_card())) == ("idle", [pid_of(kernel)])


@pytest.mark.thorough
def test_a_kernel_whose_thread_uses_the_gpu_is_not_parked_until_that_ends(broker, kernel, state):
    fill(kernel, SIZE)
    kernel.run("""def train():
        cuda.cuCtxSetCurrent(gpu.context)
        while not os.path.exists('seen'): gpu.spin(1e-6); time.sleep(0.05)""")
    kernel.run("threading.Thread(target=train).start()")
    assert (job := stays_on_the_card(broker, state))
    (broker.machine.folder / "seen").touch()
    job.working()


@pytest.mark.thorough
def test_a_parked_kernel_wakes_for_a_threads_call(module_machine, broker, kernel):
    identity = fill(kernel, SIZE)
    kernel.run(f"""def later():
        {UNTIL_SEEN}
        cuda.cuCtxSetCurrent(gpu.context)
        open('result', 'w').write(repr(({IDENTITY})))""")
    kernel.run("threading.Thread(target=later).start()")
    job = broker.train()
    job.working()
    (module_machine.folder / "seen").touch()
    until((result := module_machine.folder / "result").exists)
    becomes(result.read_text, identity)
    assert job.finishes_right()


@pytest.mark.thorough
def test_a_cell_without_gpu_work_evicts_no_job(module_machine, broker, kernel, state):
    fill(kernel, SIZE)
    job = broker.train()
    pid = job.working()
    assert kernel.run("1+1") == "2"
    assert "parked" in kernel.run("%gpufrac")
    broker.let_it_plan()
    assert (state(), f"Parked process {pid} " in broker.log) == ("parked", False)


def test_a_cell_resumes_its_kernel_into_free_room(broker, kernel, state):
    fill(kernel, SIZE)
    assert broker.submit(0.8, "true").wait() == 0
    assert state() == "parked"
    kernel.run("1+1")
    until(lambda: broker.claims()[0]["used"])


@pytest.mark.thorough
def test_two_kernels_share_one_limit_and_are_parked_one_by_one(broker, server, kernel):
    fill(kernel, SIZE)
    with pytest.raises(CellError, match="OUT_OF_MEMORY"):
        fill(second := server.kernel(), SIZE)
    fill(second, 16 * MiB)
    second.run("%gpufrac park")
    (claim,) = broker.claims()
    assert (claim["used"] // MiB, claim["parked"] // MiB) == (185, 21)
    assert second.run("%gpufrac resume") == "21 MiB is on the GPU."


@pytest.mark.parametrize("how", ["restart", "death"])
def test_a_kernel_is_followed_into_its_next_life(broker, kernel, state, how):
    fill(kernel, SIZE)
    old = pid_of(kernel)
    kernel.begin(UNTIL_SEEN)
    if how == "restart":
        call(f"{kernel.url}/restart", TOKEN, "POST")
    else:
        os.kill(old, signal.SIGKILL)
    becomes(lambda: (state(), broker.claims()[0]["used"]), ("idle", 0))
    kernel.connect()
    assert pid_of(kernel) != old
    becomes(state, "idle")
    kernel.begin(f"import time\n{UNTIL_SEEN}")
    becomes(state, "active")


@pytest.mark.parametrize("how", ["restart", "shutdown"])
@pytest.mark.parametrize("when", ["parked", "waiting"])
@pytest.mark.thorough
def test_a_kernel_that_is_off_the_card_can_be_restarted_or_shut_down(
    module_machine, broker, kernel, when, how
):
    fill(kernel, SIZE)
    old = pid_of(kernel)
    kernel.run("%gpufrac park")
    outsider = module_machine.program()
    outsider("Gpu(); check(cuda.cuMemAlloc(400 * MiB))")
    if when == "waiting":
        kernel.begin(IDENTITY)
        until(lambda: broker.claims()[0]["processes"][0]["wait"])
    if how == "restart":
        call(f"{kernel.url}/restart", TOKEN, "POST")
    else:
        call(kernel.url, TOKEN, "DELETE")
    becomes(lambda: (psutil.pid_exists(old), broker.claims()[0]["parked"]), (False, 0))
    outsider.kill()
    if how == "restart":
        kernel.connect()
        assert fill(kernel, SIZE).startswith(f"({pid_of(kernel)},")


def test_the_magic_shows_the_share_and_leaves_the_users_own_start_up_alone(kernel):
    fill(kernel, 16 * MiB)
    shown = [
        "GPU Simulated GPU 512 MiB",
        "guarantee 251 MiB (50%)",
        "limit 251 MiB (50%)",
        "on the GPU 21 MiB (4%)",
        "parked 0 MiB (0%)",
        "GPU time 0%",
        "state active",
    ]
    # The page of a small block that has been freed counts until NVML is next read.
    becomes(lambda: [" ".join(row.split()) for row in kernel.run("%gpufrac").splitlines()], shown)
    assert "does not know 'prak'" in kernel.run("%gpufrac prak")
    assert (
        kernel.run("greeting, [name for name in dir() if 'gpufrac' in name]")
        == "('from my own file', [])"
    )


def test_the_magic_works_in_a_kernel_that_cannot_import_the_package(module_machine, server, kernel):
    hidden = "import sys; sys.modules['jupyter_gpufrac'] = None; import runpy; runpy.run_module('ipykernel_launcher', run_name='__main__')"
    (folder := Path(module_machine.environment["JUPYTER_DATA_DIR"]) / "kernels/other").mkdir(
        parents=True
    )
    spec = {
        "argv": [sys.executable, "-c", hidden, "-f", "{connection_file}"],
        "display_name": "Other",
        "language": "python",
    }
    (folder / "kernel.json").write_text(json.dumps(spec))
    assert "251 MiB (50%)" in server.kernel("other").run("%gpufrac")


def test_the_magic_resizes_the_share_of_a_server_with_no_hub(kernel):
    try:
        assert "guarantee   100 MiB" in kernel.run("%gpufrac resize 100MiB --limit 50%")
        assert "guarantee   452 MiB" in kernel.run("%gpufrac resize --gpu 0.9")
        assert "You may have meant --gpu" in kernel.run("%gpufrac resize --gup 0.9")
    finally:
        kernel.run("%gpufrac resize 50% --no-burst")


@pytest.mark.thorough
def test_a_kernel_in_another_language_is_capped_parked_and_resumed(
    module_machine, broker, server, kernel, state
):
    folder = Path(module_machine.environment["JUPYTER_DATA_DIR"]) / "kernels/bash"
    folder.mkdir(parents=True)
    argv = [sys.executable, "-m", "bash_kernel", "-f", "{connection_file}"]
    (folder / "kernel.json").write_text(
        json.dumps({"argv": argv, "display_name": "Bash", "language": "bash"})
    )
    bash = server.kernel("bash")
    bash.run(f"coproc {sys.executable} {PUPPET}")

    def ask(source):
        return json.loads(
            bash.run(
                f"echo '{json.dumps(source)}' >&${{COPROC[1]}}; read -r line <&${{COPROC[0]}}; echo $line"
            )
        )["value"]

    checksum = ask(f"gpu = Gpu(); data = Array(gpu, {SIZE}); data.step(1); data.checksum()")
    assert ask(f"code_of(cuda.cuMemAlloc({SIZE}))") == 2
    job = broker.train()
    job.working()
    assert (state(), ask("data.checksum()")) == ("parked", checksum)
    assert broker.claims()[0]["processes"][0]["kernel"] is not None


@pytest.mark.thorough
def test_the_progress_of_a_slow_resume_is_not_taken_for_what_the_cell_printed(machine):
    """Or `gpufrac demo` would say that the kernel had changed, on any card that takes a second."""
    broker = machine.broker()
    identity = fill(kernel := Server(machine).kernel(), 2**20)
    broker.client.move("park", broker.claims()[0]["id"])
    machine.fault("in-Restore", "delay 2000")
    assert kernel.run(IDENTITY) == identity

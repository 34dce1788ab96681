"""A move is made only when it is safe."""

import asyncio
import gc
import os
import re
import signal
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from jupyter_gpufrac.errors import Unavailable
from jupyter_gpufrac.gpu.checkpoint import DriverError, Helper
from jupyter_gpufrac.gpu.host import cgroup_headroom
from tests.support.waiting import PATIENCE, becomes, until

MiB = 2**20


@pytest.mark.any_driver
def test_a_resume_waits_while_an_outsider_has_its_room(machine):
    broker = machine.broker()
    claim = broker.claim(0.5)
    program = claim.program()
    checksum = program.fill(0.35 * machine.total)
    claim.park()
    outsider = machine.program()
    outsider("gpu = Gpu(); check(cuda.cuMemAlloc(gpu.memory()[0] * 3 // 4))")
    program.begin("data.checksum()")
    broker.let_it_plan()
    assert (program.answered(), program.pid in machine.on_card()) == (False, False)
    outsider.kill()
    assert program.result() == checksum


def test_neighbours_are_held_while_a_restore_takes_the_last_of_the_room(machine):
    """Or the driver could allocate for one of them, behind its gate, in that very room."""
    broker = machine.broker(idle_after=600)
    claim, neighbour = broker.claim(0.475), broker.claim(0.475).program()
    checksum = (program := claim.program()).fill(0.45 * broker.usable)
    neighbour.fill(0.45 * broker.usable), claim.park()
    restore = machine.fault("cuCheckpointProcessRestore", "hang")
    program.begin("data.checksum()")
    restore.struck()
    neighbour.begin("gpu.wait()")
    broker.let_it_plan()
    assert not neighbour.answered()
    restore.lift()
    assert (program.result(), neighbour.result()) == (checksum, None)


@pytest.mark.thorough
def test_a_dead_kernels_memory_is_not_lent_until_its_forked_child_has_gone(machine):
    broker = machine.broker()
    program = broker.claim(0.5).program()
    program.fill(0.35 * machine.total)
    child = program("os.fork() or time.sleep(600)")
    program.kill()
    job = broker.train()
    broker.let_it_plan()
    assert job.state == "queued"
    psutil.Process(child).kill()
    assert job.finishes_right()


def test_a_process_that_is_killed_while_parked_is_forgotten(machine):
    claim = machine.broker().claim(0.5)
    program = claim.program()
    program.fill("64 * MiB")
    claim.park()
    program.kill()
    becomes(lambda: (claim["parked"], claim["processes"]), (0, []))


def test_a_helper_that_was_killed_is_replaced(machine):
    broker = machine.broker()
    claim = broker.claim(0.5)
    program = claim.program()
    checksum = program.fill("64 * MiB")
    claim.park()
    (helper,) = psutil.Process(broker.process.pid).children()
    helper.kill()
    until(lambda: not helper.is_running())
    assert program("data.checksum()") == checksum


def test_a_helper_that_dies_just_before_a_call_leaves_no_traceback(machine, caplog):
    async def call_the_dead():
        helper = Helper(machine.variables())
        os.kill(pid := await helper.start(), signal.SIGKILL)
        with suppress(ChildProcessError):  # this blocks, so that the loop cannot learn of it
            os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)  # noqa: ASYNC222
        with pytest.raises(DriverError, match="no answer"):
            await helper.call("GetState", os.getpid(), patience=PATIENCE)

    asyncio.run(call_the_dead())
    gc.collect()
    assert "BrokenPipeError" not in caplog.text


def test_the_broker_answers_while_a_checkpoint_call_hangs(machine, threads):
    broker = machine.broker()
    claim = broker.claim(0.5)
    claim.program().fill("64 * MiB")
    (helper,) = psutil.Process(broker.process.pid).children()
    helper.suspend()
    parking = threads.submit(claim.park)
    claim.becomes("parking")
    broker.let_it_plan()
    assert not parking.done()
    helper.resume()
    assert parking.result()["state"] == "parked"


@pytest.fixture
def memory_cgroup():
    """A folder for a cgroup below our own, and the name of its limit's file."""
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        limit = "memory.limit_in_bytes" if controllers else "memory.max"
        group = Path(f"/sys/fs/cgroup/{controllers}{path}/gpufrac-test-{os.getpid()}")
        if controllers in ("", "memory"):
            with suppress(OSError):
                group.mkdir()
                try:
                    if (group / limit).exists():
                        yield group, limit
                        return
                finally:
                    until(lambda group=group: not (group / "cgroup.procs").read_text())
                    group.rmdir()
    pytest.skip("needs to make a memory cgroup")


@pytest.mark.gpus("1x2GiB")
def test_a_process_whose_cgroup_is_too_small_is_not_parked(memory_cgroup, machine):
    group, limit = memory_cgroup
    claim = machine.broker().claim(0.5)
    program = claim.program()
    (group / limit).write_text(str(512 * MiB))
    (group / "cgroup.procs").write_text(str(program.pid))
    program("gpu = Gpu(); data = Array(gpu, 900 * MiB)")
    with pytest.raises(Unavailable, match="of host RAM"):
        claim.park()
    (group / limit).write_text(str(2048 * MiB))
    assert claim.park()["state"] == "parked"


def test_the_headroom_of_cgroup_v2_counts_every_limited_ancestor_and_frees_file_cache(tmp_path):
    for path, limit in {"a": "1000", "a/b": "max", "a/b/c": "700"}.items():
        (tmp_path / path).mkdir()
        (tmp_path / path / "memory.max").write_text(f"{limit}\n")
        (tmp_path / path / "memory.current").write_text("600\n")
        (tmp_path / path / "memory.stat").write_text("anon 550\ninactive_file 30\nactive_file 20\n")
    assert list(cgroup_headroom("0::/a/b/c\n", tmp_path)) == [150, 450]


@pytest.mark.skipif(not hasattr(os, "pidfd_open"), reason="this Python was built without it")
def test_a_process_is_held_by_a_pidfd_until_it_ends(machine):
    broker = machine.broker()
    program = broker.claim(0.5).program()
    program.fill("MiB")

    def pidfds():
        held = ""
        for info in Path(f"/proc/{broker.process.pid}/fdinfo").iterdir():
            with suppress(OSError):
                held += info.read_text()
        return re.findall(r"^Pid:\s+(\S+)", held, re.M)

    assert str(program.pid) in pidfds()
    program.kill()
    until(lambda: not {str(program.pid), "-1"} & set(pidfds()))

"""Jobs' limits on the host, in real cgroups below the test's own, where it may make some."""

import os
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from jupyter_gpufrac.broker.config import Broker
from jupyter_gpufrac.broker.jobs.cgroups import JobGroups
from tests.support.careless import HOLD, owner_of
from tests.support.machine import GPUFRAC
from tests.support.waiting import becomes, until

MiB = 2**20


def remove(group):
    for folder in sorted(group.glob("**/"), reverse=True):
        until(lambda folder=folder: not (folder / "cgroup.procs").read_text())
        folder.rmdir()


@pytest.fixture
def delegated():
    """Ask for it before `machine`, so that its processes have gone when it is removed."""
    rows = (line.split(":") for line in Path("/proc/self/cgroup").read_text().splitlines())
    own = {name: path for _, names, path in rows for name in names.split(",")}
    with ExitStack() as exits:
        groups = {}
        for name in ("memory", "cpu"):
            try:
                groups[name] = Path(f"/sys/fs/cgroup/{name}{own[name]}/gpufrac-test-{os.getpid()}")
                groups[name].mkdir()
            except (KeyError, OSError):
                pytest.skip("needs root, and cgroup v1")
            exits.callback(remove, groups[name])
        yield groups


def limited(machine, delegated, **more):
    folders = [str(group) for group in delegated.values()]
    return machine.broker(job_cgroups=folders, job_mem_limit="200M", job_cpu_limit=0.9, **more)


def test_a_job_that_takes_too_much_ram_is_killed_alone_and_told_why(delegated, machine):
    broker = limited(machine, delegated)
    neighbour = broker.train(0.2)
    pid = neighbour.working()
    group = delegated["cpu"] / f"job-{neighbour.id}"
    assert (group / "cgroup.procs").read_text().split() == [str(pid)]
    assert (group / "cpu.cfs_quota_us").read_text() == "90000\n"
    greedy = broker.submit(0.1, "python", "-c", "b'x' * 2**29")
    assert (greedy.wait(), greedy.output) == (
        137,
        "gpufrac: the job ran out of host RAM. A job may use 200 MiB of it\n",
    )
    assert neighbour.finishes_right()
    assert not [job for group in delegated.values() for job in group.glob("job-*")]


def test_a_job_can_be_parked_though_that_takes_more_than_its_limit(delegated, machine):
    broker = limited(machine, delegated, idle_after=600)
    holds = "from tour_gpu import *; import time; g = Gpu(); a = Array(g, 400 * 2**20); print('up', flush=True); time.sleep(600)"
    job = broker.submit(0.9, "python", "-c", holds)
    until(lambda: job.output)
    limit = delegated["memory"] / f"job-{job.id}/memory.limit_in_bytes"
    (owner := broker.claim(0.5).program()).fill("200 * MiB")
    assert (job.state, int(limit.read_text()) > 600 * MiB) == ("paused", True)
    owner.kill()
    becomes(lambda: int(limit.read_text()), 200 * MiB)


def inside(group, limit, *command):
    (group / "memory.limit_in_bytes").write_text(str(limit))
    return ("sh", "-c", f'echo $$ >{group}/cgroup.procs; exec "$@"', "sh", *command)


@pytest.mark.gpus("1x2GiB")
def test_a_job_whose_cgroup_is_too_small_to_park_it_gets_no_loan(delegated, machine):
    broker = machine.broker()
    broker.claim(0.5)
    run = (GPUFRAC, "run", "--gpu", "0.8", sys.executable, "-c", HOLD)
    machine.start(*inside(delegated["memory"], 600 * MiB, *run))
    (job,) = until(lambda: broker.client.status()["jobs"])
    until(lambda: "memory limit" in broker.client.job(job["id"])["reason"])
    broker.restart()
    until(lambda: "memory limit" in (broker.client.job(job["id"])["reason"] or ""))


@pytest.mark.gpus("2x2GiB")
@pytest.mark.parametrize("share", [0.8, 2])
def test_a_job_that_enters_a_small_cgroup_is_refused_what_could_not_be_parked(
    delegated, machine, share
):
    job = machine.broker().submit(
        share, *inside(delegated["memory"], 600 * MiB, "python", "-c", HOLD)
    )
    assert (job.wait(), "so it must be possible to pause it" in job.output) == (1, True)


@pytest.mark.gpus("1x2GiB")
def test_a_restartable_job_is_stopped_if_ram_has_run_short_since_its_loan(delegated, machine):
    broker, group = machine.broker(max_wait=3), delegated["memory"]
    command = inside(group, 4096 * MiB, "python", "-c", f"{HOLD}ready(); time.sleep(600)")
    job = broker.submit(0.8, *command, options=["--restartable"])
    job.working()
    (group / "memory.limit_in_bytes").write_text(str(600 * MiB))
    owner_of(broker)
    becomes(lambda: broker.client.job(job.id)["restarts"], 1)


def test_limits_with_no_cgroup_to_keep_them_are_refused(machine):
    for setting, says in (
        ("job_mem_limit=1G", "gpufrac-jobs.service"),
        ("job_cgroups=/proc", "/proc"),
    ):
        ran = machine.gpufrac("broker", "--Broker.state_dir=state", f"--Broker.{setting}")
        assert (ran.returncode, says in ran.stderr) == (2, True)


def test_the_files_of_cgroup_v2_are_written_as_the_kernel_documents_them(tmp_path):
    files = {"cgroup.procs": "41\n", "cgroup.type": "domain", "cgroup.controllers": "cpu io memory"}
    files |= {"job-7/memory.max": "max", "job-7/cpu.max": "max 100000", "job-7/memory.stat": ""}
    files |= {"job-7/memory.current": "0", "job-7/memory.events": "oom 1\noom_kill 1\n"}
    (tmp_path / "job-7").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    settings = [f"job_cgroups={tmp_path}", "job_mem_limit=1G", "job_cpu_limit=2.5"]
    groups = JobGroups(Broker().read([f"--Broker.{setting}" for setting in settings]))
    groups.create("7")
    names = [
        "shepherds/cgroup.procs",
        "cgroup.subtree_control",
        "job-7/memory.max",
        "job-7/cpu.max",
    ]
    assert [(tmp_path / n).read_text() for n in names] == [
        "41",
        "+cpu +memory",
        str(2**30),
        "250000 100000",
    ]
    assert groups.remove("7")

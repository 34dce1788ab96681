"""The broker's units, under real systemd."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.broker import JOB
from tests.support.docs import REPOSITORY, example
from tests.support.waiting import becomes, until

# Says that it began, and leaves in good order if it is told to.
WAITS = "trap 'exit 0' TERM; echo began; until [ -e go ]; do sleep 0.1; done"
# systemd signals a unit's processes one at a time. On a busy machine, it may reach the first job
# so long before that job's runner that both have ended by then.
SIGNALS_THE_JOB_FIRST = (
    "ExecStop=-/bin/sh -c 'kill $$(cat /sys/fs/cgroup/system.slice/%n/job-1/cgroup.procs); "
    "while pgrep -f jobs/1[.]exit; do sleep 0.1; done'"
)


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
def test_systemd_finds_no_fault_in_the_units(machine):
    machine.gpufrac("init", "--users", "4")
    units = [*machine.folder.glob("gpufrac-setup/*.service"), *REPOSITORY.glob("deploy/*.service")]
    ran = subprocess.run(["systemd-analyze", "verify", *units], capture_output=True, text=True)
    blamed = [unit.name for unit in units if unit.name in ran.stderr]
    assert (len(units), ran.returncode, blamed) == (5, 0, [])


def submit(box, size, *command, options=()):
    return box.run("gpufrac", "submit", "--gpu", str(size), *options, "--", *command)


def jobs(box):
    return [(job["state"], job["interrupted"]) for job in box.status()["jobs"]]


@pytest.mark.thorough
@pytest.mark.parametrize("delegated", [True, False])
def test_a_restart_kills_no_job_and_no_helper_in_the_middle_of_a_move(machine, box, delegated):
    if not delegated:
        box.drop_in("gpufrac-jobs.service", "ExecCondition=/bin/false")
    box.start_broker()
    job = submit(box, 0.8, "python", "-c", JOB)
    pid = until(lambda: box.run("gpufrac", "logs", job)).split()[2]
    cgroup = "gpufrac-jobs.service/job-1" if delegated else "gpufrac.service"
    assert box.run("cat", f"/proc/{pid}/cgroup").endswith(f"/system.slice/{cgroup}")
    box.run("systemctl", "restart", "gpufrac")

    owner = box.program("gpufrac", "run", "--gpu", "0.5", "--guaranteed", "--")
    owner.fill("200 * MiB")
    assert jobs(box)[0] == ("paused", False)
    restore = machine.fault("cuCheckpointProcessRestore", "hang")
    owner.process.stdin.close()
    restore.struck()
    helper = Path(
        machine.environment["GPUFRAC_SIM"], "faults/cuCheckpointProcessRestore.hit"
    ).read_text()
    box.run("systemctl", "kill", "--kill-whom=main", "--signal=KILL", "gpufrac")
    box.run("systemctl", "restart", "gpufrac")
    box.run("test", "-e", f"/proc/{helper.strip()}/maps")
    restore.lift()
    (machine.folder / "finish").touch()
    box.run("gpufrac", "wait", job)
    assert box.run("gpufrac", "logs", job).endswith("\nright")
    assert box.status()["gpus"][0]["problem"] is None


@pytest.mark.thorough
@pytest.mark.parametrize("how", ["shut_down", "cut_power"])
def test_after_a_reboot_the_queue_is_kept_and_what_ran_is_interrupted_or_runs_again(
    machine, box, how
):
    box.drop_in("gpufrac-jobs.service", SIGNALS_THE_JOB_FIRST)
    box.start_broker()
    plain = submit(box, 0.4, "sh", "-c", WAITS)
    again = submit(box, 0.4, "sh", "-c", WAITS, options=["--restartable"])
    queued = submit(box, 0.9, "echo", "at last")
    until(lambda: all(box.run("gpufrac", "logs", job) for job in (plain, again)))
    getattr(box, how)()
    box.boot()
    becomes(lambda: box.run("systemctl", "is-active", "gpufrac", check=False), "active")
    until(lambda: jobs(box)[0] == ("failed", True))
    assert "interrupted" in box.run("gpufrac", "jobs")
    assert "interrupted by a shutdown" in box.run("sh", "-c", f"! gpufrac wait {plain} 2>&1")
    (machine.folder / "go").touch()
    for job in (again, queued):
        box.run("gpufrac", "wait", job)
    began = [box.run("gpufrac", "logs", job).count("began") for job in (plain, again)]
    assert (began, box.run("gpufrac", "logs", queued), box.status()["claims"]) == (
        [1, 2],
        "at last",
        [],
    )


@pytest.mark.thorough
def test_an_ordinary_account_can_observe_everyones_use(box):
    for account in ("watcher", "researcher"):
        box.run("useradd", "--create-home", account)
    become = ("setpriv", "--init-groups", "--reuid={0}", "--regid={0}", "env", "HOME=/home/{0}")
    box.program(*(word.format("researcher") for word in become)).fill("100 * MiB")
    observer = ("gpufrac", "broker", "--Broker.mode=observe", "--Broker.idle_after=0")
    box.start(*(word.format("watcher") for word in become), *observer)
    ask = ("gpufrac", "usage", "--json")
    rows = until(lambda: json.loads(box.run(*ask, user="watcher", check=False) or "[]"))
    assert [(row["user"], row["idle"] > 0) for row in rows] == [("researcher", True)]


def test_the_manuals_steps_for_a_slurm_node_install_the_hook_and_the_agent(box):
    box.run("mkdir", "-p", "/etc/slurm")
    steps = example("slurm.md", "cp deploy/slurm-hook", {" --now": ""})  # there is no Slurm here
    box.run("bash", "-ec", f"cd {REPOSITORY}\n{steps}\n/etc/slurm/gpufrac-hook")
    assert box.run("systemctl", "is-enabled", "gpufrac-slurm") == "enabled"

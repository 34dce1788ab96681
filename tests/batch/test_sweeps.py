"""Arrays, dependencies and reruns, through the command line."""

import json
import os
import pty
import sqlite3
import subprocess
from contextlib import closing

import pytest

from jupyter_gpufrac.common.arrays import parse_array
from jupyter_gpufrac.errors import BadInput
from tests.support.machine import GPUFRAC
from tests.support.waiting import becomes, until

# It runs until a file with its index or its id appears, and then exits with what that file says.
GATED = "f=go-${GPUFRAC_ARRAY_INDEX-$GPUFRAC_JOB_ID}; until [ -s $f ]; do sleep .05; done; exit $(cat $f)"
SETTING = {"cwd": "/", "environment": {"PATH": os.defpath}, "umask": 0o22}


@pytest.fixture(scope="module")
def broker(module_machine):
    return module_machine.broker()


@pytest.fixture
def gpufrac(module_machine, broker, tmp_path):
    yield lambda *words, **options: module_machine.gpufrac(*words, cwd=tmp_path, **options)
    broker.client.batch("cancel", all=True)
    becomes(lambda: broker.claims("job"), [])


def submit(gpufrac, options, script=GATED, **more):
    ran = gpufrac("submit", "--gpu", "0.1", *options.split(), "--", "sh", "-c", script, **more)
    assert ran.returncode == 0, ran.stderr
    return ran.stdout.strip()


def states(broker, *words):
    return [job["state"] for job in broker.client.batch("find", jobs=words)]


@pytest.mark.parametrize(
    ("typed", "indices", "at_once"),
    [
        ("0-3%2", [0, 1, 2, 3], 2),
        ("1, 5,9-10", [1, 5, 9, 10], 0),
        ("[0-20:10]", [0, 10, 20], 0),
        ("3,3", [3], 0),
    ],
)
def test_indices_as_people_write_them(typed, indices, at_once):
    assert parse_array(typed) == (indices, at_once)


@pytest.mark.parametrize("typed", ["", "5-1", "0-9%0", "0-9%", "a-b", "0-9:0", "0-999999999", "-1"])
def test_indices_that_mean_nothing_are_refused(typed):
    with pytest.raises(BadInput):
        parse_array(typed)


@pytest.mark.thorough
def test_an_array_runs_a_few_at_a_time_through_a_restart(broker, gpufrac, tmp_path):
    array = submit(gpufrac, "--array 0-4%2 --name grid")
    becomes(lambda: states(broker, array), ["running"] * 2 + ["queued"] * 3)
    (row,) = gpufrac("jobs", "--name", "gr*").stdout.splitlines()[1:]
    assert "2 running, 3 queued" in row
    assert "at most 2 at a time" in row
    broker.kill()
    (tmp_path / "go-1").write_text("0")
    broker.start()
    becomes(lambda: states(broker, array), ["running", "done", "running", "queued", "queued"])
    broker.let_it_plan()
    assert states(broker, f"{array}_3") == ["queued"]
    assert gpufrac("wait", "grid", "--timeout", "0.1s").returncode == 124
    assert f"as in {array}_0" in gpufrac("logs", array).stderr
    assert gpufrac("cancel", "grid").stdout == "Of 4 jobs: 4 cancelled.\n"


def test_a_rerun_repeats_the_failures_as_they_were_submitted(broker, gpufrac, tmp_path):
    script = "echo $RATE $MY_TOKEN $PWD; [ -e mended ] || exit $((GPUFRAC_ARRAY_INDEX % 2 * 7))"
    added = {"RATE": "0.5", "MY_TOKEN": "first-secret"}
    array = submit(gpufrac, "--array 0-3 --name odd", script, added=added)
    waited = gpufrac("wait", array)
    assert (waited.returncode, "2 done, 2 failed" in waited.stderr) == (7, True)
    failed = json.loads(gpufrac("jobs", "--json", "--state=failed", "--name=odd").stdout)
    assert [job["index"] for job in failed] == [1, 3]
    with closing(sqlite3.connect(broker.state_dir / "ledger.sqlite")) as ledger:
        until(lambda: "first-secret" not in "".join(ledger.iterdump()))
    (tmp_path / "mended").touch()
    again = broker.machine.gpufrac("rerun", "odd", "--gpu=0.2", added={"MY_TOKEN": "second"})
    assert gpufrac("wait", "odd").returncode == 0
    repeats = broker.client.batch("find", jobs=[again.stdout.strip()])
    assert [(job["index"], job["share"]) for job in repeats] == [(1, "0.2"), (3, "0.2")]
    assert broker.client.logs(repeats[0]["id"]).decode() == f"0.5 second {tmp_path}\n"
    assert "have been rerun already" in gpufrac("rerun", array).stderr


def test_a_job_holds_nothing_until_those_before_it_have_succeeded(broker, gpufrac, tmp_path):
    array, single = submit(gpufrac, "--array 0-1"), submit(gpufrac, "")
    last = submit(gpufrac, f"--after {array},{single}", "true")
    for name in ("0", single):
        (tmp_path / f"go-{name}").write_text("0")
    becomes(lambda: states(broker, array, single), ["done", "running", "done"])
    assert broker.client.job(last)["reason"] == f"It starts when array {array} has succeeded."
    assert len(broker.claims("job")) == 1
    (tmp_path / "go-1").write_text("0")
    assert gpufrac("wait", "--all").returncode == 0
    assert states(broker, last) == ["done"]


def test_a_failure_ends_all_that_comes_after_it(broker, gpufrac, tmp_path):
    first = submit(gpufrac, "--name prepare", f"[ -e mended ] || {{ {GATED}; }}")
    second = submit(gpufrac, "--after prepare --array 0-1", "true")
    third = submit(gpufrac, f"--after {second}", "true")
    until(lambda: broker.claims("job"))
    broker.kill()
    (tmp_path / f"go-{first}").write_text("3")
    broker.start()
    waited = gpufrac("wait", third)
    assert waited.returncode == 1
    assert f"never started, because job {second}_0 failed" in waited.stderr
    assert "could never start" in gpufrac("submit", "--gpu=0.1", "--after", first, "true").stderr
    (tmp_path / "mended").touch()
    repeats = gpufrac("rerun", third, second, first).stdout.split()
    assert broker.client.job(repeats[2])["after"] == [repeats[1]]
    assert gpufrac("wait", *repeats).returncode == 0


def test_a_queued_job_is_resized_and_given_another_priority(broker, gpufrac):
    blocker = broker.submit(0.7, "sleep", "600")
    earlier, later = (broker.submit(0.6, "sleep", "600") for _ in range(2))
    assert "more than the largest GPU" in gpufrac("resize", later.id, "--gpu", "9GiB").stderr
    assert "has been changed" in gpufrac("resize", later.id, "--priority", "5").stdout
    broker.client.cancel(blocker.id)
    later.becomes("running")
    assert earlier.state == "queued"
    gpufrac("resize", earlier.id, "--gpu", "0.3")
    earlier.becomes("running")


def test_wait_draws_a_bar_on_a_terminal(module_machine, gpufrac, tmp_path):
    array = submit(gpufrac, "--array 0-1")
    ours, theirs = pty.openpty()
    waiter, _ = module_machine.start(GPUFRAC, "wait", array, stderr=theirs)
    (tmp_path / "go-0").write_text("0")
    drawn = b""
    while b"[##########----------] 1/2 ended" not in drawn:
        drawn += os.read(ours, 1000)
    (tmp_path / "go-1").write_text("0")
    assert waiter.wait() == 0
    os.close(ours), os.close(theirs)


def test_wait_counts_a_paused_job_as_paused(machine):
    broker = machine.broker()
    owner = broker.claim(0.5)
    job = broker.train()
    becomes(lambda: job.state, "running")
    ours, theirs = pty.openpty()
    machine.start(GPUFRAC, "wait", job.id, stderr=theirs)
    until(lambda: broker.claims("job")[0]["used"] > broker.usable * 0.55)
    owner.program().fill(broker.usable * 2 // 5)
    until(lambda: b"1 paused" in os.read(ours, 1000))
    os.close(ours), os.close(theirs)


@pytest.mark.parametrize(
    ("words", "says"),
    [
        ("submit --gpus 0.5 true", "no option --gpus. You may have meant --gpu"),
        ("submit --gpu 0.5 --arary 0-3 true", "You may have meant --array"),
        ("submit true --epochs 5", "--gpu --mig is required"),
        ("logs --folow", "You may have meant --follow"),
        ("jobs --state slow", "cancelled, ended or unfinished"),
        ("wait", "Say which jobs you mean"),
    ],
)
def test_a_mistake_is_named(gpufrac, words, says):
    ran = gpufrac(*words.split())
    assert (ran.returncode, says in ran.stderr) == (2, True), ran.stderr


@pytest.mark.thorough
@pytest.mark.parametrize("language", ["Python", "C"])
def test_output_arrives_as_it_is_printed(broker, gpufrac, tmp_path, language):
    command = ["python", "-c", "import time; print('epoch 1'); time.sleep(300)"]
    if language == "C":
        source = (
            '#include <stdio.h>\n#include <unistd.h>\nint main() { puts("epoch 1"); sleep(300); }'
        )
        command = [str(tmp_path / "train")]
        subprocess.run(["cc", "-xc", "-o", *command, "-"], input=source, text=True, check=True)
    job = broker.submit(0.1, *command)
    becomes(lambda: job.output, "epoch 1\n")


@pytest.mark.thorough
def test_thousands_of_cancelled_jobs_erase_no_result(machine):
    broker = machine.broker()
    result = broker.submit(0.1, "echo", "mine")
    colleague = broker.claim(0.1, user="colleague", key="server").environment
    theirs = machine.gpufrac(
        "submit", "--gpu=0.1", "echo", "theirs", added=colleague
    ).stdout.strip()
    assert machine.gpufrac("wait", result.id, theirs).returncode == 0
    broker.client.drain("0")
    for _ in range(2):
        machine.gpufrac("submit", "--gpu=0.1", "--array=1-1000", "true")
        assert machine.gpufrac("cancel", "--all").stdout == "Of 1000 jobs: 1000 cancelled.\n"
    broker.restart()
    assert (result.output, broker.client.logs(theirs)) == ("mine\n", b"theirs\n")
    assert len(broker.client.own_jobs()) == 1001


@pytest.mark.thorough
def test_a_long_job_stays_in_view_when_it_ends(broker, gpufrac):
    long = broker.submit(0.1, "sleep", "600")
    short = [
        broker.client.submit(size="0.05", command=["true"], setting=SETTING) for _ in range(11)
    ]
    assert gpufrac("wait", *(job["id"] for job in short)).returncode == 0
    gpufrac("cancel", long.id)
    assert long.id in [job["id"] for job in broker.client.watch()["jobs"]]
    assert "sleep 600" in gpufrac("status").stdout

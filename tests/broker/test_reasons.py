"""What people are told about slow notebooks, waits, moves, strays and drained GPUs."""

import json
import os
import pwd
import re
import sys

import pytest

from jupyter_gpufrac.clients.http import Client
from jupyter_gpufrac.errors import Forbidden
from tests.support.waiting import until

from .test_users import FIRST, as_user

ME = pwd.getpwuid(os.geteuid()).pw_name
KEEP_BUSY = """
stop = threading.Event()
def work():
    check(cuda.cuCtxSetCurrent(context))
    while not stop.is_set():
        gpu.spin(0.05)
        gpu.wait()
context = cuda.cuCtxGetCurrent()[1]
threading.Thread(target=work, daemon=True).start()
"""


def busy_in(claim, size=2**20):
    program = claim.program()
    program.fill(size)
    program(KEEP_BUSY)
    return program


def reason_of(broker, job):
    return broker.client.job(job.id)["reason"] or ""


@pytest.mark.thorough
def test_two_who_halve_each_others_speed_can_see_it_everywhere(machine):
    broker = machine.broker()
    first, second, idle = (broker.claim(0.3, user=name) for name in ("first", "second", "third"))
    idle.program().fill(2**20)
    busy_in(first)
    rival = busy_in(second)
    until(lambda: first["busy"] >= 0.3 and second["busy"] >= 0.3)
    assert first["busy"] + second["busy"] <= 1.1
    assert (first["sharing_with"], first["idle_since"]) == (1, None)
    assert (idle["busy"], idle["sharing_with"], idle["state"]) == (0, 2, "idle")
    status = machine.gpufrac("status").stdout
    assert re.search(r"\d+%, shared by 2", status)
    assert re.search(r"first .* active +\d+%, sharing with 1 busy other", status)
    assert re.search(r"third .* idle since [\d: -]+ +0%", status)
    assert re.search(r"busy \d+%, shared by 2", machine.gpufrac("top").stdout)
    metrics = broker.client.send("GET", "/metrics").decode()
    assert 'gpufrac_gpu_busy_claims{gpu="0"} 2.0' in metrics
    assert re.search(r'gpufrac_user_busy_ratio{[^}]*user="first"} 0\.[2-7]', metrics)
    assert re.search(r'gpufrac_user_idle_seconds{[^}]*user="third"} [1-9]', metrics)
    story = machine.gpufrac("why", "first").stdout
    assert re.search(r"shared GPU 0 with 1 busy other.*\n.*now gets \d+% of the GPU's time", story)
    assert "second" not in story
    rival.kill()
    until(lambda: not first["sharing_with"])
    until(lambda: "shared" in [e["kind"] for e in broker.client.events(user="first", every=1)])


@pytest.mark.thorough
def test_a_job_is_told_each_cause_in_turn_and_its_story_outlasts_a_restart(machine):
    broker = machine.broker()
    own = broker.claim(0.7, user=ME)
    program = busy_in(own, 0.6 * broker.usable)
    job = broker.train(0.6)
    until(lambda: "Your own notebook has" in reason_of(broker, job))
    broker.client.keep(3600, own.id)
    program("stop.set()")
    until(lambda: "Run `gpufrac keep off`" in reason_of(broker, job))
    until(lambda: re.search(r"waiting for ([2-9]|\d\d+) s.*keep off", broker.client.why(job.id)[1]))
    broker.client.drain("0")
    broker.client.keep(0, own.id)
    until(lambda: "GPU 0, which is drained" in reason_of(broker, job))
    broker.client.drain("0", False)
    job.working()
    until(lambda: own["lent"])
    assert job.finishes_right()
    broker.restart()
    story = machine.gpufrac("why").stdout
    assert f"It was parked once. It was idle, and the same user's job {job.id} needed" in story
    assert re.search(r"Earlier it waited for \d+ s.* Run `gpufrac keep off`", story)
    assert own["lent"] == 0
    listed = machine.gpufrac("events").stdout
    assert re.search(rf"server +parked .* {ME} +It was idle", listed)
    assert re.search(rf"job {job.id} +done .*exited with code 0", listed)


def test_the_size_that_a_reason_suggests_does_start(machine):
    broker = machine.broker()
    busy_in(broker.claim(0.6, user="other"), 0.5 * broker.usable)
    job = broker.submit(0.8, "true")
    advice = until(lambda: re.search(r"`gpufrac (resize .*)`", reason_of(broker, job)))
    assert "The rest is used by one server or job" in advice.string
    assert machine.gpufrac(*advice[1].split()).returncode == 0
    assert job.wait() == 0


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_a_user_learns_why_but_not_for_whom(machine):
    broker = machine.broker()
    claim = broker.claim(0.7, user="nobody")
    claim.program().fill(0.6 * broker.usable)
    assert broker.submit(0.8, "true").wait() == 0
    client = Client(machine.socket, secret="")
    (parked,) = as_user(FIRST, client.events)
    assert parked["why"] == "It was idle, and another user's job needed the memory."
    assert parked["for_user"] is None
    assert broker.client.events(user="nobody")[0]["for_user"] == ME
    with pytest.raises(Forbidden, match="only administrators can ask about other users"):
        as_user(FIRST, lambda: client.why(ME))


@pytest.mark.thorough
def test_drain_tells_and_lists_those_who_are_left_and_waits_for_them(machine):
    broker = machine.broker()
    claim = broker.claim(
        0.3, user="worker", start_timeout=600
    )  # so that the stray is not its child
    program, stray = busy_in(claim), machine.program()
    stray.fill(2**20)
    until(lambda: [each for each in broker.client.status()["strays"] if each["user"]])
    about = rf"Process {stray.pid} of {ME} has .* Its command is: .*python"
    assert re.search(about, machine.gpufrac("status").stdout)
    late = machine.gpufrac("drain", "0", "--timeout", "0.1s")
    assert (late.returncode, "2 still using it" in late.stderr) == (124, True)
    assert re.search(rf"worker +server {claim.id} .*\n{ME} +process {stray.pid}", late.stdout)
    assert "taking GPU 0 out of use" in claim["notice"]
    until(lambda: "taking GPU 0 out of use" in program.stderr)
    waiter, log = machine.start(sys.executable, "-m", "jupyter_gpufrac", "drain", "0", "--wait")
    until(lambda: "Waiting until it is empty" in log.read_text())
    assert program.stderr.count("out of use") == 1
    program.kill()
    stray.kill()
    assert waiter.wait() == 0
    until(lambda: "exited" in machine.gpufrac("events").stdout)
    kinds = [event["kind"] for event in json.loads(machine.gpufrac("events", "--json").stdout)]
    assert (kinds[0], broker.client.events()) == ("attached", [])


def test_the_users_of_a_gpu_that_has_failed_are_told(machine):
    broker = machine.broker()
    claim = broker.claim(0.3)
    assert claim["notice"] is None
    machine.fault("gpu0", "")
    until(lambda: "GPU 0 has failed" in (claim["notice"] or ""))


def test_why_says_so_when_there_is_nothing_to_tell(machine):
    broker = machine.broker()
    assert broker.client.why("new") == [
        "new has had no GPU share and no job here in the last hour."
    ]
    job = broker.submit(0.1, "false", options=["--name", "trial"])
    job.wait()
    assert broker.client.why("trial")[-1] == "  Its command exited with code 1."

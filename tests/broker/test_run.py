"""`gpufrac run` ends as a submitted job does."""

import signal
import subprocess
import sys

import pytest

from tests.support.careless import is_gone
from tests.support.machine import GPUFRAC

# Three generations, one of them in a session of its own. All print their pids.
TREE = """
import os, signal, sys, time
signal.signal(signal.SIGTERM, getattr(signal, sys.argv[1]))
if not os.fork() and not os.fork():
    os.setsid()
os.write(1, b"%d\\n" % os.getpid())
time.sleep(600)
"""


def run_tree(machine, handler, *options):
    command = (GPUFRAC, "run", "--gpu", "0.5", *options, sys.executable, "-c", TREE, handler)
    run, _ = machine.start(*command, stdout=subprocess.PIPE)
    return run, [int(run.stdout.readline()) for _ in range(3)]


@pytest.mark.parametrize("how", ["cancel", "cancel after Ctrl-Z", "time limit"])
@pytest.mark.parametrize(
    ("handler", "code"),
    [("SIG_DFL", 143), pytest.param("SIG_IGN", 137, marks=pytest.mark.thorough)],
)
def test_its_whole_tree_is_ended(machine, how, handler, code):
    broker = machine.broker()
    run, pids = run_tree(machine, handler, *["--time", "3s"] * (how == "time limit"))
    if "Ctrl-Z" in how:
        run.send_signal(signal.SIGSTOP)
    if "cancel" in how:
        broker.client.cancel("1")
    assert (run.wait(60), all(map(is_gone, pids))) == (code, True)
    assert broker.client.job("1")["state"] == ("cancelled" if "cancel" in how else "failed")


def test_what_its_command_leaves_behind_is_ended(machine):
    machine.broker()
    ran = machine.gpufrac("run", "--gpu", "0.5", "--", "sh", "-c", "sleep 600 & echo $!")
    assert (ran.returncode, is_gone(int(ran.stdout))) == (0, True)


def test_a_sigterm_from_anyone_else_is_only_passed_on(machine):
    machine.broker()
    source = "trap 'echo passed on' TERM; sleep 600 & echo $!; wait; wait"
    run, _ = machine.start(
        GPUFRAC, "run", "--gpu", "0.5", "--", "sh", "-c", source, stdout=subprocess.PIPE
    )
    sleeper = int(run.stdout.readline())
    run.terminate()
    assert (run.stdout.readline(), is_gone(sleeper)) == ("passed on\n", False)

"""Each mistake gets one line with the cause and the remedy, and changes nothing."""

import shlex
import socket

import pytest


@pytest.fixture(scope="module")
def broker(module_machine):
    return module_machine.broker()


def refused(ran, exit_code, *says):
    assert (ran.returncode, ran.stdout, ran.stderr.count("\n")) == (exit_code, "", 1), ran.stderr
    assert ran.stderr.startswith("gpufrac: ")
    assert all(text in ran.stderr for text in says), ran.stderr


@pytest.mark.parametrize(
    ("line", "exit_code", "cause", "remedy"),
    [
        ("submit --gpu 0.5 --limit 0.25 -- true", 2, "above its limit", "Raise the limit"),
        ("run --gpu 300MiB --limit 0.25 -- true", 2, "above its limit", "Raise the limit"),
        ("submit --gpu 80GiB -- true", 2, "more than the largest GPU", "Ask for less"),
        ("submit --gpu 0.001 -- true", 2, "CUDA context", "Ask for at least"),
        ("submit --gpu 25 -- true", 2, "25 whole GPUs", "25%"),
        (
            "submit --gpu 0.5 --compute 0.5 --compute-limit 30% -- true",
            2,
            "limit of 0.3 is below the compute guarantee of 0.5",
            "Raise the limit",
        ),
        ("submit --gpu 0.5 --compute 50 -- true", 2, "not a part of a GPU's time", "25%"),
        ("run --gpu 0.5 --compute-limit 0 -- true", 2, "not a part of a GPU's time", "0.001 to 1"),
        ("run --gpu 0.5 --priority high -- true", 2, "not a priority", "whole number"),
        ("keep 30", 2, "not a length of time", "30m"),
        ("drain 7", 1, "no GPU '7'", "Choose from 0"),
        ("usage --since 01/02/2027", 2, "not a time", "year first"),
        ("usage --since 2027-02-30", 2, "not a time", "year first"),
        ("usage --since 2027-02 --until 2027-01", 2, "not before", "Swap"),
        ("submit --gpu 0.5 missing.ipynb", 2, "Cannot read 'missing.ipynb'", "Check its name"),
        ("resize --gpu 0.5", 1, "no notebook server", "Start one"),
        ("submit --gpu 0.5", 2, "command to run is missing", "-- COMMAND"),
        ("submit --gpu 0.5 -- no-such-program", 2, "no command 'no-such-program'", "PATH"),
        ("submit --gpu 0.5 -- train.py", 2, "no command 'train.py'", "python train.py"),
        ("submit -- true", 2, "--gpu", "--help"),
        ("sim --gpus 2x4 -- true", 2, "not a GPU that can be simulated", "2x4GiB"),
        ("sim -- no-such-program", 2, "Cannot run", "Check the command"),
        ("up --port 99999", 2, "not a port", "Choose one"),
        ("stauts", 2, "invalid choice", "--help"),
        ("wait 99", 1, "no job '99'", "gpufrac jobs"),
        ("logs ../ledger.sqlite", 1, "no job", "gpufrac jobs"),
        ("park", 1, "no notebook server", "Start one"),
        ("resume nb-0", 1, "no share with the id 'nb-0'", "gpufrac status"),
        ("up", 1, "already running", "stop it"),
        ("broker --Broker.idle_afer=1", 2, "not a setting", "Did you mean Broker.idle_after"),
        ("broker --Broker.idle_after=-1", 2, "idle_after is -1", "0 or more"),
        ("broker --Broker.max_wait=soon", 2, "soon", "Bad broker setting"),
        ("broker --config nowhere.py", 2, "no config file", "Check the path"),
    ],
    ids=lambda value: value if isinstance(value, str) and value.islower() and "-" in value else "",
)
def test_wrong_usage(module_machine, broker, line, exit_code, cause, remedy):
    refused(module_machine.gpufrac(*shlex.split(line)), exit_code, cause, remedy)
    status = broker.client.status()
    assert (status["claims"], status["jobs"]) == ([], [])


@pytest.mark.parametrize(
    "line", ["status", "jobs", "submit --gpu 0.5 true", "run --gpu 0.5 true", "wait 1", "park"]
)
def test_a_missing_broker(machine, line):
    refused(
        machine.gpufrac(*line.split()), 1, f"No broker answers at {machine.socket}", "gpufrac up"
    )


def test_a_port_that_is_taken(machine):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        ran = machine.gpufrac("up", "--port", str(taken.getsockname()[1]))
    refused(ran, 1, "Cannot use port", "another --port")


def test_the_broker_never_falls_back_to_simulated_gpus(machine):
    ran = machine.gpufrac("broker", "--Broker.state_dir=state", added={"GPUFRAC_SIM": None})
    refused(ran, 1, "driver is not usable", "gpufrac sim")


def test_a_gpu_that_is_not_there(machine):
    refused(
        machine.gpufrac("broker", "--Broker.state_dir=state", "--Broker.gpus=3"),
        2,
        "names '3'",
        "Choose from 0",
    )

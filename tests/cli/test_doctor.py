"""`gpufrac doctor`, and the part of it that the broker runs as it starts."""

import json
import re

import pytest

from jupyter_gpufrac.errors import Unavailable
from jupyter_gpufrac.local.hub_checks import of_the_hub
from jupyter_gpufrac.local.ssh_checks import of_ssh_logins
from tests.support.machine import GPUFRAC
from tests.support.native import cc
from tests.support.outside import Desktop, misreport_peers, set_compute_mode
from tests.support.waiting import until

from .test_local import NO_DRIVER


def examine(machine, **added):
    ran = machine.gpufrac("doctor", "--json", added=added)
    report = json.loads(ran.stdout)
    assert all(c["remedy"] for c in report["checks"] if c["result"] in ("warn", "fail"))
    assert [
        c for c in report["checks"] if not re.fullmatch(r"[A-Z\d].*\.|gpufrac.*\.", c["detail"])
    ] == []
    assert (ran.returncode == 0) == report["ok"]
    return report["ok"], {check["check"]: check["result"] for check in report["checks"]}


@pytest.mark.any_driver
def test_a_healthy_machine_passes(machine):
    healthy, results = examine(machine)
    assert healthy
    assert {results[name] for name in ("driver", "memory cap", "handoff")} == {"ok"}


@pytest.mark.thorough
def test_a_broker_that_stops_strays_spares_its_programs(machine):
    broker = machine.broker(stop_strays=True)
    fault = machine.fault("cuLaunchKernel", "hang")
    doctor, _ = machine.start(GPUFRAC, "doctor")
    until(lambda: broker.client.status()["strays"])
    fault.lift()
    assert doctor.wait() == 0
    assert "Stopping process" not in broker.log


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("desktop", "pids", "expected"),
    [
        (0, "", ("ok", "ok")),
        (100, "", ("warn", "ok")),
        (0, "+100000", ("ok", "warn")),
        (100, "none", ("warn", "warn")),
    ],
)
def test_it_warns_of_a_desktop_and_of_other_pids(machine, desktop, pids, expected):
    Desktop(machine, desktop * 2**20)
    healthy, results = examine(machine, GPUFRAC_SIM_PIDS=pids)
    assert (healthy, results["handoff"]) == (True, "ok")
    assert (results["desktop"], results["pids"]) == expected


@pytest.mark.thorough
@pytest.mark.gpus("2x512MiB")
def test_from_inside_a_claim_it_sees_and_tries_the_whole_node(machine):
    ran = machine.gpufrac("doctor", "--json", added=machine.broker().claim(0.25).environment)
    report = json.loads(ran.stdout)
    assert [gpu["total"] for gpu in report["gpus"]] == [512 * 2**20] * 2
    assert report["ok"], report


def test_exclusive_mode_fails_with_the_command_that_changes_it(machine):
    set_compute_mode(machine, "EXCLUSIVE_PROCESS")
    ran = machine.gpufrac("doctor")
    assert (ran.returncode, "nvidia-smi -i 0 -c DEFAULT" in ran.stdout) == (1, True)


@pytest.mark.thorough
def test_a_sandbox_that_hides_who_is_calling_fails(machine):
    misreport_peers(machine, "pid", "uid")
    healthy, results = examine(machine)
    assert (healthy, results["peer credentials"]) == (False, "fail")


@pytest.mark.thorough
def test_a_driver_that_ruins_a_restore_fails(machine):
    machine.fault("in-Restore", "error 999")
    healthy, results = examine(machine)
    assert (healthy, results["memory cap"], results["handoff"]) == (False, "ok", "fail")


def test_with_no_driver_it_says_so_and_checks_the_rest(machine):
    healthy, results = examine(machine, **NO_DRIVER)
    assert (healthy, results["driver"], results["extension"]) == (False, "fail", "ok")


@pytest.mark.parametrize("flaw", ["old driver", "no checkpoints"])
def test_a_broker_that_cannot_park_says_so_lends_nothing_and_still_caps(machine, flaw):
    if flaw == "old driver":
        machine.environment["GPUFRAC_SIM_DRIVER"] = "550.54.15"
    else:
        machine.fault("cuCheckpointProcessLock", "error 801")
    broker = machine.broker()
    assert "PARKING HAS STOPPED on GPU 0" in broker.log
    claim = broker.claim(0.5, 0.8)
    program = claim.program()
    assert program("Gpu(); [code_of(cuda.cuMemAlloc(150 * MiB)) for _ in range(2)]") == [0, 2]
    assert "parking has stopped" in program.stderr
    with pytest.raises(Unavailable, match="Parking has stopped"):
        claim.park()


def test_a_broker_whose_gate_fails_goes_on_with_the_watchdog_alone(machine, tmp_path):
    (tmp_path / "broken.c").write_text("int cuInit(void) { return 999; }")
    cc(tmp_path / "broken.c", "-shared", "-fPIC", "-o", tmp_path / "libcuda.so.1")
    machine.environment["GPUFRAC_DRIVER_DIR"] = str(tmp_path)  # only the gate looks there
    broker = machine.broker()
    assert "THE GATE IS OFF" in broker.log
    assert "LD_PRELOAD" not in broker.claim(0.5).environment


KEEPS = "c.JupyterHub.cleanup_servers = False\n"
HUB = """
c.JupyterHub.spawner_class = "gpufrac"
c.GPUFracMixin.gpu_profiles = [
    {"slug": "small", "gpu_guarantee": 0.1},
    {"slug": "bursts", "gpu_guarantee": 0.1, "gpu_limit": 0.5},
    {"slug": "tight", "gpu_guarantee": "7GiB"},
    {"slug": "staff", "gpu_guarantee": 1, "groups": ["staff"]},
    {"slug": "cpu"},
]
c.Spawner.mem_limit = "8G"
c.Spawner.group_overrides = {"1": {"groups": ["staff"], "spawner_override": {"mem_limit": "64G"}}}
c.JupyterHub.services.append({"name": "c", "command": ["python", "-m", "jupyterhub_idle_culler", "--timeout=3600"]})
"""


def test_each_profile_is_held_against_mem_limit_and_the_culler_is_warned_of(tmp_path):
    (config := tmp_path / "hub.py").write_text(HUB.replace("\n", "\r\n"), "utf-8-sig")
    found = {finding.check: finding for finding in of_the_hub(config, 40 * 2**30)}
    results = [found[f"mem_limit, {slug}"].result for slug in ("small", "bursts", "tight", "staff")]
    assert results == ["ok", "fail", "warn", "ok"]
    assert found["mem_limit, bursts"].remedy.endswith('c.Spawner.mem_limit = "23G"')
    assert (found["culler"].result, "idle for 1 h" in found["culler"].detail) == ("warn", True)


@pytest.mark.parametrize(
    ("base", "setting", "says"),
    [
        (
            "systemdspawner.SystemdSpawner",
            "c.SystemdSpawner.isolate_devices = True",
            "hides the GPUs",
        ),
        ("dockerspawner.DockerSpawner", "", "its old share"),
        ("dockerspawner.DockerSpawner", "1 / 0", "division by zero"),
    ],
)
def test_a_hub_that_could_not_hand_out_shares_fails(tmp_path, base, setting, says):
    (config := tmp_path / "hub.py").write_text(
        f"import hub_spawner, {base.partition('.')[0]}\n{setting}\n"
        f"c.JupyterHub.spawner_class = type('Mine', (hub_spawner.GPUFracMixin, {base}), {{}})"
    )
    finding = next(of_the_hub(config, 2**30))
    assert (finding.result, says in finding.detail) == ("fail", True)


@pytest.mark.parametrize(
    ("settings", "result", "says"),
    [
        ("", "warn", "Set c.JupyterHub.cleanup_servers = False"),
        ("c.JupyterHub.spawner_class = 'simple'", "warn", "cleanup_servers"),
        (f"{KEEPS}c.JupyterHub.db_url = 'sqlite:///:memory:'", "warn", "loses its database"),
        (f"{KEEPS}c.JupyterHub.reset_db = True", "warn", "loses its database"),
        (KEEPS, "ok", "keep running"),
    ],
)
def test_it_says_whether_kernels_outlive_a_restart_of_the_hub(tmp_path, settings, result, says):
    (config := tmp_path / "hub.py").write_text(HUB + settings)
    finding = next(each for each in of_the_hub(config, 2**30) if each.check == "hub restart")
    assert (finding.result, says in finding.detail + finding.remedy) == (result, True)


INCLUDE, HOOK = "Include sshd_config.d/*.conf\n", 'SetEnv "A=b" "GPUFRAC_CLAIM=login"\n'
MAIN, OURS, EARLIER = (
    "ssh/sshd_config",
    "ssh/sshd_config.d/gpufrac.conf",
    "ssh/sshd_config.d/a.conf",
)


@pytest.mark.parametrize(
    ("files", "result", "says"),
    [
        ({}, "ok", "no SSH server"),
        ({MAIN: INCLUDE, OURS: HOOK}, "ok", "get a GPU share"),
        ({MAIN: INCLUDE, EARLIER: "Match User a\nSetEnv A=b", OURS: HOOK}, "ok", "get a GPU share"),
        ({MAIN: INCLUDE}, "warn", "gpufrac login-hook --sshd >"),
        ({MAIN: INCLUDE, OURS: f"# {HOOK}"}, "warn", "gpufrac login-hook --sshd >"),
        ({MAIN: "", OURS: HOOK}, "warn", "begins with the line `Include"),
        ({MAIN: INCLUDE, EARLIER: "  setenv=A=b\r\n", OURS: HOOK}, "warn", "a.conf. Add the"),
        ({MAIN: INCLUDE, OURS: f"Match Group lab\n{HOOK}"}, "warn", "some SSH logins"),
        ({MAIN: "", "profile.d/g.sh": "export GPUFRAC_CLAIM=login"}, "warn", "ssh HOST COMMAND"),
    ],
)
def test_it_says_whether_ssh_logins_get_a_share(tmp_path, files, result, says):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    finding = of_ssh_logins(tmp_path)
    assert (finding.result, says in finding.detail + finding.remedy) == (result, True), finding


def test_a_hub_that_would_get_the_proxy_of_the_extra_is_warned(tmp_path):
    def checks(text):
        (config := tmp_path / "hub.py").write_text(text)
        return [finding.check for finding in of_the_hub(config, 2**30)]

    assert "proxy" in checks(HUB)
    assert "proxy" not in checks(f"{HUB}c.ConfigurableHTTPProxy.command = ['/usr/bin/its-own']")

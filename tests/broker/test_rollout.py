"""Watching first, upgrading, and backing out. The card has 502 MiB usable."""

import re
import shutil
import socket
import time
from pathlib import Path

import psutil
import pytest

import jupyter_gpufrac
from jupyter_gpufrac import simulator
from jupyter_gpufrac.clients.http import Client
from jupyter_gpufrac.errors import Unavailable
from tests.support.machine import GPUFRAC
from tests.support.waiting import becomes, until

MiB = 2**20
SPIN = """
    def work():
        while True:
            cuda.cuCtxSetCurrent(gpu.context), gpu.spin(0.05), gpu.wait()
    threading.Thread(target=work).start()
"""


def allocates(program, mib):
    return program(f"answer = cuda.cuMemAlloc({mib} * MiB); code_of(answer)") == 0


def hours(broker, measure):
    return sum(row[measure] for row in broker.client.usage())


@pytest.mark.thorough
def test_an_observer_touches_nothing_and_says_what_was_held_idle(machine):
    idle, busy = machine.program(), machine.program()
    checksum = idle.fill("300 * MiB")
    busy.fill("50 * MiB")
    busy(SPIN)
    touched = machine.fault("cuInit", "delay 0")
    broker = machine.broker(
        mode="observe", idle_after=4, stop_strays=True, accounts={"*": "user-*"}
    )
    until(lambda: hours(broker, "idle") > 0)

    def gained():
        return [hours(broker, measure) for measure in ("used", "idle", "computing")]

    before = gained()
    until(lambda: hours(broker, "used") > before[0] + 2 / 3600)
    used, held_idle, computing = (now - then for now, then in zip(gained(), before, strict=True))
    assert (held_idle / used, computing / used) == pytest.approx((305 / 360, 55 / 360), abs=0.06)
    assert "were in idle processes" in machine.gpufrac("usage").stdout
    shown = machine.gpufrac("status").stdout
    assert re.search(rf"{idle.pid} +user-\S+ +0 +305 MiB +\d+ s ago", shown)
    assert "only observes" in machine.gpufrac("submit", "--gpu", "0.1", "--", "true").stderr
    assert (touched.hits, psutil.Process(broker.process.pid).children()) == (0, [])
    assert idle("data.checksum()") == checksum


@pytest.mark.thorough
def test_where_nvml_does_not_say_who_computes_nobody_is_idle_on_a_busy_card(machine):
    machine.fault("nvmlDeviceGetProcessUtilization", "error 3")
    (program := machine.program()).fill("50 * MiB")
    program(SPIN)
    broker = machine.broker(mode="observe", idle_after=4)
    until(lambda: hours(broker, "computing") > 0.11 * 6 / 3600)
    assert hours(broker, "idle") == 0


@pytest.mark.thorough
def test_a_process_from_before_the_card_was_managed_is_never_stopped(machine):
    (early := machine.program())("0")
    broker = machine.broker(stop_strays=True)
    broker.restart()
    checksum, late = early.fill("MiB"), machine.program()
    late.begin("Gpu()")
    until(lambda: late.process.poll())
    assert early("data.checksum()") == checksum


def test_an_observer_will_not_take_over_processes_that_need_a_broker(machine):
    broker = machine.broker()
    broker.claim(0.5).program().fill("MiB")
    broker.kill()
    ran = machine.gpufrac(
        "broker", f"--Broker.state_dir={broker.state_dir}", "--Broker.mode=observe"
    )
    assert (ran.returncode, "gpufrac disable" in ran.stderr) == (1, True)


def test_a_process_keeps_its_gate_through_an_upgrade_and_so_do_its_children(machine):
    package = Path(jupyter_gpufrac.__file__).parent
    installed = shutil.copytree(package, machine.folder / "site" / package.name)
    broker = machine.broker()
    old = broker.claim(0.5)
    checksum = (program := old.program()).fill("200 * MiB")
    old.park()
    with (installed / "_native/gate/libcuda.so.1").open("ab") as gate:
        gate.write(b"another version")
    broker.restart()
    paths = [c.environment["LD_PRELOAD"].split(":")[0] for c in (old, broker.claim(0.25))]
    assert [Path(path).read_bytes().endswith(b"another version") for path in paths] == [False, True]
    assert broker.client.login_environment()["LD_LIBRARY_PATH"].startswith(
        f"{broker.state_dir}/gate/current"
    )
    assert (broker.state_dir / "gate/current/libcuda.so.1").samefile(paths[1])
    assert program("data.checksum()") == checksum
    child = old.program()
    assert (child("Gpu().memory()[1]"), child.stderr) == (old["limit"], "")


def test_protocol_1_is_spoken_as_it_always_was(machine):
    """Never edit this: gates that speak it live for weeks after an upgrade."""
    claim = machine.broker().claim("100MiB")
    with socket.socket(socket.AF_UNIX) as link, link.makefile("rw", newline="") as lines:
        link.connect(machine.socket)
        link.settimeout(60)

        def say(text):
            lines.write(text)
            lines.flush()

        secret = claim.environment["GPUFRAC_CLAIM"]
        say(
            f"GET /gate/1?gpu=&limit=0&others=0 HTTP/1.1\r\nHost: gpufrac\r\nAuthorization: Bearer {secret}\r\n\r\n"
        )
        assert [lines.readline(), lines.readline()] == [
            "HTTP/1.1 101 Switching Protocols\r\n",
            "\r\n",
        ]
        say("0 0 0 0 1 1000 0 0 0 0 0 1 0 0 0\n")
        orders = {}
        while "grant" not in orders:
            verb, *words = lines.readline().split()
            orders[verb] = words
    assert orders["view"] == [claim["gpu"], str(100 * MiB), "0", "5368709", "0"]
    assert int(orders["grant"][0]) >= 1000


@pytest.mark.thorough
def test_an_upgraded_driver_stops_parking_raises_an_alert_and_brings_back_what_fits(machine):
    driver = shutil.copytree(simulator.DRIVER_DIR, machine.folder / "driver")
    machine.environment |= {"LD_LIBRARY_PATH": str(driver), "GPUFRAC_DRIVER_DIR": str(driver)}
    broker = machine.broker()
    claim = broker.claim(0.5)
    checksum = (program := claim.program()).fill("200 * MiB")
    claim.park()

    def upgrade():
        shutil.copy(simulator.DRIVER_DIR / "libnvidia-ml.so.1", driver / "new")
        (driver / "new").replace(driver / "libnvidia-ml.so.1")

    faults = machine.fault("nvmlInit", "error 18"), machine.fault("cuInit", "error 803")
    upgrade()
    becomes(lambda: claim["parked"], 0)
    assert "PARKING HAS STOPPED, and no job starts" in broker.log
    assert b"gpufrac_driver_mismatch 1.0" in broker.client.send("GET", "/metrics")
    assert "no longer match its kernel module" in machine.gpufrac("status").stdout
    assert "Reboot" in machine.gpufrac("doctor").stdout
    with pytest.raises(Unavailable, match="Reboot"):
        claim.park()
    job = broker.train()
    assert (program("data.checksum()"), job.state) == (checksum, "queued")
    for fault in faults:
        fault.lift()
    upgrade()
    job.working()


@pytest.mark.thorough
def test_disabling_resumes_what_fits_lists_the_rest_and_opens_the_gates(machine):
    broker = machine.broker()
    small, large = broker.claim(0.1, compute_limit=0.01), broker.claim(0.5)
    programs = small.program(), large.program()
    checksums = [programs[0].fill("MiB"), programs[1].fill("200 * MiB")]
    job = broker.train()
    job.working()
    small.park()
    queued = broker.submit(0.5, "true")
    ran = machine.gpufrac("disable")
    assert re.search(rf"{programs[1].pid} .* 205 MiB .* no room", ran.stdout)
    assert (ran.returncode, str(programs[0].pid) in ran.stdout, small["parked"]) == (1, False, 0)
    assert "1 queued jobs will not start" in ran.stdout
    assert "is disabled" in machine.gpufrac("submit", "--gpu", "0.1", "--", "true").stderr

    broker.restart()
    assert job.finishes_right()
    becomes(lambda: large["parked"], 0)
    assert "The broker can be stopped" in machine.gpufrac("disable").stdout
    assert queued.state == "queued"
    broker.kill()
    assert [program("data.checksum()") for program in programs] == checksums
    assert allocates(programs[0], 200)
    assert programs[0]("code_of(cuda.cuMemAllocManaged(MiB, 1)), gpu.memory()[1] > 500 * MiB") == [
        0,
        True,
    ]
    programs[0]("[gpu.spin(0.1) for _ in range(10)]; gpu.wait()")  # or 100 s, at its limit
    newcomer = small.program()
    assert (newcomer("Gpu().memory()[1] > 500 * MiB"), newcomer.stderr) == (True, "")


@pytest.mark.thorough
def test_a_node_that_is_enabled_again_binds_its_gates_and_loses_nothing(machine):
    broker = machine.broker(stop_strays=True)
    claim = broker.claim(0.1)
    checksum = (program := claim.program()).fill("MiB")
    broker.client.disable()
    assert allocates(program, 200)
    (meanwhile := claim.program()).fill("MiB")
    assert machine.gpufrac("disable", "--undo").returncode == 0
    broker.restart()
    until(lambda: broker.client.status()["strays"])
    program("large = answer[1]")
    assert not allocates(program, 2)
    job = broker.train()
    job.working()
    assert (meanwhile.process.poll(), claim["parked"] > 200 * MiB) == (None, True)
    assert job.finishes_right()
    assert program("cuda.cuMemFree(large); data.checksum()") == checksum


@pytest.mark.thorough
def test_a_borrower_that_shared_memory_while_disabled_is_told_why_it_gets_no_more(machine):
    broker = machine.broker()
    program = broker.claim(0, 0.5, borrow=True).program()
    program("gpu = Gpu(); block = check(cuda.cuMemAlloc(100 * MiB))")
    broker.client.disable()
    assert program("code_of(cuda.cuIpcGetMemHandle(block))") == 0
    broker.client.disable(False)
    assert not allocates(program, 120)
    assert "cannot be parked" in program.stderr


def test_a_foreground_job_counts_as_the_activity_of_the_server_above_it(machine):
    broker = machine.broker()
    server = Client(machine.socket, broker.claim(0.1).environment["GPUFRAC_CLAIM"])
    assert server.report_kernels([]) == {"worked_at": None}
    began = time.time()
    machine.start(GPUFRAC, "run", "--gpu", "0.1", "--", "sleep", "600")
    assert until(lambda: server.report_kernels([])["worked_at"]) > began

"""Runs the C programs of native/checks against the gate."""

import os
import subprocess

import pytest

from jupyter_gpufrac import simulator
from jupyter_gpufrac.common import environment
from tests.support.native import NATIVE, NVIDIA, cc

CHECKS = NATIVE / "checks"
LIBRARY = ("-shared", "-fPIC", "-pthread", "-Wl,-soname,libcuda.so.1")
RIVAL = "gpu = Gpu()\nwhile True: gpu.spin(0.001); gpu.wait()"


def test_within_a_grant_there_is_no_lock_and_no_system_call(machine, tmp_path):
    cc(CHECKS / "hollow.c", *LIBRARY, "-o", tmp_path / "libcuda.so.1")
    cc(CHECKS / "quiet.c", "-O2", "-o", tmp_path / "quiet", "-xnone", environment.GATE, "-ldl")
    added = machine.broker().claim(0.5).environment | {"GPUFRAC_DRIVER_DIR": str(tmp_path)}
    ran = machine.run(tmp_path / "quiet", added=added)
    if ran.stdout == "no seccomp\n":
        pytest.skip("needs seccomp")
    to_start, *_, to_work, _, _ = ran.stdout.split() or [ran.returncode] * 4
    assert (ran.returncode, int(to_start) > 0, to_work) == (0, True, "0")


def test_the_benchmarks_caller_builds(tmp_path):
    cc(CHECKS / "timed.c", "-pthread", "-o", tmp_path / "timed", "-xnone", environment.GATE, "-ldl")
    assert (tmp_path / "timed").exists()


def sanitized(flags, folder):
    """The gate and the simulated driver, built afresh; and the variables that bring them in."""
    for part in ("gate", "simgpu"):
        (folder / part).mkdir()
        sources = [path for path in (NATIVE / part).glob("*.c") if not path.match("nvml*")]
        options = ("-fvisibility=hidden", "-Wl,-Bsymbolic", "-ldl")
        cc(*sources, *flags, *LIBRARY, *options, "-o", folder / part / "libcuda.so.1")
    return [
        "LD_PRELOAD=",
        f"LD_LIBRARY_PATH={folder / 'gate'}",
        f"GPUFRAC_DRIVER_DIR={folder / 'simgpu'}",
        "TSAN_OPTIONS=halt_on_error=1",
        "ASAN_OPTIONS=detect_leaks=0",  # its tracer cannot run in most containers
        *("setarch", os.uname().machine, "-R"),  # the sanitizers of older compilers need it
    ]


@pytest.mark.parametrize("sanitizer", [None, "address,undefined", "thread"])
def test_threads_that_use_every_way_in_while_parked_and_paced(
    request, machine, tmp_path, sanitizer
):
    if sanitizer and not request.config.getoption("--sanitizers"):
        pytest.skip("needs --sanitizers")
    flags = ["-g1", f"-fsanitize={sanitizer}", "-fno-sanitize-recover=all"] if sanitizer else []
    driver = simulator.DRIVER_DIR / "libcuda.so.1"
    cc(
        CHECKS / "stress.c",
        *NVIDIA,
        *flags,
        "-pthread",
        "-o",
        tmp_path / "stress",
        "-xnone",
        driver,
    )
    prefix = ["env", *sanitized(flags, tmp_path)] if sanitizer else []
    broker = machine.broker()
    claim = broker.claim(0.1, 0.3, compute=0.8)
    broker.claim(0.1).program().begin(RIVAL)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    process, log = machine.start(*prefix, tmp_path / "stress", added=claim.environment, **pipes)
    assert process.stdout.readline() == "working\n", log.read_text()
    for _ in range(5):
        claim.park()
        broker.client.move("resume", claim.id)
    assert process.communicate("\n")[0] == "all came back\n", log.read_text()
    assert (process.returncode, log.read_text()) == (0, "")

"""The login hook, through a real sshd on loopback."""

import os
import shutil
import socket
from contextlib import suppress

import pytest

from jupyter_gpufrac.local.stack import free_port
from tests.support.broker import JOB
from tests.support.docs import example
from tests.support.waiting import becomes, until

pytestmark = [
    pytest.mark.thorough,
    pytest.mark.skipif(not os.path.exists("/usr/sbin/sshd"), reason="needs sshd"),
]
PROFILE = "login_profile = {'gpu_guarantee': 0.5}"
SSHD = """[Service]
ExecStart=/usr/sbin/sshd -De
ExecReload=/bin/sh -c 'kill -HUP $MAINPID'
RuntimeDirectory=sshd
"""
TOTAL = "python -c 'from tour_gpu import Gpu; print(Gpu().memory()[1])'"


def serve_ssh(box):
    """Gives the command that logs in as an account."""
    port, key = free_port(), box.folder / "key"
    box.run("ssh-keygen", "-q", "-N", "", "-t", "ed25519", "-f", key)
    for account in ("student", "jupyter-student"):
        box.run("useradd", "--create-home", "--shell=/bin/bash", "--password=*", account)
    own = [f"ListenAddress 127.0.0.1:{port}", f"HostKey {key}", f"AuthorizedKeysFile {key}.pub"]
    settings = ["Include /etc/ssh/sshd_config.d/*.conf", *own, "StrictModes no", "UsePAM no", ""]
    box.write("/etc/ssh/sshd_config", "\n".join(settings))
    (box.units / "ssh.service").write_text(SSHD)
    box.run("systemctl", "start", "ssh")

    def listens():
        with socket.socket() as probe, suppress(OSError):
            return probe.connect(("127.0.0.1", port)) is None

    until(listens, "sshd")
    options = ("StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null", "LogLevel=error")
    ssh = ("ssh", "-F", "none", "-i", key, "-p", str(port), *(f"-o{option}" for option in options))
    return lambda account: (*ssh, f"{account}@127.0.0.1")


def claims(box):
    return [
        (c["user"], c["guarantee"] > 0, len(c["processes"]))
        for c in box.status()["claims"]
        if c["login"]
    ]


def test_logins_share_a_claim_that_comes_with_the_first_call_and_goes_with_the_last_process(box):
    box.start_broker(PROFILE, "accounts = {'jupyter-*': '*'}", "quotas = {'*': {'total': 0.75}}")
    box.run("sh", "-c", example("deploy.md", "login-hook", {" && systemctl reload ssh": ""}))
    ssh = serve_ssh(box)
    first, second = box.program(*ssh("student")), box.program(*ssh("student"))
    assert (first("os.environ['USER']"), claims(box)) == ("student", [])
    checksum = first.fill("200 * MiB")
    assert second("Gpu(); code_of(cuda.cuMemAlloc(100 * MiB))") == 2
    assert claims(box) == [("student", True, 2)]

    job = box.run("gpufrac", "submit", "--gpu", "0.8", "--", "python", "-c", JOB)
    until(lambda: box.run("gpufrac", "logs", job))
    box.run("systemctl", "restart", "gpufrac")
    assert first("data.checksum()") == checksum
    assert box.status()["jobs"][0]["state"] == "paused"
    box.run("gpufrac", "cancel", job)

    other = box.program(*ssh("jupyter-student"))
    other.fill("MiB")
    assert claims(box) == [("student", True, 2), ("student", False, 1)]
    assert "only borrows GPU memory. That would bring your guarantees to 1 of a GPU" in other.stderr
    for program in (other, first):
        program.process.stdin.close()
    becomes(lambda: claims(box), [("student", True, 1)])
    second.process.stdin.close()
    becomes(lambda: claims(box), [])


@pytest.mark.skipif(not shutil.which("tmux"), reason="needs tmux")
def test_the_hook_for_shells_reaches_tmux_and_leaves_a_servers_terminal_alone(box):
    box.start_broker(PROFILE)
    box.write("/etc/profile.d/gpufrac.sh", box.run("gpufrac", "login-hook"))
    ssh = serve_ssh(box)
    work = f"cd {box.folder}; /opt/gpufrac/bin/{TOTAL} > total"
    box.run(*ssh("student"), input=f'tmux new-session -d "{work}"\n')
    usable = box.status()["gpus"][0]["memory_usable"]
    becomes(lambda: box.run("cat", "total", check=False), str(usable // 2))
    shown = "echo $GPUFRAC_CLAIM ${LD_LIBRARY_PATH##*:} $TF_FORCE_GPU_ALLOW_GROWTH"
    for given, seen in (
        ("GPUFRAC_CLAIM=own", "own /mine"),
        ("TF_FORCE_GPU_ALLOW_GROWTH=no", "login /mine no"),
    ):
        assert (
            box.run("env", given, "LD_LIBRARY_PATH=/mine", "sh", "-lc", shown, user="student")
            == seen
        )

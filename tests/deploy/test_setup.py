"""The set-up page and the upgrade steps, followed from their own text under real systemd."""

import os
import re
import sys

import pytest
import requests

from jupyter_gpufrac.local.jupyter_api import Kernel, call
from jupyter_gpufrac.local.stack import free_port
from tests.support.broker import JOB
from tests.support.docs import REPOSITORY, example
from tests.support.jupyter import IDENTITY, answers, fill
from tests.support.waiting import becomes, until

from .test_ssh import serve_ssh

pytestmark = [
    pytest.mark.thorough,
    pytest.mark.skipif(not os.path.exists("/usr/sbin/sshd"), reason="needs sshd"),
]
PASSWORD = "a password for the tests"
# What the page's first three commands would download. This proxy needs no Node.
PROGRAMS = {
    "jupyterhub": "jupyterhub",
    "jupyterhub-singleuser": "jupyterhub.singleuser",
    "configurable-http-proxy": "jupyter_gpufrac.local.proxy",
}


def shell(box, text, **options):
    return box.run("bash", "-ec", text, timeout=200, **options)


def install_programs(box):
    # The proxy's unit has a /tmp of its own, and the tests' packages may be in the real one.
    box.drop_in("jupyterhub-proxy.service", f"BindReadOnlyPaths={sys.prefix}")
    for name, module in PROGRAMS.items():
        script = f'#!/bin/sh\nexec /opt/gpufrac/bin/python -m {module} "$@"\n'
        box.write(f"/opt/gpufrac/bin/{name}", script)
        box.run("chmod", "+x", f"/opt/gpufrac/bin/{name}")
    # The services have no PYTHONPATH, and this makes each server start four seconds sooner.
    box.run("cp", box.folder / "site/rfc3987_syntax.py", box.site)
    box.run("cp", "tour_gpu.py", "kernels.ptx", box.site)  # for the student's cells


def move_to_free_ports(folder):
    """Edit the files as an administrator might, and return the hub's address."""
    ports = {usual: str(free_port()) for usual in ("8000", "8001", "8081", "10110")}
    for file in folder.iterdir():
        file.write_text(re.sub("|".join(ports), lambda usual: ports[usual[0]], file.read_text()))
    return f"http://127.0.0.1:{ports['8000']}"


def log_in(hub, name):
    """Log in through the hub's form. Return a token, or None if the login is refused."""
    browser = requests.Session()
    browser.trust_env = False
    browser.get(f"{hub}/hub/login")
    form = {"username": name, "password": PASSWORD, "_xsrf": browser.cookies["_xsrf"]}
    if browser.post(f"{hub}/hub/login", form, allow_redirects=False).status_code == 403:
        return None
    browser.get(f"{hub}/hub/token")
    xsrf = {"X-XSRFToken": browser.cookies["_xsrf"]}
    return browser.post(f"{hub}/hub/api/users/{name}/tokens", json={}, headers=xsrf).json()["token"]


def start_server(hub, token):
    call(f"{hub}/hub/api/users/student/server", token, "POST", {})
    until(lambda: call(f"{hub}/hub/api/user", token)["server"])
    return Kernel(f"{hub}/user/student", token)


def main_pids(box):
    units = ("gpufrac", "jupyterhub", "jupyterhub-proxy")
    return box.run("systemctl", "show", "--value", "--property=MainPID", *units).split()


def shares(box):
    return [each["id"] for each in box.status()["claims"] if each["user"] == "student"]


@pytest.mark.gpus("2x512MiB")
def test_from_a_bare_machine_to_a_hub_that_is_upgraded_under_a_parked_kernel(machine, box):
    *downloads, init, install = example("setup.md", "gpufrac init").splitlines()
    assert len(downloads) == 3
    install_programs(box)
    ssh = serve_ssh(box)
    for account in ("teacher", "outsider"):
        box.run("useradd", "--create-home", account)
    for account in ("teacher", "student", "outsider", "root"):
        box.run("chpasswd", input=f"{account}:{PASSWORD}\n")
    shell(box, f"{init} --users 12")
    hub = move_to_free_ports(box.folder / "gpufrac-setup")
    assert f"The hub is running at {hub}" in shell(box, f"SUDO_USER=teacher {install}")

    said = shell(box, example("setup.md", "usermod"))
    assert re.findall("^(\\w+) +(?:SSH logins|hub restart)", said, re.M) == ["ok", "ok"], said
    assert box.run(*ssh("student"), "echo $GPUFRAC_CLAIM") == "login"
    box.run("usermod", "-aG", "gpufrac-users", "root")
    assert (log_in(hub, "outsider"), log_in(hub, "root")) == (None, None)
    tokens = [log_in(hub, name) for name in ("teacher", "student")]
    assert [call(f"{hub}/hub/api/user", token)["admin"] for token in tokens] == [True, False]
    token = tokens[1]

    kernel = start_server(hub, token)
    identity = fill(kernel, 150 * 2**20)
    (claim,) = shares(box)
    box.run("gpufrac", "park", claim)
    job = box.run("gpufrac", "submit", "--gpu", "0.4", "--", "python", "-c", JOB)
    until(lambda: box.run("gpufrac", "logs", job))

    # In place of pip, this installs the package afresh, with a gate that differs from the old one.
    package, old_pids = f"{box.site}/jupyter_gpufrac", main_pids(box)
    upgrade = f"rm -r {package}; cp -r {REPOSITORY}/jupyter_gpufrac {package}"
    upgrade += f"; echo >> {package}/_native/gate/libcuda.so.1"
    pip = "/opt/gpufrac/bin/pip install --upgrade ."
    shell(box, example("rollout.md", "--upgrade", {pip: upgrade}))
    until(lambda: answers(f"{hub}/hub/api/user", token), "the new hub")
    broker, hub_process, proxy = main_pids(box)
    assert (broker in old_pids, hub_process in old_pids, proxy in old_pids) == (False, False, True)
    assert len(box.run("ls", "/var/lib/gpufrac/gate").split()) == 3  # two versions, and `current`
    assert call(f"{hub}/hub/api/user", token)["server"] == "/user/student/"
    (parked,) = (each for each in box.status()["claims"] if each["id"] == claim)
    assert (parked["parked"] >= 150 * 2**20, shares(box)) == (True, [claim])
    assert kernel.run(IDENTITY) == identity  # over the connection that was open all along
    (machine.folder / "finish").touch()
    box.run("gpufrac", "wait", job)
    assert box.run("gpufrac", "logs", job).endswith("\nright")

    # A proxy that has crashed comes back, and gets its routes again.
    box.run("systemctl", "kill", "--signal=KILL", "jupyterhub-proxy")
    until(lambda: main_pids(box)[2] not in (proxy, "0"), "the new proxy")
    until(lambda: answers(kernel.url, token), "the route to the server")

    # The new hub knows the old server well enough to stop it and to give its share back.
    until(lambda: answers(f"{hub}/hub/api/user", token), "the new hub")
    call(f"{hub}/hub/api/users/student/server", token, "DELETE")
    becomes(lambda: shares(box), [])


def test_installing_only_the_broker_keeps_the_files_and_ssh_settings_that_are_there(box):
    box.write("/etc/gpufrac.py", "# mine\n")
    box.write("/etc/ssh/sshd_config.d/site.conf", "SetEnv SITE=ours\n")
    shell(box, "gpufrac init --users 2")
    install = "sh gpufrac-setup/install.sh 2>&1"
    assert "Run this as root" in shell(box, f"! {install}", user="daemon")
    shell(box, "rm gpufrac-setup/jupyterhub*")
    assert "exist with other contents: /etc/gpufrac.py\n" in shell(box, f"! {install}")
    assert not list(box.units.glob("gpufrac*.service"))

    assert "sshd has a SetEnv line already" in shell(box, f"{install} --force")
    assert shell(box, "sshd -T | grep setenv") == "setenv SITE=ours"
    assert box.run("cat", "/etc/gpufrac.py.~1~") == "# mine"
    assert box.status()["mode"] == "manage"

    broker = main_pids(box)[0]
    box.run("rm", "/etc/ssh/sshd_config.d/site.conf")
    assert "New SSH logins now get GPU shares" in shell(box, install)
    assert "SSH logins already get GPU shares" in shell(box, install)
    assert main_pids(box) == [broker, "0", "0"]


def test_the_doctor_warns_of_a_unit_that_would_kill_the_servers_with_the_hub(box):
    box.write("/etc/hub.py", "c.JupyterHub.cleanup_servers = False")
    unit = "[Service]\nExecStart=/opt/gpufrac/bin/python -m jupyterhub -f /etc/hub.py\n"
    check = "from jupyter_gpufrac.local.hub_checks import *; print(*of_the_hub('/etc/hub.py', 1))"
    (box.units / "jupyterhub.service").write_text(unit)
    assert "kills every server and kernel when jupyterhub.service" in box.run("python", "-c", check)

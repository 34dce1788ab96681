"""A throw-away server inside a `Machine`: real systemd, accounts and /etc, in namespaces."""

import json
import os
import subprocess
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from jupyter_gpufrac.common.environment import closed_to_others
from jupyter_gpufrac.local.init.files import broker_units

from .docs import REPOSITORY
from .machine import PUPPET, Program
from .waiting import until

TARGETS = ("sysinit", "basic", "multi-user", "shutdown")
EXIT = "[Unit]\nDefaultDependencies=no\nRequires=shutdown.target\nAfter=shutdown.target\nAllowIsolate=yes\nSuccessAction=exit-force\n"
GPUFRAC = "#!{python}\nfrom jupyter_gpufrac.cli.main import main\nmain()\n"


def _own_cgroup():
    path = Path("/proc/self/cgroup").read_text().rpartition("0::")[2].strip()
    mounts = (Path("/sys/fs/cgroup"), Path("/sys/fs/cgroup/unified"))
    return next((Path(f"{m}{path}") for m in mounts if (m / "cgroup.controllers").exists()), None)


class Box:
    def __init__(self, machine):
        if os.geteuid() or not (os.path.exists("/lib/systemd/systemd") and _own_cgroup()):
            pytest.skip("needs root, systemd and cgroup v2")
        self.machine, self.folder, self.socket = machine, machine.folder, "/run/gpufrac/broker.sock"
        self._box, self._cgroup = self.folder / "box", _own_cgroup() / self.folder.name
        (units := self._box / "units").mkdir(parents=True)
        self.units = units
        for target in TARGETS:
            (units / f"{target}.target").write_text("[Unit]\nDefaultDependencies=no\n")
        (units / "exit.target").write_text(
            "[Unit]\nDefaultDependencies=no\nRequires=exit.service\nAllowIsolate=yes\n"
        )
        (units / "exit.service").write_text(EXIT)
        (self._box / "console.log").touch()
        self.drop_in("service", f"StandardOutput=append:{self.folder}/units.log")
        names = ("GPUFRAC_SIM", "GPUFRAC_DRIVER_DIR", "LD_LIBRARY_PATH")
        self.drop_in(
            "gpufrac.service", *(f"Environment={n}={machine.environment[n]}" for n in names)
        )
        self.boot()

    def drop_in(self, unit, *lines):
        (self.units / f"{unit}.d").mkdir()
        (self.units / f"{unit}.d/{unit}.conf").write_text("\n".join(["[Service]", *lines, ""]))

    def boot(self):
        self._cgroup.mkdir()
        closed = {str(c) for p in (Path(sys.executable), REPOSITORY) if (c := closed_to_others(p))}
        self._outer, log = self.machine.start(
            *(
                "unshare",
                "--mount",
                "--pid",
                "--uts",
                "--ipc",
                "--cgroup",
                "--fork",
                "--mount-proc",
            ),
            *("sh", Path(__file__).with_name("boot.sh"), self._box, *closed),
            preexec_fn=lambda: (self._cgroup / "cgroup.procs").write_text("0"),
            stdin=subprocess.DEVNULL,
        )
        (self._init,) = until(psutil.Process(self._outer.pid).children)

        def is_up():
            assert self._outer.poll() is None, (
                log.read_text() + (self._box / "console.log").read_text()
            )
            booted = self._init.name() == "systemd"
            return (
                booted
                and self.run("systemctl", "is-active", "multi-user.target", check=False) == "active"
            )

        until(is_up, "systemd")

    def cut_power(self):
        with suppress(psutil.Error):
            self._init.kill()
        self._outer.wait()
        for group in sorted(self._cgroup.glob("**/"), reverse=True):
            group.rmdir()

    def shut_down(self):
        self.run("systemctl", "exit", check=False)
        until(lambda: self._outer.poll() is not None, "the shutdown")
        self.cut_power()

    def _inside(self, command, user=None):
        enter = ("nsenter", f"--target={self._init.pid}", "--mount", "--pid", "--uts", "--ipc")
        become = ("setpriv", f"--reuid={user}", f"--regid={user}", "--init-groups") if user else ()
        path = f"PATH=/opt/gpufrac/bin:{self.machine.environment['PATH']}:/usr/sbin"
        return *enter, *become, "env", "-C", self.folder, "-u", "GPUFRAC_SOCKET", path, *command

    def start(self, *command, **options):
        return self.machine.start(*self._inside(command), **options)

    def run(self, *command, user=None, check=True, **options):
        ran = self.machine.run(*self._inside(command, user), **options)
        assert not (check and ran.returncode), ran.stdout + ran.stderr
        return ran.stdout.strip()

    def write(self, path, text):
        self.run("sh", "-c", 'mkdir -p "${0%/*}" && cat > "$0"', path, input=text)

    def install(self, prefix):
        """An environment with a copy of the package of its own, and the tests' other packages."""
        self.run(sys.executable, "-m", "venv", "--without-pip", prefix)
        site = sysconfig.get_path("purelib", vars={"base": prefix})
        self.write(f"{site}/rest.pth", f"{self.folder / 'site'}\n{sysconfig.get_path('purelib')}\n")
        self.run("cp", "-r", REPOSITORY / "jupyter_gpufrac", REPOSITORY / "hub_spawner", site)
        self.run("mkdir", f"{prefix}/etc")
        self.run("cp", "-r", REPOSITORY / "jupyter-config", f"{prefix}/etc/jupyter")
        self.write(f"{prefix}/bin/gpufrac", GPUFRAC.format(python=f"{prefix}/bin/python"))
        self.run("chmod", "+x", f"{prefix}/bin/gpufrac")
        return site

    def start_broker(self, *settings):
        """From the units that `gpufrac init` writes."""
        for name, text in broker_units(Path("/opt/gpufrac/bin")).items():
            (self.units / name).write_text(text)
        self.configure(*settings)
        self.run("systemctl", "daemon-reload")
        self.run("systemctl", "enable", "gpufrac")
        self.run("systemctl", "restart", "gpufrac")

    def configure(self, *settings):
        lines = ("idle_after = 0.3", "min_stay = 0", *settings)
        self.write("/etc/gpufrac.py", "".join(f"c.Broker.{line}\n" for line in lines))

    def status(self):
        return json.loads(self.run("gpufrac", "status", "--json"))

    def program(self, *through):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        return Program(*self.start(*through, sys.executable, PUPPET, **pipes))

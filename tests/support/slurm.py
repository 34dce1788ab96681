"""A real Slurm on loopback: munge, a controller, and two nodes with a broker and GPUs each."""

import os
import shutil
import socket
import sys
from pathlib import Path

import pytest

from jupyter_gpufrac.local.stack import free_port

from .docs import example
from .machine import GPUFRAC, Machine
from .waiting import becomes, until

HOOK = Path(__file__).parents[2] / "deploy/slurm-hook"
SBIN = f"{os.environ['PATH']}:/usr/sbin"
CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmUser=root
AuthInfo=socket={at}/munge.sock
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectTypeParameters=CR_Core
ReturnToService=2
KillWait=2
MessageTimeout=4
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
StateSaveLocation={at}/state
SlurmdSpoolDir={at}/%n/spool
SlurmctldPidFile={at}/slurmctld.pid
SlurmdPidFile={at}/%n/slurmd.pid
NodeName=n2 NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[2]} CPUs=16 Gres=gpu:1,shard:104,gpuloan:60
""" + example(
    "slurm.md",
    "GresTypes",
    {
        "/etc/slurm/gpufrac-hook": "{at}/hook",
        "NodeName=n1": "NodeName=n1 NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[1]}",
        "NodeName=lend-queue": "NodeName=lend-queue Port={ports[3]}",
        "Nodes=n1": "Nodes=n1,n2",
    },
)
GRES = """
NodeName=n2 Name=gpu File={at}/nvidia0 Flags=nvidia_gpu_env
NodeName=n2 Name=shard Count=104
NodeName=n2 Name=gpuloan Count=60 Flags=CountOnly
""" + example("slurm.md", "Flags=CountOnly", {"/dev": "{at}"})
# Both nodes are one machine here, so this stands in for each having its own files.
WRAPPER = """#!/bin/sh
export SLURM_CONF={at}/slurm.conf GPUFRAC_PYTHON={python} GPUFRAC_SOCKET={at}/$SLURMD_NODENAME/broker.sock
exec {hook}
"""


class Slurm:
    def __init__(self, head, exits, **settings):
        if os.geteuid() or not all(shutil.which(name, path=SBIN) for name in ("slurmd", "munged")):
            pytest.skip("needs root, slurmctld, slurmd and munge")
        self.head, at = head, head.folder
        values = {"at": at, "host": socket.gethostname().partition(".")[0], "hook": HOOK}
        values |= {"ports": [free_port() for _ in range(4)], "python": sys.executable}
        for name, text in {"slurm.conf": CONFIG, "gres.conf": GRES, "hook": WRAPPER}.items():
            (at / name).write_text(text.format(**values))
        (at / "hook").chmod(0o755)
        (at / "nvidia0").symlink_to("/dev/null"), (at / "nvidia1").symlink_to("/dev/zero")
        (at / "munge.key").write_bytes(os.urandom(64)), (at / "munge.key").chmod(0o600)
        files = {"key-file": "key", "socket": "sock", "pid-file": "pid", "seed-file": "seed"}
        head.environment |= {
            "SLURM_CONF": str(at / "slurm.conf"),
            "PATH": f"{head.environment['PATH']}:/usr/sbin",
        }
        head.start("munged", "-F", "--force", *(f"--{k}={at}/munge.{v}" for k, v in files.items()))
        until((at / "munge.sock").exists, "munge")
        self.start_controller("-c")
        self.nodes, self.brokers, self.agents = {}, {}, {}
        for name, gpus in {"n1": "2x512MiB", "n2": "1x512MiB"}.items():
            (at / name).mkdir()
            node = self.nodes[name] = Machine(at / name, gpus, exits)
            node.environment |= {key: head.environment[key] for key in ("SLURM_CONF", "PATH")}
            head.start("slurmd", "-D", "-c", "-N", name)
            own = {key: value() if callable(value) else value for key, value in settings.items()}
            self.brokers[name] = node.broker(**own)
        becomes(self.states, ["idle", "idle"])
        exits.callback(self.empty)

    def start_agents(self):
        for name, node in self.nodes.items():
            self.agents[name], _ = node.start(
                GPUFRAC, "slurm", "agent", "--node", name, "--resync=0.5"
            )

    def start_controller(self, *options):
        self.controller, _ = self.head.start("slurmctld", "-D", *options)

    def __call__(self, *command, **options):
        return self.head.run(*command, **options).stdout.strip()

    def states(self):
        return [
            line.split()[1]
            for line in self("sinfo", "-hN", "-p", "notebooks", "-o", "%N %t").splitlines()
        ]

    def offered(self, node):
        gres = self("sinfo", "-h", "-p", "lend", "-n", node, "-o", "%G")
        return int(gres.partition("gpuloan:")[2].partition(",")[0] or 0)

    def sbatch(self, gres, script, *options):
        options = ["--parsable", f"--gres={gres}", "--output=job-%j.log", *options]
        done = self.head.run("sbatch", *options, input=f"#!/bin/sh\n{script}\n")
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def state(self, job):
        return self("squeue", "-h", "-t", "all", "-j", job, "-o", "%T")

    def output(self, job):
        path = self.head.folder / f"job-{job}.log"
        return path.read_text() if path.exists() else ""

    def empty(self):
        self("scancel", "--user=root")
        becomes(lambda: self("squeue", "-h"), "")

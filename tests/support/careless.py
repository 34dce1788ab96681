"""The cases of a careless borrower: it holds 1,450 MiB of a 2 GiB GPU, and an owner wants 800."""

import psutil

from .waiting import until

HOLD = """
import os, signal, subprocess, sys, time
from tour_gpu import Array, Gpu, check, cuda
gpu = Gpu()
data = check(cuda.cuMemAlloc(1450 * 2**20))
def ready(): print("working as", os.getpid(), flush=True)
"""
WANT = "gpu = Gpu(); code_of(cuda.cuMemAlloc(800 * MiB))"
FORK = """
child = os.fork()
if not child:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    time.sleep(600)
    os._exit(0)
child
"""


def owner_of(broker):
    """An owner that is served, and the process that holds its memory."""
    owner = broker.claim(0.5).program()
    assert owner(WANT) == 0, owner.stderr
    return owner


def burster_of(broker, **more):
    claim = broker.claim(0.1, 0.8)
    program = claim.program(**more)
    program("import signal; gpu = Gpu(); data = check(cuda.cuMemAlloc(1450 * MiB))")
    return claim, program


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def is_suspended(pid):
    return psutil.Process(pid).status() == psutil.STATUS_STOPPED


def listed(broker, pid):
    """The process as `status` shows it, with its claim, once it does."""

    def find():
        claims = broker.client.status()["claims"]
        return next(((c, p) for c in claims for p in c["processes"] if p["pid"] == pid), None)

    return until(find, f"process {pid} to be listed")

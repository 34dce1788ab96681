"""`gpufrac slurm` and `gpufrac kubernetes`."""

import logging
import os
import signal
import socket
from argparse import Namespace
from importlib.util import find_spec
from pathlib import Path

from ..errors import BadInput, GPUFracError


def _log() -> logging.Logger:
    logging.basicConfig(format="[%(levelname)1.1s %(asctime)s gpufrac] %(message)s")
    log = logging.getLogger("gpufrac")
    log.setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    return log


def _node(arguments: Namespace) -> str:
    if not 0 < arguments.resync < 86400:
        raise BadInput("--resync must be more than 0 seconds, and less than a day.")
    return str(arguments.node or socket.gethostname().partition(".")[0])


def slurm(arguments: Namespace) -> None:
    """Run `gpufrac slurm`."""
    from ..slurm import agent, hook

    if arguments.part == "hook":
        return hook.run(os.environ)
    agent.Agent(_node(arguments), arguments.resync, _log()).run()


def kubernetes(arguments: Namespace) -> None:
    """Run `gpufrac kubernetes`."""
    if not (find_spec("kubernetes_asyncio") and find_spec("grpc")):
        raise GPUFracError("This needs gpufrac's `kubernetes` extra: pip install '.[kubernetes]'")
    import asyncio

    if arguments.part == "operator":
        from ..kubernetes import operator

        return asyncio.run(operator.run(_log()))
    from ..kubernetes import driver

    folders = Path(arguments.kubelet_dir).absolute(), Path(arguments.cdi_dir)
    settings = driver.Settings(_node(arguments), *folders, arguments.libraries, arguments.resync)
    asyncio.run(driver.run(settings, _log()))

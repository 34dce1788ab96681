"""Keeps kernels under the gate, whatever their kernelspecs set.

A kernelspec's `env` replaces LD_PRELOAD and LD_LIBRARY_PATH, and so would drop the gate. Run as a
module, this is papermill with that put right, which notebook jobs of release 1 rely on.
"""

from __future__ import annotations

import os
import runpy
from typing import Any

from jupyter_client.provisioning.local_provisioner import LocalProvisioner

from .common import environment

_launch = LocalProvisioner.launch_kernel


async def _launch_under_gate(self: LocalProvisioner, cmd: list[str], **options: Any) -> Any:
    variables = options.get("env") or os.environ
    # A restart uses the variables of the kernel's first start.
    if environment.lacks_its_share(variables) and not environment.lacks_its_share(os.environ):
        variables = environment.with_late_share(variables, os.environ)
    options["env"] = environment.keeping_gate(variables, os.environ)
    return await _launch(self, cmd, **options)


def keep_gate_in_kernels() -> None:
    """Make every kernel that this process launches keep the gate.

    jupyter_client has no hook here that holds for every kernelspec manager and provisioner.
    """
    LocalProvisioner.launch_kernel = _launch_under_gate  # type: ignore[method-assign]


if __name__ == "__main__":
    keep_gate_in_kernels()
    runpy.run_module("papermill", run_name="__main__", alter_sys=True)

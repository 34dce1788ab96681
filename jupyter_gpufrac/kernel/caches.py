"""Empties the frameworks' caches after a cell that ends above its guarantee.

PyTorch and CuPy keep the memory that a program has freed. A kernel that is parked with it would
wait as a burster, though what it needs may fit its guarantee. Neither is imported here.
"""

from __future__ import annotations

import os
import sys
from contextlib import suppress

from ..clients.http import Client
from ..errors import GPUFracError

BROKER_PATIENCE = 1.0


def _bursting() -> bool:
    """Not while this process is parked, since a free would then bring it back."""
    try:
        claim = Client(timeout=BROKER_PATIENCE).claim()
    except GPUFracError:
        return False
    own = (p for p in claim["processes"] if p["pid"] == os.getpid() and p["used"])
    on_gpu = any(process["state"] in ("active", "idle") for process in own)
    return on_gpu and claim["used"] + claim["parked"] > claim["guarantee"]


def empty_if_bursting() -> None:
    """Empty the caches if this kernel's claim is above its guarantee."""
    if not (os.environ.get("GPUFRAC_CLAIM") and _bursting()):
        return
    # Whatever goes wrong in a framework, the user's cell has gone well.
    with suppress(Exception):
        if sys.modules["torch"].cuda.is_initialized():
            sys.modules["torch"].cuda.empty_cache()
    with suppress(Exception):
        sys.modules["cupy"].get_default_memory_pool().free_all_blocks()

"""After a cell has run out of GPU memory, one line on what the limit is and how to get more."""

from __future__ import annotations

import re
import sys
from contextlib import suppress

from ..client import Client, Json
from ..units import format_size

BROKER_PATIENCE = 1.0
# As the driver, PyTorch, CuPy, Numba, JAX and TensorFlow put it.
_OUT_OF_MEMORY = re.compile(r"out.?of.?memory|ResourceExhausted|cudaErrorMemoryAllocation", re.I)
_ON_A_GPU = re.compile(r"cuda|gpu|cupy|jax|xla", re.I)


def _advice(claim: Json) -> str:
    held, limit = claim["used"] + claim["parked"], format_size(claim["limit"])
    line = f"Your GPU memory limit is {limit}, and you hold {format_size(held)}"
    kernels = sum(bool(p["used"] or p["parked"]) for p in claim["processes"])
    line += f" in {kernels} processes." if kernels > 1 else "."
    if claim["limit"] > claim["guarantee"]:
        line += f" Above {format_size(claim['guarantee'])} you get only what others leave."
    if claim["limit"] < claim["max_limit"]:
        return f"{line} For more, run `%gpufrac resize --limit {claim['max_limit'] >> 20}MiB`."
    return (
        f"{line} For more, free some, restart your server with a larger profile, or begin the cell "
        "with `%%gpufrac submit --gpu 1` to run it as a job."
    )


def explain(error: BaseException) -> None:
    with suppress(Exception):  # nothing here may add a traceback to the user's own
        text = f"{type(error).__module__} {type(error).__name__} {error}"
        if _OUT_OF_MEMORY.search(text) and _ON_A_GPU.search(text) and not Client().is_off:
            print(f"gpufrac: {_advice(Client(timeout=BROKER_PATIENCE).claim())}", file=sys.stderr)

"""After a cell has run out of GPU memory, one line that names the cause and what to do about it."""

from __future__ import annotations

import re
import sys
from contextlib import suppress
from typing import TYPE_CHECKING

from ..clients.http import Client
from ..common.units import MiB, format_size

if TYPE_CHECKING:
    from ..clients.wire import FreshClaim

BROKER_PATIENCE = 1.0
PAGE = 2 * MiB
# As the driver, PyTorch, CuPy, Numba, JAX and TensorFlow put it.
_OUT_OF_MEMORY = re.compile(r"out.?of.?memory|ResourceExhausted|cudaErrorMemoryAllocation", re.I)
_ON_A_GPU = re.compile(r"cuda|gpu|cupy|jax|xla", re.I)
_REQUEST = re.compile(r"allocat(?:e|ing) (\d[\d,.]*) ?(?:([KMGT])iB|bytes|B\b)")
_OTHER_WAYS = (
    "Free some memory, restart your server with a larger profile, or begin the cell with "
    "`%%gpufrac submit --gpu 1` to run it as a job."
)


def _requested(text: str) -> int:
    """The size of the allocation that failed, or 0 if the error does not say."""
    found = _REQUEST.search(text)
    if not found:
        return 0
    unit = 1024 ** " KMGT".index(found[2] or " ")
    return int(float(found[1].replace(",", "")) * unit)


def _typed(size: int) -> str:
    return format_size(size).replace(" ", "")


def _jax_ceiling() -> int:
    """JAX sizes its pool when it starts, and never makes it larger."""
    return int(sys.modules["jax"].local_devices()[0].memory_stats()["bytes_limit"])


def _at_the_limit(claim: FreshClaim, held: int, requested: int) -> str:
    line = (
        f"Your GPU memory limit is {format_size(claim['limit'])}, and you are using "
        f"{format_size(held)}"
    )
    processes = sum(bool(p["used"] or p["parked"]) for p in claim["processes"])
    line += f" in {processes} processes." if processes > 1 else "."
    if claim["limit"] < claim["max_limit"] and held + requested <= claim["max_limit"]:
        return f"{line} For more, run `%gpufrac resize --limit {_typed(claim['max_limit'])}`."
    return f"{line} {_OTHER_WAYS}"


def _taken_by_others(claim: FreshClaim, held: int, free: int, requested: int) -> str:
    guarantee = format_size(claim["guarantee"])
    if held + free + PAGE <= claim["guarantee"]:
        return (
            f"Programs that gpufrac cannot move are using this GPU, so only {format_size(free)} "
            f"more of your {guarantee} guarantee is free. Tell your administrator."
        )
    when = f"Above your guarantee of {guarantee}" if claim["guarantee"] else "With no guarantee"
    line = (
        f"You are using {format_size(held)}. {when} you can only borrow, and no more than "
        f"another {format_size(free)} can be lent to you now."
    )
    if claim.get("place") and held + max(free, requested) < claim["awaited"]:
        return f"{line} You are in line for a guarantee. Run the cell again when you have it."
    if claim["max_guarantee"] > max(claim["guarantee"], held + max(free, requested)):
        most = _typed(claim["max_guarantee"])
        limit = f" --limit {most}" if claim["limit"] < claim["max_guarantee"] else ""
        return f"{line} For a larger guarantee, run `%gpufrac resize {most}{limit}`."
    return f"{line} You can try again when others are idle. {_OTHER_WAYS}"


def _advice(claim: FreshClaim, requested: int, ceiling: int) -> str:
    """`ceiling` is the framework's own, or 0."""
    held = claim["used"] + claim["parked"]
    left = claim["limit"] - held
    free = claim.get("free", left)  # which an older broker does not give
    if free + PAGE <= left and free < (requested or left) <= left:
        return _taken_by_others(claim, held, free, requested)
    if ceiling and requested <= left and ceiling + 8 * PAGE < claim["limit"]:
        return (
            f"JAX stays within the {format_size(ceiling)} that it chose when it started, though "
            f"your limit is {format_size(claim['limit'])}. Restart the kernel to use it all, and "
            "leave XLA_PYTHON_CLIENT_MEM_FRACTION as gpufrac sets it."
        )
    if requested and requested + 16 * PAGE <= free and not ceiling:
        return f"{format_size(free)} of GPU memory is free for you now. Run the cell again."
    advice = _at_the_limit(claim, held, requested)
    if "resize" in advice and 0 < ceiling < claim["max_limit"] - 8 * PAGE:
        return (
            f"{advice} Then restart the kernel, because JAX keeps the limit that it started with."
        )
    return advice


def explain(error: BaseException) -> None:
    """Print the advice, if this error means that the GPU is out of memory."""
    with suppress(Exception):  # nothing here may add a traceback to the user's own
        text = f"{type(error).__module__} {type(error).__name__} {error}"
        if _OUT_OF_MEMORY.search(text) and _ON_A_GPU.search(text) and not Client().is_off:
            ceiling = 0
            with suppress(Exception):
                ceiling = _jax_ceiling() if "RESOURCE_EXHAUSTED" in text else 0
            claim = Client(timeout=BROKER_PATIENCE).claim()
            print(f"gpufrac: {_advice(claim, _requested(text), ceiling)}", file=sys.stderr)

"""Registers the magic, its completions and the hooks of a cell. The rest is imported on demand."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from typing import Any

from ..common.borrowed_packages import offer_packages


def install(shell: Any) -> None:
    """Add the magic and its hooks to a shell, unless they are there already."""
    from IPython.core.magic import needs_local_scope, no_var_expand

    if getattr(shell, "_gpufrac_installed", False):  # by the server, and then by %load_ext
        return
    shell._gpufrac_installed = True

    offer_packages()

    def gpufrac(line: str, cell: str | None = None, local_ns: dict[str, Any] | None = None) -> None:
        """Show your GPU share, or act on it. `%gpufrac help` lists how."""
        if not os.path.exists(__file__):
            return print("gpufrac has been uninstalled from this server.", file=sys.stderr)
        from .magics import run

        run(shell, line, cell, {**shell.user_ns, **(local_ns or {})})

    def complete(_: object, event: Any) -> list[str]:
        if not os.path.exists(__file__):
            return []
        from .magics import completions

        return completions(event.line, event.symbol)

    def before_cell() -> None:
        # Another thread sends the news that a cell has begun, and a flush waits for that thread. A
        # CUDA call that blocked with Python's lock held would keep the news from the server.
        with suppress(Exception):
            sys.stdout.flush()

    def after_cell(result: Any = None) -> None:
        if not os.path.exists(__file__):  # a kernel can outlive the package
            return
        if "torch" in sys.modules or "cupy" in sys.modules:
            from .caches import empty_if_bursting

            empty_if_bursting()
        if error := getattr(result, "error_in_exec", None):
            from .out_of_memory import explain

            explain(error)

    def before_exit(change: Any) -> None:
        # The kernel is about to delete its variables, which must not bring parked memory back.
        import ctypes

        with suppress(OSError, AttributeError):  # the gate is not loaded, or is an older one
            ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD).gpufrac_exiting()

    shell.observe(before_exit, "exit_now")
    shell.register_magic_function(no_var_expand(needs_local_scope(gpufrac)), "line_cell")
    shell.set_hook("complete_command", complete, re_key=r"\s*%%?gpufrac\s")
    shell.events.register("pre_execute", before_cell)
    shell.events.register("post_run_cell", after_cell)

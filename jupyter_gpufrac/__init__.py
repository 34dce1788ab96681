"""An elastic GPU manager for Jupyter.

Every module of this package is private. What is public is listed in docs/reference.md.
"""

from __future__ import annotations

import sys

__all__: list[str] = []


def _jupyter_server_extension_points() -> list[dict[str, object]]:
    from .server.extension import GPUFrac

    return [{"module": __name__, "app": GPUFrac}]


def load_ipython_extension(shell: object) -> None:
    """The server extension calls this in each kernel; elsewhere, `%load_ext jupyter_gpufrac`."""

    def gpufrac(line: str) -> None:
        """`%gpufrac` shows your GPU share; `%gpufrac help` lists what else it does."""
        from .magics import run  # not before it is used: every kernel starts through here

        run(line)

    def after_cell(result: object = None) -> None:
        if "torch" in sys.modules or "cupy" in sys.modules:
            from .caches import empty_if_bursting

            empty_if_bursting()

    shell.register_magic_function(gpufrac)  # type: ignore[attr-defined]
    shell.events.register("post_run_cell", after_cell)  # type: ignore[attr-defined]

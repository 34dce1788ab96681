"""An elastic GPU manager for Jupyter.

Every module of this package is private. What is public is listed in docs/reference.md.
"""

from __future__ import annotations

__all__: list[str] = []


def _jupyter_server_extension_points() -> list[dict[str, object]]:
    from .server.extension import GPUFrac

    return [{"module": __name__, "app": GPUFrac}]


def load_ipython_extension(shell: object) -> None:
    """The server extension calls this in each kernel; elsewhere, `%load_ext jupyter_gpufrac`."""

    def gpufrac(line: str) -> None:
        """`%gpufrac` shows your GPU share; `%gpufrac park` and `resume` move this kernel."""
        from .magics import run  # not before it is used: every kernel starts through here

        run(line)

    shell.register_magic_function(gpufrac)  # type: ignore[attr-defined]

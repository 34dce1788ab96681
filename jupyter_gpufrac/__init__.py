"""An elastic GPU manager for Jupyter.

The names in `__all__` are public, and docs/reference/reference.md describes them. Every module is
private.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.2.0"  # the build and the gate read it from here
__all__ = [
    "Executor",
    "GPUFracError",
    "cancel",
    "jobs",
    "keep",
    "logs",
    "park",
    "rerun",
    "resize",
    "resume",
    "share",
    "submit",
    "wait",
]

if TYPE_CHECKING:
    from .batch.executor import Executor
    from .errors import GPUFracError
    from .library import cancel, jobs, keep, logs, park, rerun, resize, resume, share, submit, wait
else:

    def __getattr__(name: str) -> object:
        """Not at import: every kernel and every command starts through here."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = {"GPUFracError": "errors", "Executor": "batch.executor"}.get(name, "library")
        return getattr(import_module(f".{module}", __name__), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]


def _jupyter_server_extension_points() -> list[dict[str, object]]:
    from .server.extension import GPUFrac

    return [{"module": __name__, "app": GPUFrac}]


def load_ipython_extension(shell: object) -> None:
    """Add `%gpufrac` to an IPython shell.

    The server extension calls this in each kernel; elsewhere, `%load_ext jupyter_gpufrac`.
    """
    from .kernel.hooks import install

    install(shell)

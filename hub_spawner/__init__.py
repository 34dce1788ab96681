"""JupyterHub spawners that give each server a guaranteed fraction of a GPU.

The names in `__all__` are public, and docs/reference/reference.md describes them. Every module is
private.
"""

from typing import TYPE_CHECKING

from . import _kubernetes, _slurm, _spawner, _startup
from ._service import admin_service

__all__ = [
    "GPUFracKubeMixin",
    "GPUFracMixin",
    "GPUFracSlurmMixin",
    "GPUFracSpawner",
    "admin_service",
]

if TYPE_CHECKING:
    from ._kubernetes import GPUFracKubeMixin
    from ._slurm import GPUFracSlurmMixin
    from ._spawner import GPUFracMixin, GPUFracSpawner
else:

    def __getattr__(name: str) -> type:
        """Not at import: a hub imports every spawner that is installed, before it has a config."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        _startup.check_config_soon()
        return next(vars(m)[name] for m in (_spawner, _slurm, _kubernetes) if name in vars(m))

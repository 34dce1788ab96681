"""JupyterHub spawners that give each server a guaranteed fraction of a GPU."""

from typing import TYPE_CHECKING

from . import _spawner, _startup
from ._service import admin_service

__all__ = ["GPUFracMixin", "GPUFracSpawner", "admin_service"]

if TYPE_CHECKING:
    from ._spawner import GPUFracMixin, GPUFracSpawner
else:

    def __getattr__(name: str) -> type:
        """Not at import: a hub imports every spawner that is installed, before it has a config."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        _startup.check_config_soon()
        return getattr(_spawner, name)

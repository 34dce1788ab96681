"""JupyterHub spawners that give each server a guaranteed fraction of a GPU."""

from ._spawner import GPUFracMixin, GPUFracSpawner

__all__ = ["GPUFracMixin", "GPUFracSpawner"]

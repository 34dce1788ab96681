"""Lets a Python with nothing installed import this package and cloudpickle, from the server's."""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from .environment import CLOUDPICKLES_FOLDER

PACKAGE = Path(__file__).absolute().parents[1]


class _Finder:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in ("jupyter_gpufrac", "cloudpickle"):
            return None
        folders = [str(PACKAGE.parent), os.environ.get(CLOUDPICKLES_FOLDER)]
        return PathFinder.find_spec(name, [folder for folder in folders if folder])


def offer_packages() -> None:
    """Offer the two packages last, so that a copy which is installed here is used first."""
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.append(_Finder())

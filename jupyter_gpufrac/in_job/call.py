"""Makes one call of an `Executor`, and leaves the result or the exception in its folder."""

from __future__ import annotations

import sys
import traceback
from pathlib import Path

from ..batch import pickles
from ..common.borrowed_packages import offer_packages


def _write(folder: Path, *outcome: object) -> None:
    """The kernel must never find half a result."""
    pickles.dump(outcome, folder / "unfinished")
    (folder / "unfinished").replace(folder / pickles.RESULT)


def _write_failure(folder: Path, error: BaseException) -> None:
    frames = error.__traceback__ and error.__traceback__.tb_next
    text = "".join(traceback.format_exception(type(error), error, frames))
    print(text, end="", file=sys.stderr)
    try:
        _write(folder, None, error, text)
        pickles.load(folder / pickles.RESULT)  # some exceptions can be pickled, but not rebuilt
    except Exception:
        _write(folder, None, RuntimeError(f"{type(error).__name__}: {error}"), text)


def main(given: str) -> None:
    """Run the call whose files are in this folder."""
    folder = Path(given)
    offer_packages()
    try:
        function, args, kwargs = pickles.read_given(folder)
        value = function(*args, **kwargs)
        try:
            _write(folder, value, None, "")
        except Exception as error:
            raise TypeError(f"The call's result cannot be sent back: {error}") from None
    except BaseException as error:
        _write_failure(folder, error)
        sys.exit(1)

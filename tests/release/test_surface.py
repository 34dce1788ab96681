"""What a release has made public stays public."""

from pathlib import Path

import pytest

from .surface import surface


@pytest.mark.gpus("1x512MiB,1xa100-40gb:mig")
def test_everything_that_release_1_made_public_is_still_there(machine):
    released = Path(__file__).with_name("surface_1.txt").read_text().splitlines()[1:]
    assert set(released) - surface(machine) == set()

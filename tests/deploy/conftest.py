import pytest

from tests.support.box import Box


@pytest.fixture
def box(machine):
    machine.folder.chmod(0o1777)  # several users work in it
    box = Box(machine)
    try:
        box.site = box.install("/opt/gpufrac")
        yield box
    finally:
        box.cut_power()

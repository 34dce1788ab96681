"""A student's first page works as it is written."""

import re
import textwrap

import pytest

from tests.support.docs import PAGES
from tests.support.jupyter import Server, pid_of

pytestmark = pytest.mark.any_driver


def test_the_first_notebook_gets_its_numbers_back(machine):
    page = PAGES["first-notebook.md"].read_text()
    setup = textwrap.dedent(re.search(r"```python\n(.*?) *```", page, re.S)[1])
    show, park, read = re.findall(r"Run `(.*?)`", page)
    machine.broker()
    kernel = Server(machine, "--GPUFrac.gpu_guarantee=0.5", lab=False).kernel()
    pid = pid_of(kernel)
    kernel.run(setup)
    assert "guarantee" in kernel.run(show).lower()
    kernel.run(park)
    assert pid not in machine.on_card()
    assert kernel.run(read) == "[1, 2, 3]"
    assert pid in machine.on_card()

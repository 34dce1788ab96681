"""binder/start, and the tour that it serves, as "Run All Cells" would run it."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest

from jupyter_gpufrac.local.jupyter_api import Kernel, call
from jupyter_gpufrac.local.stack import free_port
from tests.support.jupyter import LIGHT_LAB, TOKEN, answers
from tests.support.waiting import becomes, until

from .test_local import NO_DRIVER

BINDER = Path(__file__).parents[2] / "binder"


@pytest.mark.thorough
def test_the_tour_shows_a_handoff_and_nothing_is_left_running(machine):
    folder = shutil.copytree(BINDER, machine.folder / "binder")
    url = f"http://127.0.0.1:{(port := free_port())}"
    lab = (sys.executable, "-m", "jupyterlab", "--allow-root", "--no-browser", "--ip=127.0.0.1")
    options = (f"--port={port}", f"--IdentityProvider.token={TOKEN}", *LIGHT_LAB)
    # Binder is a hub, though not one with our spawner.
    added = NO_DRIVER | {"JUPYTERHUB_SERVICE_PREFIX": "/"}
    process, log = machine.start(folder / "start", *lab, *options, added=added, cwd=folder)
    until(lambda: answers(f"{url}/api/status"), "the server")
    cells = call(f"{url}/api/contents/tour.ipynb", TOKEN)["content"]["cells"]
    kernel = Kernel(url, TOKEN)
    shown = json.dumps(
        [kernel.run(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
    )
    story = [
        "Simulated GPU",
        "queued",
        "Parked",
        "running",
        "Nothing lost.",
        "paused",
        "result is right",
    ]
    assert sorted(story, key=shown.index) == story
    assert "Your own notebook has" in shown
    (offered,) = re.findall("`(%gpufrac submit .*?)`", cells[-1]["source"])
    kernel.run(offered)
    assert "step 5 of 5" in kernel.run("gpufrac.logs(gpufrac.wait(2)['id'])")
    process.terminate()
    process.wait()
    becomes(machine.processes, [])
    assert "Traceback" not in log.read_text()

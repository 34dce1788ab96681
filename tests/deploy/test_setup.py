"""docs/tutorials/setup.md, followed as it stands, and then used by a student with a Unix account."""

import json
import sys

import pytest

from jupyter_gpufrac.local.jupyter_api import Kernel, call
from jupyter_gpufrac.local.stack import free_port
from tests.support.docs import REPOSITORY, example
from tests.support.jupyter import TOKEN, answers
from tests.support.waiting import until

pytestmark = [pytest.mark.thorough, pytest.mark.gpus("4x512MiB")]
# Free ports, a proxy that needs no Node, and a token in place of a password.
ADDED = """
c.JupyterHub.port, c.JupyterHub.hub_port = {0}, {1}
c.ConfigurableHTTPProxy.api_url = "http://127.0.0.1:{2}"
c.ConfigurableHTTPProxy.command = [{python!r}, "-m", "jupyter_gpufrac.local.proxy"]
c.JupyterHub.api_tokens = {{{token!r}: "student"}}
c.Spawner.cmd = ["/opt/gpufrac/bin/python", "-m", "jupyterhub.singleuser"]
"""


def test_a_hub_with_three_profiles_and_a_class(box):
    ports = [free_port() for _ in range(4)]
    config = example("setup.md", "spawner_class", {"admin_service()": f"admin_service({ports[3]})"})
    config += ADDED.format(*ports, python=sys.executable, token=TOKEN)
    box.write("/etc/jupyterhub/jupyterhub_config.py", config)
    box.write("/etc/gpufrac.py", example("setup.md", "c.Broker.pools"))
    box.run("useradd", "--create-home", "student")
    said = box.run("bash", "-ec", f"cd {REPOSITORY}\n" + example("setup.md", "gpufrac doctor"))
    assert "class, overcommit 4, booked for students" in said
    box.start("bash", "-ec", example("setup.md", "jupyterhub --config"))

    hub = f"http://127.0.0.1:{ports[0]}"
    until(lambda: answers(f"{hub}/hub/api/user"), "the hub")
    call(f"{hub}/hub/api/users/student/server", TOKEN, "POST", {"gpu_profile": "class"})
    until(lambda: call(f"{hub}/hub/api/user", TOKEN)["server"])
    claim = json.loads(
        Kernel(f"{hub}/user/student", TOKEN).run(
            "import json, jupyter_gpufrac; print(json.dumps(jupyter_gpufrac.share()))"
        )
    )
    assert (claim["card"]["pool"], claim["guarantee"]) == (
        "class",
        claim["card"]["memory_usable"] // 4,
    )

"""The plugin over the real SystemdSpawner, from the install to the uninstall.

TLJH is not on PyPI. With --tljh its own spawner and hooks are used, and else a stand-in that also
makes the account inside `start` and shortens its name.
"""

import json

import pytest

from jupyter_gpufrac.local.jupyter_api import call
from tests.support.broker import JOB
from tests.support.docs import REPOSITORY
from tests.support.jupyter import IDENTITY, TOKEN, Hub, fill
from tests.support.waiting import becomes, until

pytestmark = pytest.mark.thorough

LONG_NAME = "a-student-whose-name-is-longer-than-unix-allows"
STAND_IN = """
import subprocess, systemdspawner, tljh_gpufrac as hooks
class UserCreatingSpawner(systemdspawner.SystemdSpawner):
    def start(self):
        self.username_template, self.disable_user_sudo = f"jupyter-{self.user.name}"[:31], True
        subprocess.run(["useradd", "--create-home", self.username_template])
        return super().start()
"""
REAL = """
from tljh.user_creating_spawner import UserCreatingSpawner
from tljh.utils import get_plugin_manager
hooks = get_plugin_manager().hook
"""
CONFIG = """
c.JupyterHub.spawner_class = UserCreatingSpawner
c.Spawner.cmd, c.Spawner.args = ["/opt/user/bin/python", "-m", "jupyterhub.singleuser"], []
c.SystemdSpawner.user_workingdir = c.Spawner.notebook_dir
c.SystemdSpawner.extra_paths = ["/opt/user/bin"]
hooks.tljh_custom_jupyterhub_config(c=c)
assert c.JupyterHub.services.pop()["name"] == "gpufrac"  # its port is fixed
"""


@pytest.fixture
def hub(request, box):
    box.user_site = box.install("/opt/user")
    plugin = ("install", "--quiet", "--no-deps", "--no-build-isolation", REPOSITORY / "deploy/tljh")
    box.run("/opt/gpufrac/bin/python", "-m", "pip", *plugin)
    if tljh := request.config.getoption("--tljh"):
        box.run("sh", "-c", "groupadd jupyterhub-users && groupadd jupyterhub-admins")
        box.run("cp", "-r", f"{tljh}/tljh", box.site)
    box.run(
        "/opt/gpufrac/bin/python", "-c", f"{REAL if tljh else STAND_IN}\nhooks.tljh_post_install()"
    )
    profiles = [{"slug": "half", "gpu_guarantee": 0.5}]
    return Hub(
        box, profiles, (REAL if tljh else STAND_IN) + CONFIG, interpreter="/opt/gpufrac/bin/python"
    )


def test_from_a_first_login_to_an_uninstall_under_live_kernels(machine, box, hub):
    assert box.status()["mode"] == "observe"
    hub.spawn("early")
    assert hub.kernel("early").run("import os; 'GPUFRAC_CLAIM' in os.environ") == "False"
    box.configure()
    box.run("systemctl", "restart", "gpufrac")

    hub.spawn(LONG_NAME)
    kernel = hub.kernel(LONG_NAME)
    identity = fill(kernel, 200 * 2**20)
    account = kernel.run("import pwd; print(pwd.getpwuid(os.getuid()).pw_name)")
    assert (account.startswith("jupyter-a-student"), len(account) <= 32) == (True, True)
    assert [claim["user"] for claim in box.status()["claims"]] == [LONG_NAME]
    assert "/opt/user/" in kernel.run("import _gpufrac; _gpufrac.__file__")
    (machine.folder / "job.py").write_text(
        "import os; os.system('id -un; grep NoNewP /proc/self/status')" + JOB
    )
    kernel.run("%gpufrac submit --gpu 0.8 python job.py")
    said = until(lambda: "working" in (log := box.run("gpufrac", "logs", "1")) and log)
    assert said.split()[:3] == [account, "NoNewPrivs:", "1"]
    assert kernel.run(IDENTITY) == identity
    becomes(lambda: box.status()["jobs"][0]["state"], "running")

    assert "no room" in box.run("gpufrac", "disable", check=False)
    (machine.folder / "finish").touch()
    box.run("gpufrac", "wait", "1")
    assert "can be stopped" in box.run("gpufrac", "disable")
    box.run("systemctl", "disable", "--now", "gpufrac", "gpufrac-jobs")
    box.run(
        "rm",
        "-r",
        f"{box.site}/jupyter_gpufrac",
        f"{box.user_site}/jupyter_gpufrac",
        "/opt/user/etc",
    )

    assert kernel.run(IDENTITY) == identity
    assert kernel.run("Array(gpu, 200 * 2**20).free(); print('past its limit')") == "past its limit"
    assert kernel.run("!echo a child starts cleanly") == "a child starts cleanly"
    assert kernel.run("%gpufrac") == "gpufrac has been uninstalled from this server."
    assert fill(hub.kernel(LONG_NAME), 260 * 2**20)
    assert call(f"{hub.url}/user/{LONG_NAME}/api/status", TOKEN)["kernels"] == 2


@pytest.mark.parametrize(
    ("origin", "asked"),
    [
        (None, "jupyter-gpufrac==7"),
        ({"url": "file:///srv/clone", "dir_info": {}}, "file:///srv/clone"),
        (
            {"url": "file:///srv/r", "vcs_info": {"vcs": "git", "commit_id": "c0"}},
            "git+file:///srv/r@c0",
        ),
    ],
)
def test_the_users_environment_gets_the_package_from_where_the_hubs_did(machine, origin, asked):
    (about := machine.folder / "site/jupyter_gpufrac-7.dist-info").mkdir()
    (about / "METADATA").write_text("Name: jupyter-gpufrac\nVersion: 7\n")
    if origin:
        (about / "direct_url.json").write_text(json.dumps(origin))
    code = "import tljh_gpufrac; print(*tljh_gpufrac.tljh_extra_user_pip_packages())"
    assert (
        machine.run("python", "-Bc", code, cwd=REPOSITORY / "deploy/tljh").stdout.strip() == asked
    )

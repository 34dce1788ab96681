"""Beside the real jupyterhub-idle-culler, set up as TLJH sets it up, with shorter times."""

import pytest
import websocket

from tests.support.jupyter import TOKEN, Hub, fill
from tests.support.waiting import until

pytestmark = [pytest.mark.thorough, pytest.mark.gpus("3x512MiB")]

CULLER = """
import os, sys
marked = {"GPUFRAC_SOCKET": os.environ["GPUFRAC_SOCKET"]}  # so that it is ended with the test
command = [sys.executable, "-m", "jupyterhub_idle_culler", "--timeout=15", "--cull-every=1"]
c.JupyterHub.services.append({"name": "cull-idle", "admin": True, "command": command, "environment": marked})
c.Spawner.environment["JUPYTERHUB_ACTIVITY_INTERVAL"] = "1"
"""
WORK = """
from cuda.bindings import driver
def work():
    driver.cuCtxSetCurrent(gpu.context)
    while True:
        gpu.spin(0.001), gpu.wait(), time.sleep(0.2)
threading.Thread(target=work).start()
"""


def test_work_and_waiting_keep_a_server_an_open_widget_does_not_and_jobs_outlive_it(machine):
    broker = machine.broker()
    hub = Hub(machine, [{"slug": "own-card", "gpu_guarantee": 0.6}], CULLER)
    kernels = {}
    for user in ("works", "waits", "watches"):
        hub.spawn(user)
        kernels[user] = hub.kernel(user)
        fill(kernels[user], 2**20)
        if user != "watches":
            kernels[user].run(WORK)
        if user == "waits":
            restore = machine.fault("in-Restore", "hang")
            broker.client.move("park", broker.claims()[-1]["id"], wait=False)
            restore.struck()
    job = kernels["watches"].run(
        "import jupyter_gpufrac as g\n"
        "int(g.submit(['sh', '-c', 'until [ -e go ]; do sleep 0.1; done'], gpu=0.1)['id'])"
    )
    widget = websocket.create_connection(
        f"{hub.url.replace('http', 'ws')}/user/watches/gpufrac/api/updates",
        header={"Authorization": f"token {TOKEN}"},
    )
    assert "claim" in widget.recv()
    # The others ran their last cells earlier, so they would have gone first.
    until(lambda: not hub.servers("watches"))
    assert [bool(hub.servers(user)) for user in ("works", "waits")] == [True, True]
    until(lambda: [claim["user"] for claim in broker.claims()] == ["works", "waits"])
    assert broker.client.job(job)["state"] == "running"
    (machine.folder / "go").touch()
    assert broker.client.job(job, "ended")["state"] == "done"

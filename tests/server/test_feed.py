"""What the server tells the widget, and what it writes under a cell that waits."""

import json
import os
import re
from urllib.error import HTTPError

import pytest
import websocket

from jupyter_gpufrac.clients.http import own_socket
from jupyter_gpufrac.local.jupyter_api import call
from tests.support.jupyter import TOKEN, Server

pytestmark = pytest.mark.thorough

THREE_WAITS = """
import os, time
from IPython.display import clear_output
for turn in range(3):
    while not os.path.exists("go on"):
        time.sleep(0.01)
    os.remove("go on")
    if turn == 2:
        clear_output()
    gpufrac.park(), gpu.spin(0), gpu.wait()
"""


def next_state(updates, wanted):
    while not wanted(state := json.loads(updates.recv())):
        pass
    return state


@pytest.mark.skipif(os.path.exists(own_socket()), reason="a running broker would be asked instead")
def test_a_damaged_connection_file_is_named_and_the_feed_outlives_it(machine):
    saved = machine.folder / "config/gpufrac_hub.json"
    saved.parent.mkdir()
    saved.write_text('{"hub": ')
    # This is the address at which the mended file points: a server with a broker, as on a hub.
    machine.broker()
    far = Server(machine, lab=False)
    server = Server(machine, added={"GPUFRAC_SOCKET": None}, lab=False)
    updates = websocket.create_connection(
        f"{server.url.replace('http', 'ws', 1)}/gpufrac/api/updates",
        60,
        header={"Authorization": f"token {TOKEN}"},
        http_no_proxy=["127.0.0.1"],
    )
    assert f"{saved} is damaged" in next_state(updates, lambda state: state["problem"])["problem"]
    with pytest.raises(HTTPError) as refused:
        call(f"{server.url}/gpufrac/api/park", TOKEN, "POST", {})
    assert f"{saved} is damaged" in json.load(refused.value)["message"]

    mended = saved.with_name("mended")
    mended.write_text(json.dumps({"hub": far.url, "server": far.url, "token": TOKEN}))
    mended.replace(saved)
    assert next_state(updates, lambda state: state["link"] == "up")["problem"] == ""
    updates.close()
    assert "Traceback" not in server.log


def test_the_waits_of_a_cell_share_one_line_until_the_cell_clears_its_output(machine):
    machine.broker(idle_after=600)
    kernel = Server(machine, "--GPUFrac.gpu_guarantee=0.5", lab=False).kernel()
    kernel.run("import jupyter_gpufrac as gpufrac; from tour_gpu import *; gpu = Gpu()")
    shown = []

    def wait_once():
        fault = machine.fault("in-Restore", "hang")
        (machine.folder / "go on").touch()
        for text in ("Bringing", "Waited"):
            while True:
                message = json.loads(kernel.socket.recv())
                if message["content"].get("metadata") == {"gpufrac": "wait"}:
                    shown.append((message["msg_type"], message["content"]["data"]["text/plain"]))
                    if text in shown[-1][1]:
                        break
            fault.lift()
        return float(re.search(r"[\d.]+", shown[-1][1])[0])

    kernel.begin(THREE_WAITS)
    first, both = wait_once(), wait_once()
    assert both > first
    assert [kind for kind, _ in shown].count("display_data") == 1
    wait_once()
    assert [kind for kind, _ in shown].count("display_data") == 2

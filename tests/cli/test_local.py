"""`gpufrac up` and `gpufrac demo`, on a machine with no driver."""

import json
import os
import re
import signal
import struct
from http.cookiejar import CookieJar
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

import pytest
import websocket

from jupyter_gpufrac.local.jupyter_api import Kernel, call
from tests.support.machine import GPUFRAC
from tests.support.waiting import until

NO_DRIVER = {"GPUFRAC_SIM": None, "GPUFRAC_DRIVER_DIR": None}
BINARY = "v1.kernel.websocket.jupyter.org"


def run_in_binary(kernel, code):
    """As JupyterLab does. Gives all the frames that come back until the cell's reply."""
    url = f"{kernel.url.replace('http', 'ws', 1)}/channels"
    link = websocket.create_connection(
        url,
        60,
        header={"Authorization": f"token {kernel.token}"},
        subprotocols=[BINARY],
        http_no_proxy=["127.0.0.1"],
    )
    header = {"msg_id": "1", "msg_type": "execute_request", "session": "", "version": "5.3"}
    parts = [
        b"shell",
        *(json.dumps(p).encode() for p in (header, {}, {}, {"code": code, "silent": False})),
    ]
    offsets = [8 * 7 + sum(map(len, parts[:count])) for count in range(6)]
    link.send_binary(struct.pack("<7Q", 6, *offsets) + b"".join(parts))
    while b"execute_result" not in (frame := link.recv()):
        pass
    link.close()
    return frame


def type_in_a_terminal(server, token, command):
    name = call(f"{server}/api/terminals", token, "POST", {})["name"]
    link = websocket.create_connection(
        f"{server.replace('http', 'ws', 1)}/terminals/websocket/{name}",
        60,
        header={"Authorization": f"token {token}"},
        http_no_proxy=["127.0.0.1"],
    )
    link.send(json.dumps(["stdin", f"{command}\r"]))
    link.close()


@pytest.mark.thorough
def test_up_serves_the_tour_behind_its_link_and_ctrl_c_leaves_nothing(machine):
    login = {"LOGNAME": "CAMPUS\\Élève Two@example.org", "SHELL": "/bin/bash", "PATH": os.defpath}
    added = NO_DRIVER | login | {"HOME": str(machine.folder)}
    process, log = machine.start(GPUFRAC, "up", "--no-browser", "--port=0", added=added)
    link, hub, token = until(
        lambda: re.search(r"((http://127\S+)/hub/login\S+token=(\w+))", log.read_text())
    ).groups()
    assert "SIMULATED" in log.read_text()
    browser = build_opener(ProxyHandler({}), HTTPCookieProcessor(CookieJar()))
    for wrong in (f"{hub}/", f"{link}0", f"{hub}/hub/login?token="):
        with pytest.raises(HTTPError, match="403"):
            browser.open(wrong)
    assert "0.5 guaranteed" in browser.open(link).read().decode()
    listening = {
        c.laddr.ip for p in machine.processes() for c in p.net_connections() if c.status == "LISTEN"
    }
    assert listening == {"127.0.0.1"}

    name = call(f"{hub}/hub/api/user", token)["name"]
    assert name == "campus-élève-two@example.org"
    user = quote(name, safe="@")
    call(f"{hub}/hub/api/users/{user}/server", token, "POST", {"gpu_profile": "half"})
    until(lambda: call(f"{hub}/hub/api/user", token)["server"])
    kernel = Kernel(f"{hub}/user/{user}", token)
    assert len(run_in_binary(kernel, "'x' * 12_000_000")) > 12_000_000
    tour = call(f"{hub}/user/{user}/api/contents/gpufrac-tour/tour.ipynb", token)["content"]
    first_step = next(cell["source"] for cell in tour["cells"] if "= Array(" in cell["source"])
    kernel.run("%cd gpufrac-tour")
    assert kernel.run(first_step) == kernel.run(first_step)
    assert "<title>JupyterLab" in browser.open(f"{hub}/user/{user}/lab").read().decode()
    type_in_a_terminal(f"{hub}/user/{user}", token, "gpufrac status > out 2>&1; mv out said")
    until((machine.folder / "said").exists)
    assert "Simulated GPU" in (machine.folder / "said").read_text()
    kernel.run("!gpufrac submit --gpu 0.5 -- sleep 600")
    until(lambda: "sleep" in [p.name() for p in machine.processes()])

    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 0
    assert machine.processes() == []
    assert "Traceback" not in log.read_text()


def test_the_demo_holds(machine):
    ran = machine.gpufrac("demo", added=NO_DRIVER)
    assert ran.returncode == 0, ran.stderr
    assert "SIMULATED" in ran.stdout
    before, after = re.findall(r"pid \d+, checksum \w+", ran.stdout)
    assert before == after
    assert "notebook active, job paused" in ran.stdout
    assert "The result is right" in ran.stdout

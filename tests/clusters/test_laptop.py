"""Two Jupyter servers, of which only the hub's has a driver, and a network that can be cut."""

import json
import os
import socket
import stat
import threading
from contextlib import ExitStack, closing, suppress
from urllib.error import HTTPError

import pytest
import websocket
from playwright.sync_api import expect

from jupyter_gpufrac.local.jupyter_api import call
from tests.support.browser import Lab, chromium, write_notebook
from tests.support.docs import example
from tests.support.jupyter import IDENTITY, TOKEN, Hub, Server, fill
from tests.support.machine import Machine
from tests.support.waiting import PATIENCE, becomes, until

pytestmark = pytest.mark.thorough
PROFILES = [{"slug": "cpu"}, {"slug": "half", "gpu_guarantee": 0.5}]


class Network:
    """Leads to one port on loopback, while it is up."""

    def __init__(self, port, exits):
        self.up, self._open, self._port = True, [], port
        self._listener = exits.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while near := self._listener.accept()[0]:
                if not self.up:
                    near.close()
                    continue
                self._open += [near, far := socket.create_connection(("127.0.0.1", self._port))]
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    def cut(self):
        self.up = False
        while self._open:
            with suppress(OSError), self._open.pop() as end:
                end.shutdown(socket.SHUT_RDWR)


@pytest.fixture(scope="module")
def broker(module_machine):
    return module_machine.broker(idle_after=1)


@pytest.fixture(scope="module")
def hub(module_machine, broker):
    return Hub(module_machine, PROFILES, "c.Spawner.args.append('--ServerApp.log_level=DEBUG')")


@pytest.fixture
def laptop(hub, tmp_path_factory):
    with ExitStack() as exits:
        own = Machine(folder := tmp_path_factory.mktemp("laptop"), None, exits)
        own.environment |= {"GPUFRAC_SOCKET": "", "HOME": str(folder)}
        own.network = Network(int(hub.url.rpartition(":")[2]), exits)
        yield own


def token_for(hub, user, **more):
    hub.add_user(user)
    return hub.api(f"users/{user}/tokens", "POST", more)


def connect(laptop, token, *options):
    return laptop.gpufrac(
        "connect", f"{laptop.network.url}/hub/home", *options, input=f"{token}\r\n"
    )


def test_kernels_magics_and_jobs_run_on_the_pool_and_outlast_the_network(hub, broker, laptop):
    token = token_for(hub, "student")["token"]
    typed = example("laptop.md", "gpufrac connect", {"https://hub.example.org": laptop.network.url})
    connected = laptop.run("bash", "-c", typed.splitlines()[0], input=f"{token}\n")
    assert "guarantee   251 MiB (50%)" in connected.stdout, connected.stderr
    assert stat.S_IMODE(os.stat(laptop.folder / "config/gpufrac_hub.json").st_mode) == 0o600
    assert laptop.run("python", "-c", "import ctypes; ctypes.CDLL('libcuda.so.1')").returncode
    server = Server(laptop, "--debug")
    kernel = server.kernel()
    identity = fill(kernel, 180 * 2**20)
    assert "Parked 18" in kernel.run("%gpufrac park")
    assert [
        claim["state"] for claim in json.loads(laptop.gpufrac("status", "--json").stdout)["claims"]
    ] == ["parked"]

    job = laptop.gpufrac(
        "submit",
        "--gpu",
        "0.8",
        "--",
        "python",
        "-c",
        "from tour_gpu import *; print(Gpu().memory()[1] >> 20)",
    ).stdout.strip()
    assert laptop.gpufrac("wait", job).returncode == 0
    assert laptop.gpufrac("logs", job).stdout == "401\n"
    assert "student" in laptop.gpufrac("jobs").stdout
    assert "no command 'nothing'" in laptop.gpufrac("submit", "--gpu", "0.1", "nothing").stderr
    assert "gpufrac submit" in laptop.gpufrac("run", "--gpu", "0.1", "true").stderr
    assert "Only administrators" not in laptop.gpufrac("keep", "off").stderr

    running = kernel.begin(
        "open('begun', 'w')\nwhile not os.path.exists('go'): time.sleep(0.02)\nprint('meanwhile'); open('ended', 'w');"
    )
    until((broker.machine.folder / "begun").exists)
    laptop.network.cut()
    assert "does not answer" in laptop.gpufrac("jobs").stderr
    becomes(
        lambda: call(f"{hub.url}/user/student/api/kernels/{kernel.id}", TOKEN)["connections"], 0
    )
    typed = kernel.begin(IDENTITY)
    (broker.machine.folder / "go").touch()
    until((broker.machine.folder / "ended").exists)
    with pytest.raises(HTTPError) as refused:
        call(f"{server.url}/api/kernels", TOKEN)
    assert "Your kernels and jobs go on" in json.load(refused.value)["message"]
    laptop.network.up = True
    assert (kernel.output(running), kernel.output(typed)) == ("meanwhile", identity)

    with suppress(Exception):
        commands = [" ".join(p.cmdline()) for m in (laptop, broker.machine) for p in m.processes()]
    logs = [path.read_text() for m in (laptop, broker.machine) for path in m.folder.glob("*.log")]
    assert not [
        text for text in (*commands, *logs, connected.stdout, connected.stderr) if token in text
    ]
    assert "this machine" in laptop.gpufrac("connect", "--undo").stdout
    assert "No broker answers" in laptop.gpufrac("jobs").stderr
    hub.stop_server("student")


def test_the_widget_works_and_tells_of_a_token_that_has_expired(hub, broker, laptop, request):
    made = token_for(hub, "visitor")
    assert connect(laptop, made["token"], "--profile", "half").returncode == 0
    write_notebook(
        laptop.folder / "own.ipynb",
        "from tour_gpu import *\ndata = Array(Gpu(), 2**27)\nprint('filled')",
    )
    server = Server(laptop)
    with chromium() as browser:
        (page := browser.new_page()).goto(f"{server.url}/lab/tree/own.ipynb?token={TOKEN}")
        expect(page.get_by_text("| Idle")).to_be_visible()
        expect((lab := Lab(page)).run(0)).to_contain_text("filled")
        lab.item.click()
        lab.button("Park own.ipynb").click()
        expect(lab.state).to_have_text("parked")
        until(lambda: any(c["parked"] for c in broker.claims() if c["user"] == "visitor"))
        hub.api(f"users/visitor/tokens/{made['id']}", "DELETE")
        hub.stop_server("visitor")
        expect(lab.panel).to_contain_text("it is wrong, or has expired")
        if folder := request.config.getoption("--screenshots"):
            page.screenshot(path=f"{folder}/laptop.png")
    assert "it is wrong, or has expired" in laptop.gpufrac("jobs").stderr
    with pytest.raises(HTTPError) as refused:
        server.kernel()
    assert "it is wrong, or has expired" in json.load(refused.value)["message"]
    assert connect(laptop, token_for(hub, "visitor")["token"], "--profile", "cpu").returncode == 0
    assert server.kernel().run("1 + 1") == "2"  # with no restart
    hub.stop_server("visitor")
    assert "has stopped. Run `gpufrac connect`" in laptop.gpufrac("jobs").stderr


def test_a_pages_first_try_cannot_take_the_kernel_from_its_second(hub, laptop):
    """JupyterLab gives up its first websocket, but a busy server may not have noticed yet."""
    assert connect(laptop, token_for(hub, "hasty")["token"], "--profile", "cpu").returncode == 0
    kernel = Server(laptop).kernel()
    url = f"{kernel.url.replace('http', 'ws', 1)}/channels?session_id=twice&token={TOKEN}"
    protocol = {"Sec-WebSocket-Protocol": "v1.kernel.websocket.jupyter.org"}
    with closing(websocket.create_connection(url, header=protocol, http_no_proxy=["127.0.0.1"])):
        kernel.socket = websocket.create_connection(url, PATIENCE, http_no_proxy=["127.0.0.1"])
        assert kernel.run("1 + 1") == "2"
        assert f"Replacing stale connection: {kernel.id}" not in hub.log
    hub.stop_server("hasty")


def test_what_is_wrong_with_a_connection_is_named_and_nothing_is_saved(hub, laptop):
    token, brief = token_for(hub, "other")["token"], token_for(hub, "other", expires_in=1)["token"]
    until(lambda: "has expired" in connect(laptop, brief, "--profile", "none").stderr)
    for done, cause in [
        (connect(laptop, "not-the-token"), "it is wrong, or has expired"),
        (connect(laptop, ""), "That is not a token"),
        (connect(laptop, token, "--profile", "huge"), "Choose one of: cpu, half"),
        (laptop.gpufrac("connect", "ftp://x", input=token), "not a hub's address"),
        (laptop.gpufrac("connect"), "address is missing"),
    ]:
        assert cause in done.stderr
        assert token not in done.stderr
    assert not (laptop.folder / "config/gpufrac_hub.json").exists()

"""Nothing that is written to the socket harms the broker, or another user."""

import json
import os
import signal
import socket

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jupyter_gpufrac.broker.api.routes import PRIVATE, PUBLIC
from jupyter_gpufrac.broker.gate.link import Report
from jupyter_gpufrac.clients.http import Client
from jupyter_gpufrac.errors import BadInput, GPUFracError
from tests.support.waiting import until

from .test_users import FIRST, as_user

MiB = 2**20
KEYS = "size limit compute compute_limit priority burst key user idle_after max_keep start_timeout pid kernels kernel seconds shares guaranteed restartable name exit_code busy last_at cell_at cwd environment umask"
ODD = st.sampled_from(
    [
        "0.1",
        "1",
        "-1",
        "nan",
        "1e999",
        "\0",
        "\ud800",
        "٣",
        "",
        0,
        -1,
        2**64,
        0.5,
        1e308,
        True,
        None,
    ]
)
VALUES = st.recursive(
    ODD,
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=4)
    ),
    max_leaves=5,
)
BODIES = VALUES | st.dictionaries(st.sampled_from(KEYS.split()), ODD | VALUES, max_size=4).map(
    lambda body: {"size": "0.1", "kernel": False} | body
)
PATHS = [
    path
    for path in dict.fromkeys(route.pattern for route in (*PUBLIC, *PRIVATE))
    if path not in ("/gate/1", "/release") and "gpus" not in path
]


@pytest.fixture(scope="module")
def broker(module_machine):
    return module_machine.broker(idle_after=600)


@pytest.fixture(scope="module")
def own(broker):
    return broker.claim(0.2)


@pytest.fixture(scope="module")
def neighbour_is_well(broker, own):
    program = broker.claim(0.5).program()
    checksum = program.fill("MiB")

    def check():
        assert program("Array(gpu, 230 * MiB).free(); data.checksum()") == checksum
        assert "Traceback" not in broker.log, broker.log[-3000:]
        return True

    return check


def connect(broker, request):
    link = socket.socket(socket.AF_UNIX)
    link.settimeout(60)
    link.connect(broker.machine.socket)
    link.sendall(request)
    return link


def gate(broker, claim, query=""):
    secret = claim.environment["GPUFRAC_CLAIM"]
    return connect(
        broker,
        f"GET /gate/1{query} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {secret}\r\n\r\n".encode(),
    )


def line(**fields):
    return " ".join(map(str, Report(**fields))).encode() + b"\n"


@pytest.mark.thorough
def test_any_request_gets_an_answer_that_is_no_crash(broker, own, neighbour_is_well):
    @settings(max_examples=500)
    @given(
        st.sampled_from(PATHS),
        st.sampled_from(["GET", "POST"]),
        st.sampled_from([own.id, "own", "1", "%ff"]),
        BODIES,
        ODD,
    )
    def ask(path, method, name, body, odd):
        query = "&".join(
            f"{key}={json.dumps(odd).strip(chr(34))}"
            for key in ("offset", "limit", "since", "user")
        )
        text = json.dumps(body).encode()
        head = f"{method} {path.replace('([^/]+)', name)}?{query} HTTP/1.0\r\nContent-Length: {len(text)}\r\n\r\n"
        with connect(broker, head.encode() + text) as link:
            assert int(link.recv(12)[9:]) < 500, broker.log[-2000:]

    ask()
    assert neighbour_is_well()


def test_whatever_a_gate_says_the_broker_and_its_neighbour_go_on(broker, own, neighbour_is_well):
    numbers = st.sampled_from([0, 0, 0, 1, 2, MiB, 500 * MiB, 2**63 - 1])
    reports = st.dictionaries(st.sampled_from(Report._fields), numbers, max_size=4)

    @settings(max_examples=150)
    @given(
        st.lists(reports.map(lambda fields: line(**fields)) | st.binary(max_size=600), max_size=5)
    )
    def say(lines):
        with gate(broker, own) as link:
            link.recv(100)
            link.sendall(b"".join([line(), *lines]))

    say()
    assert neighbour_is_well()


@pytest.mark.parametrize("lie", [{"used": 450 * MiB, "grant": 450 * MiB}, {"pinned": 1}])
@pytest.mark.parametrize("first", [b"", line()], ids=["at once", "later"])
def test_a_gate_that_claims_what_it_was_not_given_is_cut_off(
    broker, own, neighbour_is_well, first, lie
):
    with gate(broker, own) as link:
        link.sendall(first + line(**lie) * 2)
        until(lambda: not link.recv(4096))
    assert neighbour_is_well()


@pytest.mark.thorough
def test_a_gate_that_floods_holds_nobody_up(broker, own, neighbour_is_well):
    with gate(broker, own) as link:
        link.recv(100)
        link.sendall(line(worked=1) * 100_000)
        assert neighbour_is_well()


def test_a_request_that_is_too_large_is_refused_before_it_is_sent(broker):
    with pytest.raises(BadInput, match="over 4 MiB"):
        broker.client.submit(size="0.1", command=["x" * 5 * MiB])
    with connect(
        broker, b"POST /jobs HTTP/1.1\r\nHost: x\r\nContent-Length: 99999999\r\n\r\n"
    ) as link:
        assert link.recv(12) == b"HTTP/1.1 400"


def test_a_server_cannot_speak_for_a_process_that_it_did_not_start(machine):
    own = (broker := machine.broker()).claim(0.1)
    as_server = Client(broker.machine.socket, own.environment["GPUFRAC_CLAIM"])
    as_server.report_kernels([{"pid": 1, "busy": True, "cell_at": None, "last_at": None}])
    assert own["state"] == "idle"
    with pytest.raises(GPUFracError, match="kernels at most"):
        as_server.report_kernels([{"pid": pid, "busy": False} for pid in range(1001)])


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_a_gate_that_hangs_up_while_its_account_is_looked_up_is_no_error(
    broker, own, neighbour_is_well
):
    broker.process.send_signal(signal.SIGSTOP)
    for uid in range(FIRST, FIRST + 10):
        as_user(uid, lambda: gate(broker, own).close())
    broker.process.send_signal(signal.SIGCONT)
    broker.let_it_plan()
    assert neighbour_is_well()

"""Where the kernel's word on who is calling cannot be trusted. These tests need root."""

import os

import pytest

from jupyter_gpufrac.clients.http import Client
from jupyter_gpufrac.errors import Forbidden, GPUFracError
from tests.support.machine import GPUFRAC
from tests.support.outside import misreport_peers
from tests.support.waiting import until

from .test_users import FIRST, as_user

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")


def test_a_broker_that_is_told_wrong_uids_serves_only_root(machine):
    misreport_peers(machine, "uid")
    broker = machine.broker()
    assert broker.claim(0.5).program().fill(2**20)
    with pytest.raises(GPUFracError):
        as_user(FIRST, broker.client.status)
    assert "ONLY ROOT CAN USE THIS BROKER" in broker.log


def test_a_broker_that_is_told_wrong_pids_does_not_start(machine):
    misreport_peers(machine, "pid", "uid")
    ran = machine.gpufrac("broker", f"--Broker.state_dir={machine.folder / 'state'}")
    assert (ran.returncode, "cannot tell its callers apart" in ran.stderr) == (1, True)


@pytest.mark.thorough
def test_a_broker_in_a_user_namespace_refuses_accounts_from_outside_it(machine):
    if machine.run("unshare", "--map-root-user", "true").returncode:
        pytest.skip("needs user namespaces")
    state = f"--Broker.state_dir={machine.folder / 'state'}"
    _, log = machine.start("unshare", "--map-root-user", GPUFRAC, "broker", state)
    until(lambda: "Listening" in log.read_text())
    client = Client(machine.socket, secret="")
    assert client.status()["gpus"]
    with pytest.raises(Forbidden, match="user namespace"):
        as_user(FIRST, client.status)

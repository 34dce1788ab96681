"""Users are apart. These tests need root, to be several people."""

import json
import os
import pwd
import resource
import socket
import sqlite3
import subprocess
from contextlib import closing, suppress

import pytest

from jupyter_gpufrac import errors
from jupyter_gpufrac.clients.http import Client
from tests.support.waiting import until

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")

FIRST, SECOND = pwd.getpwnam("nobody").pw_uid, 54321  # the second has no account


def as_user(uid, act, root="/"):
    """What `act` gives or raises in a fork of this process that has become that user."""
    read, write = os.pipe()
    if not (child := os.fork()):
        try:
            os.chroot(root)
            os.setgroups([])
            os.setgid(uid)
            os.setuid(uid)
            try:
                answer = [None, act()]
            except errors.GPUFracError as error:
                answer = [type(error).__name__, str(error)]
            os.write(write, json.dumps(answer).encode())
        finally:
            os._exit(0)
    os.close(write)
    with open(read) as pipe:
        kind, value = json.load(pipe)
    os.waitpid(child, 0)
    if kind:
        raise getattr(errors, kind)(value)
    return value


@pytest.fixture(scope="module")
def broker(module_machine):
    return module_machine.broker()


def submit(broker, uid, *command, cwd="/", guaranteed=False):
    setting = {"cwd": cwd, "environment": {"PATH": os.defpath}, "umask": 0o027}
    request = {"size": "0.1", "guaranteed": guaranteed, "command": command, "setting": setting}
    return as_user(uid, lambda: broker.client.submit(**request))["id"]


def outcome(broker, job):
    return broker.client.job(job, "ended")["exit_code"], broker.client.logs(job).decode()


@pytest.mark.parametrize("uid", [FIRST, SECOND])
def test_a_job_runs_as_its_owner_with_no_group_of_roots(broker, uid):
    exit_code, output = outcome(broker, submit(broker, uid, "sh", "-c", "id -u; id -G; umask"))
    # A loader that cannot read the gate, as under root's home folder, says so first.
    assert (exit_code, output.splitlines()[-3:]) == (0, [str(uid), str(uid), "0027"])


def test_a_job_cannot_start_in_a_folder_that_its_owner_may_not_enter(broker):
    exit_code, output = outcome(
        broker, submit(broker, FIRST, "true", cwd=f"{broker.state_dir}/jobs")
    )
    assert exit_code == 126
    assert "Permission denied" in output


def test_a_job_is_seen_and_touched_by_its_owner_alone(broker):
    job = submit(broker, FIRST, "sleep", "600")
    assert job not in [j["id"] for j in as_user(SECOND, broker.client.status)["jobs"]]
    assert as_user(SECOND, broker.client.status)["claims"] == []
    for act in (broker.client.job, broker.client.logs, broker.client.cancel):
        with pytest.raises(errors.NotFound, match="You have no job"):
            as_user(SECOND, lambda act=act: act(job))
    assert as_user(FIRST, lambda: broker.client.cancel(job))["user"] == "nobody"


def test_users_who_share_a_uid_are_told_apart_by_their_claims_secret(module_machine, broker):
    claims = [broker.claim(0.1, user=user, key=user, start_timeout=600) for user in ("one", "two")]
    one, two = (Client(module_machine.socket, c.environment["GPUFRAC_CLAIM"]) for c in claims)
    assert [c["user"] for c in as_user(SECOND, one.status)["claims"]] == ["one"]
    assert [c["user"] for c in as_user(SECOND, two.status)["claims"]] == ["two"]
    with pytest.raises(errors.NotFound):
        as_user(SECOND, lambda: two.move("park", claims[0].id))
    with pytest.raises(errors.NotFound):  # the secret is of no use to another uid
        as_user(FIRST, one.claim)


def test_only_admins_hand_out_or_release_guarantees(broker):
    with pytest.raises(errors.Forbidden, match="leave out --guaranteed"):
        submit(broker, FIRST, "true", guaranteed=True)
    for act in (
        lambda: broker.client.create_claim(size="0.1"),
        lambda: broker.client.create_claim(size="0.1", user="another"),
        lambda: broker.client.release_claim("one"),
    ):
        with pytest.raises(errors.Forbidden, match="Only the hub and administrators"):
            as_user(FIRST, act)


def test_an_account_can_be_made_an_admin(machine):
    broker = machine.broker(admin_users="nobody")
    assert as_user(FIRST, lambda: broker.client.create_claim(size="0.1"))["user"] == "nobody"


def test_the_ledger_and_logs_are_closed_to_users(broker):
    outcome(broker, submit(broker, FIRST, "true"))
    paths = [broker.state_dir, *broker.state_dir.rglob("*")]
    readable = [p for p in paths if not subprocess.run(["test", "-r", p], user=FIRST).returncode]
    assert {path.relative_to(broker.state_dir).parts[0] for path in readable} == {"gate"}


def test_only_an_admin_raises_a_priority_and_anyone_lowers_theirs(broker):
    def ask(priority):
        request = {"size": "0.1", "guaranteed": False, "command": ["true"], "priority": priority}
        return as_user(FIRST, lambda: broker.client.submit(**request))

    with pytest.raises(errors.Forbidden, match="Priority 1 is above the 0 that you may set"):
        ask("1")
    assert ask("-1")["state"] == "queued"


def test_a_user_can_neither_resize_anothers_claim_nor_see_their_strays(module_machine, broker):
    claim, outsider = broker.claim(0.1), module_machine.program()
    outsider("Gpu()")
    until(lambda: broker.client.status()["strays"])
    assert as_user(FIRST, broker.client.status)["strays"] == []
    with pytest.raises(errors.NotFound):
        as_user(FIRST, lambda: claim.resize(size=0.05))
    outsider.kill()


def test_history_and_metrics_are_each_users_own_and_draining_is_for_admins(broker):
    outcome(broker, submit(broker, FIRST, "true"))
    outcome(broker, submit(broker, SECOND, "true"))
    seen = as_user(FIRST, lambda: broker.client.events() + broker.client.usage())
    assert {row["user"] for row in seen} == {"nobody"}
    for act in (
        lambda: broker.client.usage(user="root"),
        lambda: broker.client.drain("0"),
        broker.client.disable,
        lambda: broker.client.book(pool="default", group="mine", start="now", seconds=60),
        lambda: broker.client.cancel_booking("any"),
        lambda: broker.client.create_claim(size="0.1", groups=["staff"]),
        lambda: broker.client.send("GET", "/metrics").decode(),
    ):
        with pytest.raises(errors.Forbidden):
            as_user(FIRST, act)


def test_a_quota_bounds_guarantees_priority_and_jobs(machine):
    quotas = {"*": {"jobs": 2}, "nobody": {"guarantee": 0.25, "priority": 1}}
    (config := machine.folder / "quotas.JSON").write_text(
        json.dumps({"Broker": {"quotas": quotas}})
    )
    broker = machine.broker(config_file=config)
    for _ in range(2):
        submit(broker, FIRST, "sleep", "600", guaranteed=True)
    for act, error, says in [
        (
            lambda: broker.client.create_claim(size="0.1"),
            errors.Forbidden,
            "above your quota of 0.25",
        ),
        (
            lambda: broker.client.create_claim(size="0.05", compute="0.1"),
            errors.Forbidden,
            "your compute",
        ),
        (
            lambda: broker.client.create_claim(size="0.05", priority="2"),
            errors.Forbidden,
            "above the 1",
        ),
        (lambda: broker.client.submit(size="0.1", command=["true"]), errors.TooMuch, "3 jobs"),
    ]:
        with pytest.raises(error, match=says):
            as_user(FIRST, act)
    assert (
        as_user(FIRST, lambda: broker.client.create_claim(size="0.05", priority="1"))["user"]
        == "nobody"
    )
    with pytest.raises(errors.Forbidden, match="ask your administrator for a quota"):
        submit(broker, SECOND, "true", guaranteed=True)


def test_a_user_with_a_quota_may_shorten_their_own_times_but_not_lengthen_them(machine):
    broker = machine.broker(quotas={"*": {"guarantee": 0.5}}, idle_after=600, max_keep=100)
    asked = {"size": "0.1", "idle_after": 0, "max_keep": 9999}
    claim = as_user(FIRST, lambda: broker.client.create_claim(**asked))
    assert claim["max_keep"] == 100


def test_a_job_has_its_owners_limits_and_none_of_the_brokers_descriptors(broker):
    def ask():
        resource.setrlimit(resource.RLIMIT_NOFILE, (123, 456))
        setting = {
            "cwd": "/",
            "environment": {"PATH": os.defpath, "TOKEN": "a-secret-of-mine"},
            "umask": 0,
        }
        command = ["sh", "-c", "ls /proc/$$/fd >/dev/stderr; ulimit -Sn; ulimit -Hn"]
        return broker.client.submit(size="0.1", command=command, setting=setting)

    _, output = outcome(broker, as_user(FIRST, ask)["id"])
    numbers = [int(word) for word in output.split() if word.isdecimal()]
    assert [n for n in numbers if n != 10] == [0, 1, 2, 123, 456]  # the shell keeps 10 for itself
    with closing(sqlite3.connect(broker.state_dir / "ledger.sqlite")) as ledger:
        until(lambda: "a-secret-of-mine" not in "".join(ledger.iterdump()))


def test_one_user_who_floods_the_broker_is_refused_and_others_are_not(broker):
    def flood():
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2
        )
        links = [socket.socket(socket.AF_UNIX) for _ in range(1000)]
        for link in links:
            link.connect(broker.machine.socket)
        try:
            broker.client.own_jobs()
        except errors.Unavailable as error:
            return type(error).__name__

    assert as_user(SECOND + 1, flood) in ("TooMuch", "BrokerAway")
    assert as_user(SECOND + 1, broker.client.own_jobs) == []


def use_up_the_rate(broker):
    """Sent ahead of the answers, so that only the broker's own speed sets the pace."""
    (link := socket.socket(socket.AF_UNIX)).connect(broker.machine.socket)
    answers = b""
    while b"requests in a second" not in answers:
        link.sendall(b"GET /bookings HTTP/1.1\r\nHost: gpufrac\r\n\r\n" * 100)
        answers = b""
        while answers.count(b"}") < 100:
            answers += link.recv(2**16)
    return answers.decode()


def test_requests_past_the_rate_are_refused_for_that_user_alone(broker):
    with suppress(PermissionError):  # or on a busy machine it might never answer that many
        os.setpriority(os.PRIO_PROCESS, broker.process.pid, -10)
    assert "429 Too Many Requests" in (
        answers := as_user(SECOND + 2, lambda: use_up_the_rate(broker))
    )
    assert "200 requests in a second" in answers
    assert as_user(SECOND + 3, broker.client.own_jobs) == []


def test_a_foreground_job_starts_and_ends_while_its_user_is_past_the_rate(broker):
    def run():
        job = broker.client.submit(size="0.1", command=["true"])
        use_up_the_rate(broker)
        for _ in range(300):
            broker.client.job(job["id"], "started")
        return broker.client.finish(job["id"], 0)["state"]

    with suppress(PermissionError):
        os.setpriority(os.PRIO_PROCESS, broker.process.pid, -10)
    assert as_user(SECOND + 4, run) == "done"


def test_a_job_from_a_container_never_runs_on_the_host(module_machine, broker):
    (root := module_machine.folder / "image").mkdir()
    (way_in := root / "broker.sock").hardlink_to(module_machine.socket)
    setting = {"cwd": "/", "environment": {}, "umask": 0}

    def from_inside():
        return Client(f"/{way_in.name}").submit(size="0.1", command=["true"], setting=setting)

    before = len(broker.client.status()["jobs"])
    with pytest.raises(errors.Forbidden, match="in a container"):
        as_user(FIRST, from_inside, root)
    assert len(broker.client.status()["jobs"]) == before

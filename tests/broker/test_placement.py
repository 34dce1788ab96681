"""A claim with no CUDA process is free to move, and its GPU is chosen at its first call."""

import sqlite3
from contextlib import closing

import pytest

from jupyter_gpufrac.errors import Unavailable
from tests.support.waiting import becomes, until

pytestmark = pytest.mark.gpus("3x512MiB")
OWN_UUID = "pynvml.nvmlDeviceGetUUID(card())"


def index_of(broker, claim):
    return [gpu["uuid"] for gpu in broker.client.status()["gpus"]].index(claim["gpu"])


def at_work(claim):
    program = claim.program()
    program.checksum = program.fill(2**20)
    return program


@pytest.mark.parametrize(("placement", "gpus_used"), [("spread", 3), ("pack", 1)])
def test_busy_people_get_a_gpu_each_unless_the_site_packs(machine, placement, gpus_used):
    broker = machine.broker(placement=placement)
    claims = [broker.claim(0.25) for _ in range(3)]
    programs = [at_work(claim) for claim in claims]
    assert len({claim["gpu"] for claim in claims}) == gpus_used
    for claim, program in zip(claims, programs, strict=True):
        assert program.pid in machine.on_card(index_of(broker, claim))
        assert program(OWN_UUID) == claim["gpu"]
    assert broker.client.status()["strays"] == []


def test_on_a_full_node_an_unused_server_swaps_places_with_one_that_begins(machine):
    broker = machine.broker()
    claims = [broker.claim(0.5) for _ in range(6)]
    first, second = (claim for claim in claims if claim["gpu"] == claims[0]["gpu"])
    at_work(first), at_work(second)
    assert first["gpu"] != second["gpu"]
    assert [gpu["memory_unpromised"] for gpu in broker.client.status()["gpus"]] == [0, 0, 0]
    assert {claim["guarantee"] for claim in claims} == {broker.usable // 2}


def test_what_was_read_from_nvml_before_the_move_still_means_the_own_gpu(machine):
    broker = machine.broker()
    at_work(broker.claim(0.25))
    claim = broker.claim(0.25)
    program, before = claim.program(), claim["gpu"]
    program(f"handle = card(); os.environ['CUDA_VISIBLE_DEVICES'] = {OWN_UUID}")
    program.fill(2**20)
    assert claim["gpu"] != before
    assert program("pynvml.nvmlDeviceGetMemoryInfo(handle).total") == claim["limit"]


def scattered(broker):
    """Return three quarters, each on a GPU of its own, whose programs have ended."""
    claims = [broker.claim(0.25) for _ in range(3)]
    for program in [at_work(claim) for claim in claims]:
        program.kill()
    assert len({claim["gpu"] for claim in claims}) == 3
    return claims


def once_free(attempt):
    """A claim stays put for a moment after its process has ended."""

    def result():
        try:
            return attempt()
        except Unavailable:
            return None

    return until(result)


@pytest.mark.parametrize("size", [1, 2])
def test_unused_servers_move_aside_for_whole_gpus(machine, size):
    broker = machine.broker()
    claims = scattered(broker)
    large = once_free(lambda: broker.claim(size))
    assert not {claim["gpu"] for claim in claims} & set(large["gpus"])
    program = at_work(claims[0])
    assert program.pid in machine.on_card(index_of(broker, claims[0]))


def test_they_also_move_aside_for_a_guaranteed_job(machine):
    broker = machine.broker()
    scattered(broker)
    assert broker.submit(1, "true", options=["--guaranteed"]).wait() == 0


def test_a_server_with_a_process_stays_and_one_without_leaves_a_drained_gpu(machine):
    broker = machine.broker(placement="pack")
    used, unused = broker.claim(0.25), broker.claim(0.25)
    program, drained = at_work(used), used["gpu"]
    broker.client.drain(drained)
    until(lambda: unused["gpu"] != drained)
    assert (used["gpu"], program("data.checksum()")) == (drained, program.checksum)


def test_several_unused_gpus_leave_a_drained_one(machine):
    broker = machine.broker()
    pair = broker.claim(2)
    broker.client.drain(drained := pair["gpu"])
    until(lambda: drained not in pair["gpus"])
    assert len(set(pair["gpus"])) == 2
    assert at_work(pair)("check(cuda.cuDeviceGetCount())") == 2


@pytest.mark.gpus("1x512MiB,1x1GiB,1x512MiB")
def test_a_claim_keeps_to_its_model_and_its_pool(machine):
    broker = machine.broker(pools={"other": {"gpus": [2]}})
    claims = [broker.claim("100MiB", pool="default") for _ in range(2)]
    home = claims[0]["gpu"]
    for claim in claims:
        at_work(claim)
    assert {claim["gpu"] for claim in claims} == {home}


def test_what_an_engine_has_placed_stays_fixed(machine):
    broker = machine.broker()
    busy = broker.claim(0.25)
    at_work(busy)
    asked = {"size": "0.25", "key": "k", "name": "n", "user": "u", "borrows": False}
    placed = broker.client.admit_external(gpus=[busy["gpu"]], **asked)
    machine.program(placed["environment"]).fill(2**20)
    assert broker.client.external_claim("k")["gpu"] == busy["gpu"]


def test_a_server_that_has_not_been_seen_outside_a_container_stays_fixed(machine):
    broker = machine.broker()
    busy = broker.claim(0.25)
    at_work(busy)
    starting = broker.claim(0.25, key="k", start_timeout=600)
    at_work(starting)
    assert starting["gpu"] == busy["gpu"]


def test_a_move_that_a_dying_broker_did_not_store_is_learnt_from_the_process(machine):
    broker = machine.broker()
    at_work(broker.claim(0.25))
    claim = broker.claim(0.25)
    before, program = claim["gpu"], at_work(claim)
    after = claim["gpu"]
    broker.kill()
    with closing(sqlite3.connect(broker.state_dir / "ledger.sqlite")) as ledger, ledger:
        ledger.execute("UPDATE claims SET record = replace(record, ?, ?)", [after, before])
        ledger.execute("DELETE FROM processes WHERE record LIKE ?", [f"%{claim.id}%"])
    broker.start()
    becomes(lambda: (claim["gpu"], [p["pid"] for p in claim["processes"]]), (after, [program.pid]))
    claim.park()
    assert program("data.checksum()") == program.checksum

import json
import math
import random
from dataclasses import replace
from itertools import islice

import pytest

from jupyter_gpufrac.policy.model.costs import Cost
from jupyter_gpufrac.policy.model.share import parse_amount, parse_share
from jupyter_gpufrac.policy.model.state import Gpu, Settings
from jupyter_gpufrac.replay import pack, synthetic
from jupyter_gpufrac.replay.baselines import REGIMES
from jupyter_gpufrac.replay.engine import replay
from jupyter_gpufrac.replay.workload import Job, Session, Setup, Workload
from tests.support.waiting import until

GB = 10**9
CARD = Gpu("0", 40 * GB, GB // 2)
HALF = parse_share(0.5, priority=1)


def one_card(regime, cells, jobs, seconds=1000, **setup):
    setup = Setup((CARD,), 200 * GB, seconds, 100, park=Cost(1, 0), resume=Cost(0, 0.1), **setup)
    return replay(Workload([Session("u", HALF, 1, lambda: cells)], jobs), setup, REGIMES[regime])


def test_a_handoff_takes_the_times_that_were_worked_out_by_hand():
    tally = one_card(
        "gpufrac", [(10, 40), (350, 50)], [Job(0, 500, parse_amount(0.75))], typing="off"
    )
    assert [(round(event.time), event.kind, event.holder[:3]) for event in tally.events] == [
        (151, "parked", "not"),
        (151, "started", "job"),
        (401, "parked", "job"),
        (403, "resumed", "not"),
        (554, "parked", "not"),
        (557, "resumed", "job"),
        (808, "done", "job"),
    ]
    figures = tally.figures()
    assert (figures["useful_percent"], figures["moving_percent"]) == pytest.approx((59, 0.8))
    assert (figures["cell_wait_p99"], figures["jobs_by_size"][0]["slowdown"]) == pytest.approx(
        (3, 657 / 500)
    )
    assert figures["memory_running_percent"] == pytest.approx((90 * 0.5 + 500 * 0.75) / 10)


@pytest.mark.parametrize(
    ("typing", "work", "wait"),
    [("off", 10, 2), ("free", 10, 0), ("free", 500, 3), ("always", 500, 0)],
)
def test_typing_hides_a_resume_if_there_is_room_or_if_it_may_make_room(typing, work, wait):
    tally = one_card("gpufrac", [(400, 1)], [Job(0, work, parse_amount(0.75))], typing=typing)
    assert tally.cell_waits == pytest.approx([wait])


def test_the_baselines_lend_nothing_and_the_culler_kills():
    story = [(0, 50), (400, 50)], [Job(0, 600, parse_amount(0.75)), Job(0, 100, parse_amount(0.25))]
    figures = {regime: one_card(regime, *story, cull_after=200).figures() for regime in REGIMES}
    assert [figures[regime]["jobs_done"] for regime in REGIMES] == [2, 0, 1, 2]
    assert [figures[regime]["kernels_killed"] for regime in REGIMES] == [0, 0, 0, 1]
    assert figures["culler"]["cell_wait_p99"] == pytest.approx(400)


def test_a_job_of_two_gpus_works_two_gpu_hours_in_an_hour():
    setup = Setup((CARD, replace(CARD, uuid="1")), 200 * GB, 7200)
    workload = Workload(jobs=[Job(0, 3600, parse_amount(2))])
    (several,) = replay(workload, setup, REGIMES["gpufrac"]).figures()["jobs_by_size"]
    assert (several["gpu_hours"], several["slowdown"]) == pytest.approx((2, 1))


@pytest.mark.parametrize("seed", range(3))
def test_a_busy_node_with_little_ram_and_every_kind_of_job_keeps_its_promises(seed):
    rng, gpus = random.Random(seed), tuple(Gpu(str(n), 40 * GB, GB // 2) for n in range(3))
    workload = synthetic.notebooks(6, "training", parse_share(0.25, priority=1), 0.9, seed)
    sizes = (parse_amount(rng.choice([0.2, 0.3, 0.5, 0.9, 1, 2])) for _ in range(40))
    workload.jobs = [
        Job(
            rng.uniform(0, 9000),
            rng.uniform(60, 900),
            size,
            rng.choice("abc"),
            0,
            rng.random() < 0.5,
        )
        for size in sizes
    ]
    figures = replay(workload, Setup(gpus, 200 * GB, 3 * 86400), REGIMES["gpufrac"]).figures()
    assert (figures["jobs_done"], figures["guarantees_broken"], figures["kernels_killed"]) == (
        40,
        0,
        0,
    )


@pytest.mark.parametrize(("preset", "busy"), [("training", 0.187), ("exploring", 0.09)])
def test_the_presets_run_cells_for_as_much_of_the_time_as_was_published(preset, busy):
    (session,) = synthetic.notebooks(1, preset, HALF, 1, 0).sessions
    pauses, works = map(math.fsum, zip(*islice(session.cells(), 100_000), strict=True))
    assert works / (works + pauses) == pytest.approx(busy, abs=0.008)


def test_packing_by_waste_leaves_less_than_best_fit_where_gaps_matter():
    pods = [pack.Pod(1000, 1, 1, milli) for milli in (300, 400, 700, 600, 1000) * 40]
    machines = [pack.Machine(64_000, 999, (1000,) * 4)] * 30
    ours, tightest = (pack.pack(pods, machines, 0, policy) for policy in (pack.ours, pack.best_fit))
    assert tightest < ours <= 100


def test_pack_gives_a_pod_nothing_that_its_node_lacks(machine):
    (machine.folder / "nodes").write_text(
        "sn;cpu_milli;memory_mib;gpu;model\na;8000;100;4;T4\nb;64000;100;4;A10\n"
    )
    (machine.folder / "pods").write_text(
        "cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec\n4000,1,1,500,T4|P100\n"
    )
    ran = machine.gpufrac(
        "replay", "pack", "--pods", "pods", "--nodes", "nodes", "--seed", "1", "--json"
    )
    assert json.loads(ran.stdout) == {"allocated_percent": 12.5}


@pytest.mark.thorough
def test_the_command_prints_a_table_or_json_and_writes_a_report(machine):
    (machine.folder / "<b>.csv").write_text("submit,duration,gpu\n0,600,0.7\n0,60,4\n")
    words = ("replay", "<b>.csv", "--gpus", "1x40GiB", "--for", "6h")
    ran = machine.gpufrac(*words, "--json", "--html", "out.html")
    outcome = json.loads(ran.stdout)
    assert [figures["jobs_done"] for figures in outcome["results"].values()][:3] == [1, 0, 0]
    assert "Left out 1 job too large for this node (see --gpus)." in outcome["notes"]
    assert (machine.folder / "out.html").read_text().count("<polyline") == 4
    assert ran.stderr.count("replaying with") == 4
    assert "Simulated: 6 h on 1 GPU" in machine.gpufrac(*words, "--only", "fixed").stdout
    for bad in (
        ("--html", "<b>.csv"),
        ("--ram", "512"),
        ("--job-sizes", "1,0.2"),
        ("--for", "0"),
        ("gone.csv",),
    ):
        ran = machine.gpufrac("replay", "<b>.csv", *bad)
        assert (ran.returncode, ran.stderr.count("\n")) == (2, 1), ran.stderr


@pytest.mark.thorough
def test_a_scenario_goes_the_same_way_live_in_replay_and_from_its_own_ledger(machine):
    """A notebook idles, two jobs take its room and more, it comes back, and the jobs end."""
    broker = machine.broker(idle_after=4)
    claims = [broker.claim(0.5), broker.claim(0.25, idle_after=600)]
    returns, stays = (claim.program() for claim in claims)
    stays.fill(0.2 * broker.usable), returns.fill(0.45 * broker.usable)
    job = broker.train(0.6)
    job.working()
    late = broker.submit(0.7, "true")
    returns("data.checksum()")
    job.becomes("running")
    assert job.finishes_right()
    assert late.wait() == 0
    names = {claims[0].id: "notebook 1", job.id: "job 1", late.id: "job 2"}
    live = [(e["kind"], names[e["claim"]]) for e in reversed(broker.client.events())]

    sessions = [
        Session("u", parse_share(0.5), 0.92, lambda: [(0, 0.1), (6, 0.1)]),
        Session("u", parse_share(0.25), 0.84, lambda: [(1, 0.1)] * 100),
    ]
    jobs = [Job(1, 3, parse_amount(0.6)), Job(5, 0.1, parse_amount(0.7))]
    park, resume = Cost(0.05, 0.4), Cost(0.05, 0.12)
    setup = Setup(
        (Gpu("0", broker.usable, 2**20),), 2**34, 60, 4, Settings(0, 60), park, resume, "off"
    )
    replayed = replay(Workload(sessions, jobs), setup, REGIMES["gpufrac"]).events
    assert [(event.kind, event.holder) for event in replayed] == live

    until(lambda: broker.client.usage())
    ran = machine.gpufrac("replay", broker.state_dir, "--idle-after=1", "--for=5m", "--json")
    outcome = json.loads(ran.stdout)
    assert (outcome["gpus"], outcome["notes"][0][:16]) == (1, "Read 2 notebooks")
    assert outcome["results"]["gpufrac"]["jobs_done"] >= 1

"""A job of several processes, which wait for each other at every step."""

import pytest

from tests.support.waiting import until

# The ranks meet through files and talk over loopback, so nothing listens to the network.
TORCHRUN = [
    *("env", "GLOO_SOCKET_IFNAME=lo", "TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1"),
    *("python", "-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"),
    *("--rdzv-backend=c10d", "--rdzv-conf=store_type=file", "--rdzv-endpoint=rendezvous"),
    *("-m", "ranks"),
]


def training_ranks(machine, job):
    """Waits until both ranks have taken a step, and gives their pids."""

    def both():
        assert job.state in ("queued", "starting", "running"), job.output
        files = sorted(machine.folder.glob("rank-*"))
        return len(files) == 2 and [int(file.name.split("-")[2]) for file in files]

    return until(both, "both ranks to train")


def pause_and_finish(machine, broker, job):
    claim = broker.claim(0.9, idle_after=600)
    owner = claim.program()
    owner.fill(0.8 * machine.total)
    job.becomes("paused")
    owner.kill()
    job.becomes("running")
    (machine.folder / "finish").touch()
    assert job.wait() == 0, job.output
    assert "2 ranks are intact" in job.output


@pytest.mark.any_driver
def test_two_ranks_on_one_gpu_make_way_for_an_owner_and_finish(machine):
    broker = machine.broker()
    job = broker.submit(0.9, *TORCHRUN)
    assert set(training_ranks(machine, job)) == set(machine.on_card())
    pause_and_finish(machine, broker, job)


@pytest.mark.gpus("3x1GiB")
def test_a_rank_on_each_gpu_of_a_job_makes_way_for_an_owner_and_finishes(machine):
    broker = machine.broker()
    neighbour = broker.claim(0.9, idle_after=600).program()
    neighbour.fill(0.5 * machine.total)
    job = broker.submit(2, *TORCHRUN)
    first, second = training_ranks(machine, job)
    assert list(machine.on_card(0)) == [neighbour.pid]
    assert machine.on_card(1)[first] > 0.5 * machine.total
    assert machine.on_card(2)[second] > 0.5 * machine.total
    pause_and_finish(machine, broker, job)

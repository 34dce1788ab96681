"""What a job has used, and the word that goes out when it ends."""

import json
import time

import pytest

from tests.support.waiting import becomes, until

MiB = 2**20
# Its peak is brief, it comes last, and it is within the grant that the gate has by then.
PEAKS = """
from tour_gpu import *
gpu = Gpu()
check(cuda.cuMemFree(check(cuda.cuMemAlloc(100 * 2**20))))
check(cuda.cuMemFree(check(cuda.cuMemAlloc(150 * 2**20))))
"""


def test_the_share_that_is_called_enough_is_enough(machine):
    broker, began = machine.broker(), time.time()
    first = broker.submit(0.9, "python", "-c", PEAKS)
    said = machine.gpufrac("wait", first.id).stderr
    job = broker.client.job(first.id)
    assert 150 * MiB < job["peak_memory"] < 160 * MiB
    assert began < job["started"] < job["ended"] < time.time()
    assert (job["gpus"], job["time_paused"], job["enough"]) == ([0], 0, "170MiB")
    assert "--gpu 170MiB would have been enough" in said
    assert broker.submit(job["enough"], "python", "-c", PEAKS).wait() == 0


@pytest.mark.thorough
def test_a_pause_is_counted_through_a_restart(machine):
    broker = machine.broker(idle_after=600)
    job = broker.train()
    job.working()
    owner = broker.claim(0.5).program()
    owner.fill(0.35 * machine.total)
    since = until(lambda: broker.client.job(job.id)["paused_since"])
    broker.restart()
    paused_until = time.time()
    owner.kill()
    assert job.finishes_right()
    ended = broker.client.job(job.id)
    assert paused_until - since < ended["time_paused"] < ended["ended"] - ended["started"]
    assert "paused for" in machine.gpufrac("jobs", job.id).stdout


@pytest.mark.thorough
def test_usage_has_rows_for_jobs_and_groups_and_shows_what_was_never_used(machine):
    def rows(per):
        return json.loads(machine.gpufrac("usage", "--json", "--per", per).stdout)

    broker = machine.broker()
    broker.claim(0.1, user="away", key="a", groups=["lab"])
    broker.claim(0.1, user="busy", key="b", groups=["lab", "class"]).program().fill(2**20)
    job = broker.train(0.5, options=["--name", "=fit"])
    job.working()
    until(lambda: any(row["used"] for row in rows("job")))
    assert [(row["job"], row["name"]) for row in rows("job")] == [(job.id, "=fit")]
    groups = {row["group"]: row for row in rows("group")}
    assert groups["lab"]["guaranteed"] > 1.9 * groups["class"]["guaranteed"]
    assert groups["lab"]["never_used"] > groups["class"]["never_used"] == 0
    assert [row["user"] for row in rows("user") if row["never_used"]] == ["away"]
    assert "but never used it: away." in machine.gpufrac("usage").stdout
    assert f"all,{job.id},root,'=fit," in machine.gpufrac("usage", "--per=job", "--csv").stdout


@pytest.mark.thorough
def test_the_admins_command_gets_each_job_even_if_it_hangs_or_fails(machine):
    def announced():
        lines = (machine.folder / "mail").read_text().splitlines(keepends=True)
        return [json.loads(line) for line in lines if line.endswith("\n")]

    (machine.folder / "mail").touch()
    broker = machine.broker(job_end_command=["sleep", "600"])
    array = broker.submit(0.1, "true", options=["--array", "0-2"])
    assert array.wait() == broker.submit(0.1, "true").wait() == 0
    broker.restart(job_end_command=f"cat >> {machine.folder}/mail; exit 3")
    becomes(lambda: len(announced()), 4)
    summaries = [each["array_summary"] for each in announced()]
    assert [each and each["counts"] for each in summaries] == [None, None, {"done": 3}, None]
    until(lambda: broker.log.count("job_end_command failed") == 4)
    assert not [p for p in machine.processes() if p.cmdline() == ["sleep", "600"]]
    broker.restart()
    assert broker.submit(0.1, "false").wait() == 1
    becomes(lambda: [each["state"] for each in announced()], ["done"] * 4 + ["failed"])

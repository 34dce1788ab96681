"""The output of `sacct --parsable2`. These rows are made up."""

import pytest

from jupyter_gpufrac.errors import BadInput

from .test_traces import jobs, read

DAY = "2027-01-31T"
ONE = "billing=4,cpu=4,gres/gpu=1,mem=16G,node=1"
REPORT = f"""\
JobID|JobName|User|State|Submit|Start|End|Elapsed|AllocTRES
12|train|first|COMPLETED|{DAY}08:00:00|{DAY}08:10:00|{DAY}11:43:25|03:33:25|{ONE}
12.batch|batch||COMPLETED|{DAY}08:10:00|{DAY}08:10:00|{DAY}11:43:25|03:33:25|cpu=4,gres/gpu=1
12.0|python||COMPLETED|{DAY}08:10:01|{DAY}08:10:01|{DAY}11:43:25|03:33:24|cpu=4,gres/gpu=1
13_2|"sweep|second|RUNNING|{DAY}08:01:00|{DAY}08:01:00|Unknown|1-02:03:04|gres/gpu:a100=2,gres/gpu=2
13_[3-9]|sweep|second|PENDING|{DAY}08:01:00|Unknown|Unknown|00:00:00|
14|typo|first|CANCELLED by 1000|{DAY}08:02:00|None|{DAY}08:02:09|00:00:00|
15|unzip|first|COMPLETED|{DAY}08:03:00|{DAY}08:03:00|{DAY}08:04:00|00:01:00|cpu=1,gres/gpumem=0
16|large|third|TIMEOUT|{DAY}08:04:00|{DAY}09:00:00|{DAY}10:00:00|01:00:00|gres/gpu=64,node=8
17|a|b|c|third|FAILED|{DAY}08:05:00|{DAY}08:05:00|{DAY}08:05:30|00:00:30|{ONE}
"""
JOBS = [(0, 12805, 40, "first"), (60, 93784, 80, "second"), (300, 30, 40, "third")]


def test_jobs_are_read_and_all_other_rows_are_counted(tmp_path):
    report = read(tmp_path, REPORT)
    assert jobs(report) == JOBS
    assert report.notes == [
        "Read 3 jobs from the Slurm trace.",
        "Skipped 2 job steps, since steps are parts of jobs.",
        "Used the run time so far for 1 job still running.",
        "Left out 2 rows with a job that never started.",
        "Left out 1 row with more than 16 GPUs.",
        "Left out 1 row with no GPU.",
    ]


def test_parsable_with_its_last_bar_is_read_too(tmp_path):
    assert jobs(read(tmp_path, REPORT.replace("\n", "|\n"))) == JOBS


def test_a_line_break_in_a_jobs_text_does_not_end_its_row(tmp_path):
    assert jobs(read(tmp_path, REPORT.replace("|train|", "|cd a\nmake\ntrain|"))) == JOBS


def test_a_job_in_two_joined_reports_counts_once_with_its_longer_time(tmp_path):
    earlier = REPORT.replace("1-02:03:04", "00:05:00")
    assert jobs(read(tmp_path, REPORT + earlier)) == jobs(read(tmp_path, earlier + REPORT)) == JOBS


@pytest.mark.parametrize(
    "text",
    [
        "JobIDRaw|Submit|ElapsedRaw|ReqTRES\n1|1801382400|90|gres/gpu=2",
        f"JobID|Start|End|AllocTRES\n1|{DAY}08:00:00|{DAY}08:01:30|gres/gpu:t4=1,gres/gpu:l4=1",
        f"JobID|Submit|Elapsed|AllocGRES\n1|{DAY}08:00:00|01:30|gpu:v100:2",
        f'JobID,Submit,Elapsed,AllocTRES\n1,{DAY}08:00:00,0:01:30,"cpu=1,gres/gpu=2"',
        f"JobID|JobName|Submit|Constraints|Elapsed|AllocTRES\n1|x|{DAY}08:00|t4|l4|01:30|gres/gpu=2",
    ],
)
def test_other_columns_that_say_the_same_are_read(tmp_path, text):
    assert jobs(read(tmp_path, text)) == [(0, 90, 80, "")]


def test_without_job_ids_a_step_is_known_by_having_no_user(tmp_path):
    text = f"User|Submit|Elapsed|AllocTRES\na|5|00:01:00|{ONE}\n|5|00:01:00|{ONE}"
    assert jobs(read(tmp_path, text)) == [(0, 60, 40, "a")]


def test_a_mig_instance_is_not_a_whole_gpu_and_shards_are_left_out(tmp_path):
    rows = ["1|5|00:01:00|gres/gpu:a100_2g.10gb=1,gres/gpu=1", "2|5|00:01:00|gres/shard=4"]
    report = read(tmp_path, "\n".join(["JobID|Submit|Elapsed|AllocTRES", *rows]))
    assert jobs(report) == [(0, 60, 10, "")]
    assert "1 row with shards" in report.notes[1]


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("JobID|JobName|Partition|AllocCPUS|State\n1|a|b|1|FAILED", "--format JobID,User,Submit"),
        ("JobID|Submit|Elapsed\n1|5|00:01:00", "Line 1 lacks AllocTRES"),
        ("JobID|Submit|End|AllocTRES\n1|5|9|gres/gpu=1", "no Elapsed column"),
        (REPORT[:-100], "line 10: this row has"),
    ],
)
def test_output_that_lacks_something_is_refused_with_the_remedy(tmp_path, text, says):
    with pytest.raises(BadInput, match=says):
        read(tmp_path, text)

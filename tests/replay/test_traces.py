import gzip

import pytest

from jupyter_gpufrac.errors import BadInput
from jupyter_gpufrac.policy.model.share import parse_share
from jupyter_gpufrac.replay.traces import Serving, read_trace

HEADER = "submit,duration,gpu,user"
ROWS = ["100,60,0.25,first", "130,1.5,10GiB,second", "160,2h,2,first"]
CLEAN = "\n".join([HEADER, *ROWS, ""])
AS_SAVED = {
    "clean": CLEAN.encode(),
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "semicolons": CLEAN.replace(",", ";").encode(),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ",").encode(),
    "tabs in UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "a mark and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "another case": CLEAN.replace(HEADER, '"Submit", DURATION ,Gpu,User').encode(),
    "empty rows": CLEAN.replace("\n", "\n,,,\n\n").encode(),
    "two files joined": CLEAN.replace(ROWS[1], f"{HEADER}\n{ROWS[1]}").encode(),
    "bars": CLEAN.replace(",", "|").encode(),
    "a title": f"Jobs, week 3\n\n{CLEAN}".encode(),
    "unsorted": "\n".join([HEADER, *reversed(ROWS)]).encode(),
    "spaces in numbers": CLEAN.replace("2h", "7\xa0200").encode(),
    "dates": CLEAN.replace("100,", "2027-01-31 23:59:30,")
    .replace("130,", "2027-02-01T00:00,")
    .replace("160,", "2027/2/1 1:00:30+01:00,")
    .encode(),
}


def read(tmp_path, data):
    (path := tmp_path / "trace.csv").write_bytes(data if isinstance(data, bytes) else data.encode())
    return read_trace(path, Serving(parse_share(0.5), 1000, 100))


def jobs(workload):
    return [
        (j.submitted, j.work, j.size.count * j.size.of(2**30 * 40) / 2**30, j.user)
        for j in workload.jobs
    ]


@pytest.mark.parametrize("how", AS_SAVED)
def test_a_trace_is_the_same_however_it_was_saved(tmp_path, how):
    assert jobs(read(tmp_path, AS_SAVED[how])) == [
        (0, 60, 10, "first"),
        (30, 1.5, 10, "second"),
        (60, 7200, 80, "first"),
    ]


@pytest.mark.parametrize(
    ("row", "says"),
    [
        ("1,,0.5,a", r"line 4, column 2 \(duration\): the cell is empty"),
        ("1,-5,0.5,a", "line 4, column 2.*negative"),
        ("1,nan,0.5,a", "line 4, column 2.*not a number"),
        ('1,"1,500",0.5,a', "line 4, column 2.*1500 or 1.5000"),
        ("1,5,1.5,a", "line 4, column 3.*cannot be split"),
        ("1,12:30,1,a", "line 4, column 2.*12h30m or 12m30s"),
        ("1,5", "line 4, column 3"),
        ("1,5,0,5,a", "line 4, column 5.*more cells"),
        ("02/03/2027 10:00,5,0.5,a", "line 4, column 1.*day or the month"),
        ("2027-02-30 10:00,5,0.5,a", "line 4, column 1.*not a time"),
        ("2027-03-02 10:00,5,0.5,a", "line 4, column 1.*some times are dates"),
        ('1,5,0.5,"a', "line 4.*quotes"),
        ("Total,5,1,", "line 4: .*row of totals"),
        ("46418.583333,5,1,a", "line 4, column 1.*spreadsheet"),
        ("1,1 50,1,a", "line 4, column 2.*not a number"),
    ],
)
def test_a_row_that_is_broken_or_unclear_is_named_by_line_and_column(tmp_path, row, says):
    with pytest.raises(BadInput, match=says):
        read(tmp_path, f"{HEADER}\n{ROWS[0]}\n\n{row}\n")


@pytest.mark.parametrize(
    ("data", "says"),
    [
        ("submit,length,gpu\n1,2,1\n", "Line 1 lacks duration"),
        ("submit,duration,gpu,GPU\n1,2,1,1\n", "line 1, column 4"),
        (HEADER, "no rows"),
        ("", "no header"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "Cannot read"),
        (bytes(range(256)), "no header"),
    ],
)
def test_a_file_that_is_no_trace_is_refused(tmp_path, data, says):
    with pytest.raises(BadInput, match=says):
        read(tmp_path, data)


def test_public_job_formats_are_read_and_rows_that_cannot_be_replayed_are_counted(tmp_path):
    philly = read(
        tmp_path, "job_id,vc,num_gpu,submit_min,duration_min\n1,v,1,5,30\n2,w,4,6,20\n3,v,0,7,20\n"
    )
    assert jobs(philly) == [(0, 1800, 40, "v"), (60, 1200, 160, "w")]
    assert philly.notes[1:] == ["Left out 1 row with no GPU."]
    header = "name,num_gpu,gpu_milli,creation_time,deletion_time,scheduled_time"
    openb = read(tmp_path, f"{header}\na,1,250,10,100,40\nb,1,1000,20,90,\nc,2,1000,30,50,30\n")
    assert jobs(openb) == [(0, 60, 10, ""), (20, 20, 80, "")]
    assert "1 row with a job that never started" in openb.notes[1]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("31/01/2027 23:00", "01/02/2027 12:30"),
        ("1/31/2027 11:00 PM", "2/1/2027 12:30:00 PM"),
        ("31.01.2027 23:00", "01.02.2027 12:30"),
        ("31 Jan 2027 23:00", "1-February-2027 12:30"),
    ],
)
def test_dates_are_read_as_spreadsheets_write_them(tmp_path, first, second):
    listed = read(tmp_path, f"{HEADER},priority\n{second},5,1,a,\n{first},5,1,a,1.0")
    assert [(job.submitted, job.priority) for job in listed.jobs] == [(0, 1), (13.5 * 3600, 0)]


CHRONUS = "job_id,user,num_gpu,submit_time,iterations,model_name,duration,interval"


def test_phillys_published_columns_are_minutes(tmp_path):
    rows = ["0,b,2,70,9,net,25,3", "1,a,1,10,9,net,90,3", "2,a,0,5,9,net,20,3", "3,a,32,5,9,n,20,3"]
    philly = read(tmp_path, "\n".join([CHRONUS, *rows]))
    assert jobs(philly) == [(0, 5400, 40, "a"), (3600, 1500, 80, "b")]
    assert "in minutes" in philly.notes[1]
    assert philly.notes[2:] == [
        "Left out 1 row with more than 16 GPUs.",
        "Left out 1 row with no GPU.",
    ]


def test_dates_under_phillys_columns_are_refused_since_the_unit_is_unknown(tmp_path):
    with pytest.raises(BadInput, match=r"line 2, column 4.*submit, duration and gpu"):
        read(tmp_path, f"{CHRONUS}\n0,a,1,2027-01-31 14:00,9,net,25,3")


def test_rows_with_no_gpu_or_too_many_are_counted_and_left_out(tmp_path):
    amounts = ["0", "0.0", "0%", "0 GiB", "", "17", "64.0", "16"]
    listed = read(tmp_path, "\n".join([HEADER, *(f"5,60,{amount},a" for amount in amounts)]))
    assert jobs(listed) == [(0, 60, 640, "a")]
    assert listed.notes[1].startswith("Left out 2 rows with more than 16 GPUs")
    assert listed.notes[2] == "Left out 5 rows with no GPU."


@pytest.mark.parametrize(
    ("written", "seconds"),
    [
        ("03:33:25", 12805),
        ("1-02:03:04", 93784),
        ("26:03:04", 93784),
        ("1 days 02:03:04", 93784),
        ('"1 day, 2:03:04.5"', 93784.5),
    ],
)
def test_a_duration_can_be_written_like_a_clock(tmp_path, written, seconds):
    assert jobs(read(tmp_path, f"{HEADER}\n0,{written},1,a")) == [(0, seconds, 40, "a")]


@pytest.mark.parametrize(
    "text",
    [
        "TIMESTAMP,ContextTokens,GeneratedTokens\n2023-01-01 00:00:02.5000000,1000,0\n2023-01-01 00:00:00.0000000,500,50\n",
        "Timestamp,Model,Request tokens,Response tokens\n7,m,500,50\n9.5,m,1000,0\n",
    ],
)
def test_requests_become_work_by_their_tokens(tmp_path, text):
    (server,) = read(tmp_path, text).sessions
    assert list(server.cells()) == [(0, 1), (2.5, 1)]

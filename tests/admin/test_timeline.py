"""How events become the bands of the timeline. Times are in seconds, and now is 600."""

import pytest

from jupyter_gpufrac.admin.timeline import MOST_LANES, timeline

NOW = 600
ON = {"id": "c", "user": "u", "kind": "notebook", "state": "active", "used": 1, "parked": 0}


def event(time, kind, claim="c"):
    return {"time": time, "kind": kind, "claim": claim, "user": "u", "gpu": "GPU-0"}


def stays(history, claim=None):
    drawn = timeline(
        [event(*each) for each in reversed(history)], {"c": claim} if claim else {}, NOW
    )
    (lane,) = drawn.lanes

    def moment(percent):
        return round(NOW - 60 * drawn.minutes * (1 - percent / 100))

    return [(band.place, moment(band.left), moment(band.left + band.width)) for band in lane.bands]


def test_a_stopped_server_keeps_its_time_since_its_last_resume():
    history = [(30, "attached"), (100, "parked"), (200, "resumed"), (500, "exited")]
    assert stays(history) == [("off", 100, 200), ("on", 30, 100), ("on", 200, 500)]


def test_a_server_that_stops_while_parked_was_parked_until_then():
    history = [(30, "attached"), (100, "parked"), (200, "exited")]
    assert stays(history) == [("off", 100, 200), ("on", 30, 100)]


def test_a_server_stays_on_the_gpu_while_one_of_its_two_kernels_is_parked():
    drawn = stays([(30, "attached"), (100, "parked")], ON | {"parked": 1})
    assert drawn == [("off", 100, NOW), ("on", 30, 100), ("on", 100, NOW)]


def test_a_job_is_off_the_chart_while_it_is_queued_again():
    history = [
        (30, "started"),
        (100, "requeued"),
        (200, "started"),
        (300, "parked"),
        (400, "cancelled"),
    ]
    assert stays(history) == [("off", 300, 400), ("on", 30, 100), ("on", 200, 300)]


@pytest.mark.parametrize("history", [[], [(-9000, "attached")]])
def test_a_server_that_has_not_moved_for_an_hour_fills_its_lane(history):
    assert stays(history, ON) == [("on", NOW - 3600, NOW)]


def test_a_process_that_is_older_than_the_events_begins_at_the_edge():
    assert stays([(30, "exited")]) == [("on", 0, 30)]


def test_lanes_that_do_not_fit_are_counted():
    drawn = timeline([event(30, "attached", claim=str(n)) for n in range(20)], {}, NOW)
    assert (len(drawn.lanes), drawn.left_out) == (MOST_LANES, 20 - MOST_LANES)

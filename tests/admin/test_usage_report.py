"""The periods, sums and chart of the usage page."""

from datetime import date

import pytest

from jupyter_gpufrac.admin.usage import parse_query, periods, report_of
from jupyter_gpufrac.errors import BadInput

TODAY = date(2027, 1, 6)  # a Wednesday


def report(rows, first="", last=""):
    return report_of(parse_query(first, last, "", "", TODAY), rows, {}, TODAY)


def test_last_week_and_last_month_reach_into_the_year_before():
    assert periods(TODAY)["Last week"] == (date(2026, 12, 28), date(2027, 1, 3))
    assert periods(TODAY)["Last month"] == (date(2026, 12, 1), date(2026, 12, 31))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (("2027-02-30", "", "", ""), "not a date"),
        (("", "0001-01-01", "", ""), "not a date"),
        (("", "9999-12-31", "", ""), "not a date"),
        (("2027-01-05", "2027-01-04", "", ""), "after the last day"),
        (("", "", "team", ""), "user or group"),
        (("", "", "", "watts"), "cannot show"),
    ],
)
def test_a_bad_query_is_explained(fields, message):
    with pytest.raises(BadInput, match=message):
        parse_query(*fields, TODAY)


def test_the_chart_names_the_heaviest_users_and_adds_up_the_rest():
    chart = report([{"period": "2027-01-05", "user": f"u{n}", "used": n} for n in range(10)]).chart
    assert chart.names == ["u9", "u8", "u7", "u6", "u5", "u4", None]
    assert chart.columns[-2] == ("Jan 5", [9, 8, 7, 6, 5, 4, 3 + 2 + 1])
    assert (len(chart.columns), chart.top) == (7, 60)


@pytest.mark.parametrize(
    ("first", "step", "columns"),
    [("2026-12-01", "day", 37), ("2026-10-01", "week", 15), ("2000-01-01", "month", 25)],
)
def test_a_long_period_has_wider_columns_and_loses_nothing(first, step, columns):
    rows = [{"period": day, "user": "u", "used": 2} for day in ("2026-12-31", "2027-01-01")]
    chart = report(rows, first, "2030-01-01").chart
    assert (chart.step, len(chart.columns)) == (step, columns)
    assert sum(column.hours[0] for column in chart.columns) == 4


def test_borrowing_at_one_time_does_not_hide_a_guarantee_left_empty_at_another():
    row = {"period": "2027-01-05", "guaranteed": 10, "used": 12}
    rows = [row | {"user": "bursty", "borrowed": 9}, row | {"user": "steady", "borrowed": 2}]
    assert [(each.name, each.empty) for each in report(rows).unused] == [("bursty", 7)]

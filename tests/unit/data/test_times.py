"""Dates, integer times and their buckets."""

from datetime import date, datetime, timedelta, timezone

import pytest

from tkgdist.config.schema import DataSettings
from tkgdist.data.times import parse_time
from tkgdist.errors import UserError

JANUARY_31 = (date(2014, 1, 31) - date(1970, 1, 1)).days


def write_times(workspace, *times):
    return workspace.write_file(
        "".join(f"e{index}\tr\tb\t{time}\n" for index, time in enumerate(times))
    )


def load_times(workspace, *times, **settings):
    return [fact[3] for fact in workspace.load_facts(write_times(workspace, *times), **settings)]


@pytest.mark.parametrize(
    "date_text",
    ["2014-01-31", "2014-1-31", "2014/01/31", "20140131", "31.01.2014", "31 Jan 2014"]
    + ["31 January 2014", "31-Jan-2014", "Jan 31, 2014", "31/01/2014", "1/31/2014 9:05 PM"]
    + ["2014-01-31T23:59:59", "2014-01-31 08:00", "2014-01-31T08:00:00.123456789Z"]
    + ["2014-02-01T01:00:00+05:30", "2014-01-30 22:00:00-0500", "2014-01-31 08:00:00 UTC"]
    + ["20140131080000"],
)
def test_date_formats_are_detected(workspace, date_text):
    assert load_times(workspace, date_text) == ["2014-01-31"]


def test_column_may_mix_dates_and_datetimes(workspace):
    times = load_times(
        workspace, "1600-01-31", "2014-01-31T23:00:00-02:00", "2014-03-01 10:00", "2 May 2500"
    )
    assert times == ["1600-01-31", "2014-02-01", "2014-03-01", "2500-05-02"]


@pytest.mark.parametrize(
    "unit, bucket",
    [
        ("second", "1969-12-28T13:45:30"),
        ("minute", "1969-12-28T13:45:00"),
        ("hour", "1969-12-28T13:00:00"),
        ("day", "1969-12-28"),
        ("week", "1969-12-22"),
        ("month", "1969-12-01"),
        ("year", "1969-01-01"),
    ],
)
def test_buckets_round_down_before_1970(workspace, unit, bucket):
    assert load_times(workspace, "1969-12-28T13:45:30.9", time_unit=unit) == [bucket]


def test_day_month_order_is_inferred_from_entire_column(workspace):
    assert load_times(workspace, "01/02/2014", "13/02/2014") == ["2014-02-01", "2014-02-13"]
    assert load_times(workspace, "01/02/2014", "02/13/2014") == ["2014-01-02", "2014-02-13"]


def test_day_month_order_is_inferred_across_files(workspace):
    workspace.write_file("a,r,b,01/02/2014", "set/train.csv")
    workspace.write_file("b,r,a,13/02/2014", "set/test.csv")
    assert [fact[3] for fact in workspace.load_facts("set")] == ["2014-02-01", "2014-02-13"]


def test_ambiguous_dates_require_time_format(workspace):
    message = workspace.get_load_error(write_times(workspace, "03/03/2014", "01/02/2014"))
    assert "events.csv, line 2: '01/02/2014'" in message and "data.time_format" in message
    assert load_times(workspace, "01/02/2014", time_format="%m/%d/%Y") == ["2014-01-02"]


@pytest.mark.parametrize(
    "valid_times, invalid_time",
    [
        (["2014-01-31", "2014-02-01"], "2014-02-30"),
        (["2014-01-31", "2014-02-01"], "2014"),
        (["2014-01-31", "2014-02-01"], "14-02-03"),
        (["2014-01-31", "2014-02-01"], "2014-02-02T25:00"),
        (["20140131", "20140201"], "20141301"),
        (["13/01/2014", "14/01/2014"], "01/15/2014"),
        (["1", "2"], "2.5"),
        (["1", "2"], "9" * 19),
        (["1", "2"], "soon"),
    ],
)
def test_invalid_time_error_gives_line_number(workspace, valid_times, invalid_time):
    assert f"events.csv, line 3: {invalid_time!r} is not" in workspace.get_load_error(
        write_times(workspace, *valid_times, invalid_time)
    )
    assert f"events.csv, line 1: {invalid_time!r} is not" in workspace.get_load_error(
        write_times(workspace, invalid_time, *valid_times)
    )


def test_mismatched_time_format_is_reported(workspace):
    message = workspace.get_load_error(
        write_times(workspace, "31.01.2014"), time_format="DD.MM.YYYY"
    )
    assert "'31.01.2014' is not a date in the format DD.MM.YYYY" in message


@pytest.mark.parametrize(
    "times, stride, length",
    [([0, 24, 96], 24, 5), ([-44, 1066, 2014], 6, 344), ([1391126400, 1391212800], 86400, 2)],
)
def test_integer_times_preserve_gaps(workspace, times, stride, length):
    graph, report = workspace.load_graph(write_times(workspace, *times))
    assert sorted(graph.train[:, 3]) == times
    assert (graph.axis.unit, graph.axis.stride, graph.axis.length) == ("integer", stride, length)
    assert (report.first_time, report.last_time) == (times[0], times[-1])


def test_time_format_controls_numeric_parsing(workspace):
    assert load_times(workspace, "1391126400", time_format="unix") == ["2014-01-31"]
    assert load_times(workspace, "1391126400000", time_format="unix_ms") == ["2014-01-31"]
    assert load_times(workspace, "2014", time_format="%Y") == ["2014-01-01"]
    assert load_times(workspace, "20140131", time_format="integer") == [20140131]
    assert load_times(workspace, "24.0", "10000000") == [24, 10000000]


@pytest.mark.parametrize(
    "value",
    [" 2014-01-31 ", "31 Jan 2014", 20140131, date(2014, 1, 31), datetime(2014, 1, 31, 23, 59)]
    + [datetime(2014, 2, 1, 1, tzinfo=timezone(timedelta(hours=2)))],
)
def test_parse_time_returns_days_since_epoch(value):
    assert parse_time(value, DataSettings(), "day") == JANUARY_31


def test_parse_time_uses_model_unit_and_settings():
    assert parse_time("20140131", DataSettings(), "integer") == 20140131
    assert parse_time("2014-01-31", DataSettings(), "month") == 44 * 12
    assert parse_time("2014-01-31", DataSettings(time_unit="week"), "day") == JANUARY_31 - 4
    day_first = DataSettings(time_format="%d/%m/%Y")
    assert parse_time("01/02/2014", day_first, "day") == JANUARY_31 + 1
    assert parse_time("2014-01-31", day_first, "day") == JANUARY_31


@pytest.mark.parametrize(
    "value, unit, expected_message",
    [("2014-01-31", "integer", "not an integer"), (7, "day", "not a date"), ("", "day", "not a")],
)
def test_parse_time_rejects_wrong_type(value, unit, expected_message):
    with pytest.raises(UserError, match=expected_message):
        parse_time(value, DataSettings(), unit)

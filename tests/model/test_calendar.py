from datetime import UTC, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from logisched.model.calendar import Calendar

CHICAGO = ZoneInfo("America/Chicago")


def occurrences(first, last, **fields):
    after, before = (datetime.fromisoformat(day).replace(tzinfo=CHICAGO) for day in (first, last))
    return list(Calendar(**fields).intervals(after, before, CHICAGO))


def in_utc(intervals):
    return [f"{start:%d %H:%M} {end:%d %H:%M}" for start, end in intervals]


def test_weekday_mornings_keep_their_wall_clock_time_across_a_clock_change():
    found = occurrences("2027-03-12", "2027-03-16", days="weekdays", hours="05:00-08:30")
    assert in_utc(found) == ["12 11:00 12 14:30", "15 10:00 15 13:30"]


def test_a_night_is_longer_when_the_clocks_go_back():
    [night] = occurrences("2027-11-06", "2027-11-08", days="sat", hours="22:00-06:00")
    assert night.end - night.start == timedelta(hours=9)


def test_hours_that_the_clock_skips_are_left_out():
    found = occurrences("2027-03-14", "2027-03-15", hours=["02:00-02:30", "02:30-04:00"])
    assert in_utc(found) == ["14 08:00 14 09:00"]


def test_month_end_knows_leap_years():
    found = occurrences("2028-01-01", "2028-05-01", days="Month End", hours="9:00-17:00")
    assert [f"{start:%m-%d}" for start, _ in found] == ["01-31", "02-29", "03-31", "04-30"]


def test_a_season_includes_both_of_its_days():
    found = occurrences("2027-01-01", "2028-01-01", first_day="2027-12-23", last_day="2027-12-24")
    assert in_utc(found) == ["23 06:00 24 06:00", "24 06:00 25 06:00"]


def test_an_occurrence_that_began_yesterday_is_included():
    found = occurrences("2027-01-02T01:00", "2027-01-02T02:00", hours="22:00-06:00")
    assert in_utc(found) == ["02 04:00 02 12:00"]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"days": "workdays"}, "'workdays' is not daily"),
        ({"days": []}, "at least one"),
        ({"hours": "5-8"}, "24-hour clock"),
        ({"hours": "08:00-08:00"}, "ambiguous"),
        ({"hours": ["22:00-06:00", "05:00-07:00"]}, "overlap"),
        ({"first_day": "01/02/2027"}, "valid date"),
        ({"first_day": "2027-12-01", "last_day": "2027-01-15"}, "before first_day"),
    ],
)
def test_mistakes_are_named(fields, message):
    with pytest.raises(ValidationError, match=message):
        Calendar(**fields)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    st.sampled_from(["America/Chicago", "America/Santiago", "Australia/Lord_Howe", "Asia/Kolkata"]),
    st.lists(st.integers(0, 47), min_size=2, max_size=4, unique=True).map(sorted),
)
def test_ranges_that_cover_the_clock_cover_the_year_once(zone, half_hours):
    marks = [f"{half // 2}:{half % 2 * 30:02}" for half in half_hours]
    calendar = Calendar(hours=[f"{start}-{end}" for start, end in pairwise([*marks, marks[0]])])
    after, before = datetime(2027, 1, 1, tzinfo=UTC), datetime(2028, 1, 1, tzinfo=UTC)
    found = list(calendar.intervals(after, before, ZoneInfo(zone)))
    assert found[0].start <= after and found[-1].end >= before
    assert all(one.end == following.start for one, following in pairwise(found))

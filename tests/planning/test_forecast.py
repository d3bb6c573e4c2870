from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from logisched.model.errors import InputError
from logisched.model.records import JobRecord
from logisched.model.states import State
from logisched.planning.forecast import Curve, Durations, WeeklyProfile

MONDAY = datetime(2026, 3, 2, tzinfo=UTC)
CHICAGO = ZoneInfo("America/Chicago")


def at(**offset):
    return (MONDAY + timedelta(**offset)).timestamp()


@pytest.fixture
def read(tmp_path):
    def read(text, zone=UTC):
        (tmp_path / "demand.csv").write_text(text)
        return Curve.read(tmp_path / "demand.csv", zone)

    return read


def test_a_curve_gives_the_peak_of_a_window_and_knows_where_it_ends(read):
    curve = read("time,requests_per_minute\n2026-03-02 01:00,10\n2026-03-02 02:00,30\n")
    windows = [(0, 1), (0, 1.5), (1, 2), (1.5, 2.5), (2.5, 9), (3, 4)]
    peaks = [curve.peak(at(hours=start), at(hours=end)) for start, end in windows]
    assert peaks == [None, 10, 10, 30, 30, None]


def test_a_curve_as_a_spreadsheet_saves_it(read):
    curve = read(
        "Demand for Monday\n\nTime;Requests\n2026-03-02 02:00;30\n\n2026-03-02 01:00;10,5\n"
    )
    assert curve == Curve([at(hours=1), at(hours=2)], [10.5, 30])


def test_the_repeated_hour_of_a_clock_change_is_two_hours(read):
    curve = read("time,rate\n2026-11-01 01:00,1\n2026-11-01 01:00,2\n", CHICAGO)
    assert curve.times[1] - curve.times[0] == 3600


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("2026-03-02 01:00,1", "at least two rows"),
        ("2026-03-02 01:00,1\n2026-03-02 01:00,2", "line 3: .* twice"),
        ("2026-03-02 01:00,1\n2026-03-02 02:00,-2", "line 3: .* zero or more"),
        ("2026-03-02 01:00,1\n0001-01-01 00:00,2", "line 3: the year 1 "),
    ],
)
def test_a_bad_curve_names_the_cause(read, rows, message):
    with pytest.raises(InputError, match=message):
        read(f"time,rate\n{rows}\n")


def history(days, rate):
    minutes = (MONDAY + timedelta(minutes=n) for n in range(int(days * 1440)))
    return {minute: rate(minute) for minute in minutes if rate(minute)}


def test_a_profile_follows_the_week_at_its_safety_quantile():
    def rate(minute):
        if minute.hour == 9 and minute.weekday() < 5:
            return 200 if minute.minute % 10 == 0 else 100
        return 0 if minute.hour == 3 else 10

    past = history(14, rate)
    median, safe = (WeeklyProfile(past, at(days=14), share, UTC) for share in (0.5, 0.95))
    monday, saturday, night = (at(days=d, hours=h) for d, h in ((14, 9), (19, 9), (14, 3)))
    assert [median.peak(start, start + 1800) for start in (monday, saturday, night)] == [100, 10, 0]
    assert safe.peak(monday, monday + 1800) == 200


def test_a_profile_keeps_to_the_wall_clock_across_a_clock_change():
    past = history(6, lambda minute: 100 if minute.astimezone(CHICAGO).hour == 9 else 1)
    profile = WeeklyProfile(past, at(days=6), 0.95, CHICAGO)
    nine = datetime(2026, 3, 10, 9, tzinfo=CHICAGO).timestamp()
    assert [profile.peak(start, start + 3600) for start in (nine, nine + 3600)] == [100, 1]


def test_a_short_history_knows_only_the_times_of_day_that_it_has_seen():
    profile = WeeklyProfile(history(0.25, lambda _: 7), at(hours=6), 0.95, UTC)
    assert profile.peak(at(days=1, hours=1), at(days=1, hours=2)) == 7
    assert profile.peak(at(hours=12), at(hours=13)) is None
    assert WeeklyProfile({}, at(hours=6), 0.95, UTC).peak(at(hours=6), at(hours=7)) is None


def test_durations_come_from_completed_runs_else_the_time_limit():
    job = JobRecord("9", State.PENDING, "train", "ann", gpus=2, time_limit=1000)
    run = job._replace(state=State.COMPLETED, gpus=4, start=100, end=200)
    durations = Durations()
    durations.learn(
        [
            run._replace(id="1", state=State.FAILED, end=101),
            run._replace(id="2", user="bob", end=102),
            run._replace(id="3", restarts=1, end=103),
        ]
    )
    assert durations.seconds(job) == 1000
    durations.learn([run])
    assert durations.seconds(job) == 200
    assert durations.seconds(job._replace(time_limit=60)) == 60
    started = job._replace(start=5000)
    left = [durations.seconds_left(started, 5000 + elapsed, grace=50) for elapsed in (80, 220, 300)]
    assert left == [120, 0, 700]

from datetime import UTC, datetime

import pytest

from logisched.model.control import ControlSettings
from logisched.planning.control.demand import DemandTracker
from logisched.serving.protocol import Outcome, Replica, Traffic

START = datetime(2026, 3, 2, tzinfo=UTC).timestamp()
CURVE = "time,rate\n2026-03-02 00:00,100\n2026-03-02 02:00,400\n2026-03-02 03:00,100\n"


def tracker_with(forecast):
    rules = {"requests_per_replica": 100, "swap_cap": 2, "forecast": forecast}
    settings = ControlSettings(step="1h", horizon="4h", warm_up="0", services={"eta": rules})
    return DemandTracker("eta", settings, UTC)


@pytest.fixture
def tracker(tmp_path):
    (tmp_path / "demand.csv").write_text(CURVE)
    return tracker_with(tmp_path / "demand.csv")


def replica(job_id, minute, requests):
    names = {"job_id": job_id, "release": "r", "slot": 0, "url": ""}
    times = {"started_at": START - 999, "seen_at": START + 60 * minute}
    return Replica(**names, **times, traffic=Traffic(requests=requests))


def look(tracker, minute, requests=0, wanted=1, history=dict):
    only = replica("1", minute, {Outcome.OK: requests, Outcome.UNAUTHORIZED: 10**6 * minute})
    return tracker.observe(START + 60 * minute, wanted, [only], 1, history)


def test_demand_within_the_tolerance_follows_the_forecast(tracker):
    assert look(tracker, 0, requests=5000).demand == [1, 1, 4, 1]
    state = look(tracker, 1, requests=5105)
    assert (state.off_forecast, state.load, max(state.demand)) == (False, 1.05, 4)


def test_a_forecast_that_is_too_low_is_raised_all_day(tracker):
    look(tracker, 0)
    state = look(tracker, 1, requests=125)
    assert (state.off_forecast, max(state.demand)) == (True, 5)


def test_a_surge_is_met_in_full_at_once_but_not_projected_onto_the_peak(tracker):
    look(tracker, 0)
    assert look(tracker, 1, requests=900).demand == [9, 9, 6, 2]


def test_without_any_forecast_a_service_grows_but_never_shrinks():
    tracker = tracker_with(None)
    assert look(tracker, 0, wanted=3).demand == [3] * 4
    assert look(tracker, 1, requests=450, wanted=3).demand == [5] * 4


def test_the_services_own_history_is_the_forecast_without_a_file():
    minutes = (datetime.fromtimestamp(START - 60 * n, UTC) for n in range(1, 2 * 1440))
    past = {minute: 300 if minute.hour == 1 else 50 for minute in minutes}
    assert look(tracker_with(None), 0, wanted=9, history=lambda: past).demand == [1, 3, 1, 1]


def test_the_swap_cap_holds_for_a_whole_step(tracker):
    tracker.grew(START, 2)
    assert [look(tracker, minute).may_add for minute in (1, 59, 60)] == [0, 0, 2]


def test_a_forecast_that_breaks_later_is_kept(tracker, tmp_path, caplog):
    (tmp_path / "demand.csv").write_text("half a")
    assert look(tracker, 0).demand == [1, 1, 4, 1]
    assert "Keeping the last forecast" in caplog.text


def test_a_request_that_every_replica_refuses_counts_once(tracker):
    for minute in (0, 1):
        requests = {Outcome.OK: 100 * minute, Outcome.OVERLOADED: 50 * minute}
        replicas = [replica(job_id, minute, requests) for job_id in "12"]
        state = tracker.observe(START + 60 * minute, 2, replicas, 1, dict)
    assert state.load == pytest.approx(2.5)

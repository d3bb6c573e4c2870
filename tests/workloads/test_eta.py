import json
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from logisched.model.errors import InputError
from logisched_workloads import eta

HEADER = "origin,destination,scheduled_departure,scheduled_arrival,departure,arrival\n"
ROW = "A,B,2024-03-13 08:00,2024-03-13 10:00,2024-03-13 08:10,2024-03-13 10:20\n"
TRIP = eta.Trip(
    origin="JFK",
    destination="LAX",
    carrier="AA",
    scheduled_departure=datetime(2013, 4, 2, 9),
    scheduled_arrival=datetime(2013, 4, 2, 15),
)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("eta")
    eta.write_example(folder / "trips.csv", days=90, every=3)
    score = eta.train(folder / "trips.csv", folder / "model.json")
    return score, eta.Predictor.from_file(folder / "model.json")


def read(tmp_path, text):
    (tmp_path / "trips.csv").write_text(text)
    return eta.read_trips(tmp_path / "trips.csv")


def test_it_beats_the_schedule_on_later_days(trained):
    score, _ = trained
    assert score.error < score.shifted_schedule_error < score.schedule_error
    assert 0.85 <= score.p90_coverage <= 0.95


def test_a_late_departure_arrives_later(trained):
    _, predict = trained
    late = replace(TRIP, departure=datetime(2013, 4, 2, 11))
    assert predict(TRIP).p50 < predict(TRIP).p90 < predict(late).p50 < predict(late).p90
    assert predict.batch([TRIP, late]) == [predict(TRIP), predict(late)]


def test_names_have_no_case_and_may_be_new(trained):
    _, predict = trained
    assert predict(replace(TRIP, origin=" jfk")) == predict(TRIP)
    assert (
        predict(replace(TRIP, destination="Atlantis")).p90.date() == TRIP.scheduled_arrival.date()
    )


def test_times_must_be_of_the_kind_it_learnt_from(trained):
    noon = datetime(2013, 4, 2, 12, tzinfo=UTC)
    with pytest.raises(InputError, match="without a time zone"):
        trained[1](replace(TRIP, scheduled_departure=noon, scheduled_arrival=noon))


def test_a_request_at_the_end_of_time_is_refused():
    with pytest.raises(InputError, match="not 9999"):
        replace(TRIP, scheduled_departure=datetime.max, scheduled_arrival=datetime.max)


@pytest.mark.parametrize(
    "damage",
    [
        lambda model: {"boosters": []},
        lambda model: {"boosters": [text[:5000] for text in model.boosters]},
        lambda model: {"boosters": ["tree", "tree"], "checksum": None},
        lambda model: {"p90_margin": 1e300},
    ],
    ids=["no trees", "cut short", "no checksum", "margin"],
)
def test_a_damaged_model_is_refused_before_it_is_served(trained, tmp_path, damage):
    model = trained[1].model
    (tmp_path / "model.json").write_text(json.dumps(model.model_dump() | damage(model)))
    with pytest.raises(InputError, match=r"model\.json.*(damaged|is not a model)"):
        eta.Predictor.from_file(tmp_path / "model.json")


def test_a_model_without_a_checksum_opens(trained, tmp_path):
    (tmp_path / "model.json").write_text(trained[1].model.model_dump_json(exclude={"checksum"}))
    assert eta.Predictor.from_file(tmp_path / "model.json")(TRIP) == trained[1](TRIP)


def test_a_spreadsheet_export_reads_like_the_clean_file(tmp_path):
    saved = (
        "Trips in March\n\nOrigin;Destination;Scheduled Departure;Scheduled Arrival;"
        "Actual Departure;Actual Arrival\n"
        "A;B;13.03.2024 08:00;13.03.2024 10:00;13.03.2024 08:10;13.03.2024 10:20\n;;;;;\n"
        "A;C;13.03.2024 09:00;13.03.2024 11:00;;\n"
    )
    assert read(tmp_path, saved) == read(tmp_path, HEADER + ROW)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (ROW.replace("10:00", "07:00"), "line 3: scheduled_arrival is before"),
        (ROW.replace("10:20", "08:05"), "line 3: arrival is before departure"),
        (ROW.replace("10:20", "10:20+01:00"), "time zone"),
        (ROW.replace("2024-03-13 10:20", "9999-12-31 00:00"), "line 3: 9999.* over a year"),
        (ROW.replace("2024-03-13 08:10", "1970-01-01 00:00"), "line 3: 1970.* over a year"),
        (ROW.replace("2024", "9999"), "line 3: the year must be from 1900 to 2199"),
    ],
)
def test_an_impossible_trip_is_named(tmp_path, row, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, HEADER + ROW + row)


def test_too_few_trips_and_a_wrong_model_file_are_refused(tmp_path):
    read(tmp_path, HEADER + ROW)
    with pytest.raises(InputError, match="needs 500 finished trips"):
        eta.train(tmp_path / "trips.csv", tmp_path / "model.json")
    with pytest.raises(InputError, match="is not a model"):
        eta.Predictor.from_file(tmp_path / "trips.csv")

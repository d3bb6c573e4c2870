import re
from contextlib import suppress
from itertools import pairwise

import pytest
import vrplib
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from logisched.model.errors import InputError
from logisched_workloads.dispatch import (
    Place,
    Problem,
    Stop,
    optimize,
    read_clock,
    read_csv,
    read_vrplib,
)
from tests.workloads.dispatch.checks import STOPS_CSV, VEHICLES_CSV

VRPLIB = """\
NAME : tiny
TYPE : CVRP
DIMENSION : 3
EDGE_WEIGHT_TYPE : EUC_2D
CAPACITY : 10
NODE_COORD_SECTION
1 0 0
2 3 4
3 1 1
DEMAND_SECTION
1 0
2 4
3 7
DEPOT_SECTION
1
-1
EOF
"""


@pytest.fixture
def from_csv(tmp_path):
    def read(stops=STOPS_CSV, vehicles=VEHICLES_CSV):
        (tmp_path / "stops.csv").write_text(stops)
        (tmp_path / "vehicles.csv").write_text(vehicles)
        return read_csv(tmp_path / "stops.csv", tmp_path / "vehicles.csv")

    return read


@pytest.fixture
def from_vrplib(tmp_path):
    def read(text):
        (tmp_path / "tiny.vrp").write_text(text)
        return read_vrplib(tmp_path / "tiny.vrp")

    return read


def test_stops_and_vehicles_are_read(from_csv):
    problem = from_csv()
    assert problem.stops[0] == Stop("bakery", Place(13.4012, 52.5301), 120.5, 420, 570, 10)
    assert (problem.stops[3].earliest, problem.stops[3].latest) == (0, None)
    assert [(v.capacity, v.shift_end) for v in problem.vehicles] == [(300, 960), (250, 1080)]


def test_a_spreadsheet_export_reads_like_the_clean_file(from_csv):
    saved = STOPS_CSV.replace(",", ";").replace(".", ",").replace("13:00", "1:00 PM")
    saved = "\ufeffMonday's orders\n\n" + saved.replace("id;lat;lon", "Order ID;Latitude;LNG")
    assert from_csv(saved).stops == from_csv().stops


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("florist", "bakery", "2 stops have the id 'bakery'"),
        ("120.5", "-1", "'bakery': demand must be"),
        ("09:30", "06:00", "latest is before earliest"),
        ("09:30", "930", "line 2: latest: '930' is no time of day"),
        ("52.5301", "152.5301", "'bakery' is off the map"),
        ("lat,lon", "x,y", "vehicles.csv needs columns"),
    ],
)
def test_a_bad_stop_is_refused_with_its_cause(from_csv, old, new, message):
    with pytest.raises(InputError, match=message):
        from_csv(STOPS_CSV.replace(old, new))


def test_a_row_of_totals_is_no_stop(from_csv):
    assert from_csv(f"{STOPS_CSV}Total,210,53,445.5,,,50\n").stops == from_csv().stops


def test_too_many_stops_are_refused(from_csv):
    with pytest.raises(InputError, match="limit of 3,000"):
        from_csv("id,lat,lon,demand\n" + "".join(f"{n},1,1,1\n" for n in range(3001)))


@pytest.mark.parametrize(
    ("text", "minutes"),
    [("8:30", 510), ("08:30:30", 510.5), ("12:15 am", 15), ("12 PM", 720), ("26:00", 1560)],
)
def test_times_of_day(text, minutes):
    assert read_clock(text) == minutes


def test_distances_on_the_globe():
    across_the_date_line = [Place(179.5, 0), Place(-179.5, 0), Place(179.5, 90)]
    distances = Problem([], [], "globe").distances(across_the_date_line)
    assert distances[0] == pytest.approx([0, 111.2, 10007.6], abs=0.1)


@pytest.mark.parametrize("name", ["X-n101-k25", "X-n200-k36", "C1_10_1"])
def test_best_known_routes_cost_what_was_published(shared_data, name):
    matrix = read_vrplib(shared_data / f"vrp/{name}.vrp").matrix
    best = vrplib.read_solution(shared_data / f"vrp/{name}.sol")
    cost = sum(matrix[edge] for route in best["routes"] for edge in pairwise([0, *route, 0]))
    assert cost == pytest.approx(best["cost"])


def test_a_road_matrix_may_differ_by_direction(from_vrplib):
    roads = "EDGE_WEIGHT_SECTION\n0 5 2\n9 0 4\n2 4 0\nDEMAND_SECTION"
    text = VRPLIB.replace("EUC_2D", "EXPLICIT\nEDGE_WEIGHT_FORMAT : FULL_MATRIX")
    problem = from_vrplib(text.replace("DEMAND_SECTION", roads))
    places = [problem.vehicles[0].depot, problem.stops[0].place]
    assert problem.distances(places).tolist() == [[0, 5], [9, 0]]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("CAPACITY : 10", "", "no CAPACITY"),
        ("CAPACITY : 10", "CAPACITY : 10\nDISTANCE : 50", "DISTANCE is not supported"),
        ("DIMENSION : 3", "DIMENSION : 4", "does not match DIMENSION"),
        ("DIMENSION : 3", "DIMENSION : 4000000", "limit is 3,000"),
        ("DIMENSION : 3", "DIMENSION : inf", "infinity"),
        ("2 4\n3 7", "3 7\n2 4", "where node 2 belongs"),
        ("2 3 4", "2 3 four", "no number"),
        ("1\n-1", "1\n2\n-1", "one of the nodes"),
        ("EUC_2D", "GEO", "type or format unknown"),
        ("2 3 4", "2 3 1e308", "Every distance"),
        pytest.param("EOF", "A_SECTION\n" * 21, "20 sections", id="sections"),
        pytest.param("3 1 1\n", "3 1 1\n" * 3000, "limit is 3,000", id="rows"),
    ],
)
def test_a_bad_vrplib_file_is_refused_with_its_cause(from_vrplib, old, new, message):
    with pytest.raises(InputError, match=message):
        from_vrplib(VRPLIB.replace(old, new))


ODD = ["", "0", "-1", "1e308", "1e-320", "nan", "9" * 400, "999:59", "x", "\n", ",", ":", '"', "²"]


@settings(max_examples=150, suppress_health_check=list(HealthCheck))
@given(st.sampled_from([VRPLIB, STOPS_CSV]), st.data())
def test_a_mangled_file_is_planned_or_refused(from_csv, from_vrplib, text, data):
    parts = re.findall(r"[\w.]+|.", text, re.DOTALL)
    for _ in range(2):
        parts[data.draw(st.integers(0, len(parts) - 1))] = data.draw(st.sampled_from(ODD))
    with suppress(InputError):
        problem = (from_vrplib if text == VRPLIB else from_csv)("".join(parts))
        plan = optimize(problem, seeds=1, seconds=0)
        served = sum(len(route.visits) for route in plan.routes)
        assert served + len(plan.unserved) == len(problem.stops)

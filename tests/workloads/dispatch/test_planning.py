import time
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import logisched
from logisched.model.errors import InputError
from logisched_workloads.dispatch import (
    Plan,
    Problem,
    Progress,
    example,
    optimize,
    read_vrplib,
)
from tests.workloads.dispatch.checks import check, stop, tours, van


def solve(problem, progress=None):
    plan = optimize(problem, progress, seeds=1)
    check(plan, problem)
    return plan


def along_a_road(*vehicles):
    """Stops 10, 20 and 30 km out, whose windows fix the order. A km takes a minute."""
    stops = [stop(name, km, latest=km + 60 * n) for n, (name, km) in enumerate(KILOMETRES.items())]
    return Problem(stops, vehicles or [van()], speed=60)


KILOMETRES = {"a": 10, "b": 20, "c": 30}


def test_capacity_splits_the_stops_between_vehicles():
    stops = [stop("e1", 10), stop("w1", -10), stop("e2", 11), stop("w2", -11)]
    plan = solve(Problem(stops, [van("one", 2), van("two", 2)]))
    assert sorted(sorted(ids) for _, ids in tours(plan)) == [["e1", "e2"], ["w1", "w2"]]
    assert plan.cost == 44


def test_time_windows_decide_the_order():
    stops = [stop("near", 10, earliest=600, latest=610), stop("far", 20, latest=100)]
    assert tours(solve(Problem(stops, [van()]))) == [("van", ["far", "near"])]


def test_fractions_that_exactly_fill_a_vehicle_fit():
    stops = [stop(name, 5, demand=0.1) for name in "abc"]
    assert not solve(Problem(stops, [van(capacity=0.3)])).unserved


def test_each_stop_left_out_is_named_with_its_cause():
    stops = [
        stop("piano", 1, demand=11),
        stop("too-soon", 100, latest=30),
        stop("near", 1, demand=6),
        stop("far", 9, demand=6),
    ]
    plan = solve(Problem(stops, [van()]))
    assert tours(plan) == [("van", ["near"])]
    assert "demand of 11" in plan.unserved["piano"]
    assert "time window" in plan.unserved["too-soon"]
    assert "other stops" in plan.unserved["far"]


def test_a_lost_vehicle_keeps_what_it_served_and_hands_over_the_rest():
    current = solve(along_a_road(van("old")))
    problem = along_a_road(van("old"), van("spare"))
    plan = solve(problem, Progress(current, now=15, lost=["old"]))
    lost, spare = plan.routes
    assert [visit.stop.id for visit in lost.visits] == ["a"]
    assert lost.home is None
    assert {visit.stop.id for visit in spare.visits} == {"b", "c"}
    assert spare.visits[0].departure >= 15

    later = solve(problem, Progress(plan, now=16))
    assert later.routes[0] == lost
    assert later.lost == ["old"]


def test_a_vehicle_finishes_the_drive_that_it_has_begun():
    problem = along_a_road()
    current = solve(problem)
    urgent = replace(problem, stops=[*problem.stops, stop("new", 11, latest=40)])
    [route] = solve(urgent, Progress(current, now=11)).routes
    heading_for = current.routes[0].visits[1].stop.id
    assert [(v.stop.id, v.served) for v in route.visits[:2]] == [("a", True), (heading_for, False)]


def test_served_stops_use_up_capacity():
    problem = along_a_road(van(capacity=3))
    more = replace(problem, stops=[*problem.stops, stop("new", 500)])
    assert list(solve(more, Progress(solve(problem), now=10)).unserved) == ["new"]


def test_a_vehicle_that_is_home_again_makes_a_second_trip():
    problem = along_a_road(van(capacity=3))
    current = solve(problem)
    more = replace(problem, stops=[*problem.stops, stop("new", 5, demand=3)])
    first, second = solve(more, Progress(current, now=55)).routes
    assert all(visit.served for visit in first.visits)
    assert second.visits[0].departure == first.home.arrival == 60


def test_a_new_order_goes_to_the_vehicle_that_passes_it_on_its_way_home():
    problem = Problem([stop("far", 100, service=10)], [van("out")], speed=60)
    more = replace(problem, stops=[*problem.stops, stop("new", 2)], vehicles=[van("out"), van()])
    assert tours(solve(more, Progress(solve(problem), now=105))) == [("out", ["far", "new"])]


def test_named_stops_are_kept_even_out_of_order_and_gone_from_the_list():
    problem = along_a_road()
    rest = replace(problem, stops=[stop("a", 10)])
    plan = optimize(rest, Progress(solve(problem), now=45, served=["c"]), seeds=1)
    assert tours(plan) == [("van", ["c", "a"])]
    assert plan.cost == 60
    assert plan.routes[0].visits[1].departure == 45


def test_replanning_without_news_leaves_every_driver_the_same_stops():
    problem = example(12)
    current = solve(problem)
    assert tours(solve(problem, Progress(current))) == tours(current)


def test_with_every_vehicle_lost_every_stop_is_named():
    problem = along_a_road()
    plan = solve(problem, Progress(solve(problem), lost=["van"]))
    assert set(plan.unserved.values()) == {"no vehicle is in service"}


@pytest.mark.parametrize("news", [{"served": ["typo"]}, {"lost": ["typo"]}])
def test_a_mistyped_id_is_refused(news):
    problem = along_a_road()
    with pytest.raises(InputError, match="typo"):
        optimize(problem, Progress(solve(problem), **news))


def test_a_search_time_that_is_no_number_cannot_lift_the_deadline():
    with pytest.raises(InputError, match="0 or more seconds"):
        optimize(along_a_road(), seconds=float("nan"))


def test_a_vanishing_capacity_is_none():
    assert list(solve(Problem([stop("a", 1)], [van(capacity=1e-320)])).unserved) == ["a"]


def test_a_deadline_spent_in_the_queue_still_gives_a_whole_plan(monkeypatch):
    monkeypatch.setattr(logisched.current(), "deadline", time.time())
    problem = example(300)
    plan = solve(problem)
    assert not plan.unserved
    assert plan == optimize(problem, seeds=1, seconds=0)


def test_the_best_of_several_seeds_is_returned():
    problem = example(100)
    one, several = (optimize(problem, seeds=seeds, seconds=0) for seeds in (1, 6))
    assert several.cost < one.cost


def test_a_public_instance_is_solved_to_within_one_percent(shared_data, monkeypatch):
    # The search ends by counting iterations, so this does not depend on the machine's speed.
    monkeypatch.setattr("logisched_workloads.dispatch.search._PATIENCE_PER_STOP", 30)
    plan = optimize(read_vrplib(shared_data / "vrp/X-n101-k25.vrp"), seeds=1)
    assert not plan.unserved
    assert 27591 <= plan.cost <= 27591 * 1.01


amounts = st.floats(0, 30).map(lambda number: round(number, 3))
windows = st.tuples(amounts, st.none() | amounts).map(
    lambda pair: (5 * pair[0], None if pair[1] is None else 5 * (pair[0] + pair[1]))
)


@st.composite
def problems(draw):
    stops = [
        stop(
            str(n),
            draw(amounts),
            draw(amounts),
            draw(amounts),
            earliest=opens,
            latest=closes,
            service=draw(amounts),
        )
        for n, (opens, closes) in enumerate(draw(st.lists(windows, min_size=1, max_size=7)))
    ]
    fleet = [
        van(str(n), 2 * draw(amounts), shift_start=starts, shift_end=ends)
        for n, (starts, ends) in enumerate(draw(st.lists(windows, min_size=1, max_size=3)))
    ]
    return Problem(stops, fleet, speed=90)


@settings(max_examples=100)
@given(problems(), st.lists(st.tuples(amounts, st.booleans()), max_size=3))
def test_any_day_of_replanning_keeps_the_rules_and_the_past(problem, events):
    plan = optimize(replace(problem, stops=problem.stops[::2]), seeds=1, seconds=0)
    now = 0
    for minutes, breakdown in events:
        now += 3 * minutes
        past = {
            (r.vehicle.id, v.stop.id, v.arrival)
            for r in plan.routes
            for v in r.visits
            if v.arrival <= now
        }
        plan = optimize(problem, Progress(plan, now, lost=["0"] * breakdown), seeds=1, seconds=0)
        check(plan, problem)
        visits = [(route.vehicle.id, visit) for route in plan.routes for visit in route.visits]
        assert {(name, v.stop.id, v.arrival) for name, v in visits if v.served} == past
        assert all(v.arrival >= now and name not in plan.lost for name, v in visits if not v.served)


def test_a_day_under_way_is_not_planned_in_the_past():
    problem = along_a_road()
    morning = solve(problem)
    under_way = solve(problem, Progress(morning, now=25))
    with pytest.raises(InputError, match="give the time now"):
        Progress(morning, served=["a"])
    with pytest.raises(InputError, match="give the time now"):
        Progress(under_way)
    with pytest.raises(InputError, match=r"cannot be 00:05.*served at 00:20"):
        Progress(under_way, now=5)


def test_a_plan_is_saved_and_drawn(tmp_path):
    problem = along_a_road(van("<b>$van$"))
    plan = solve(problem, Progress(solve(problem), now=12))
    plan.save(tmp_path / "plan.json")
    assert Plan.load(tmp_path / "plan.json") == plan
    plan.draw(tmp_path / "routes.svg")
    assert "&lt;b&gt;$van$" in (tmp_path / "routes.svg").read_text()


@pytest.mark.parametrize("text", ["", "[]", '{"version": 2, "geometry": "plane"}'])
def test_a_file_that_is_no_plan_is_refused(tmp_path, text):
    (tmp_path / "plan.json").write_text(text)
    with pytest.raises(InputError, match="not a saved plan"):
        Plan.load(tmp_path / "plan.json")

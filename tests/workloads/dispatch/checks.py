"""An independent check of a plan, and small problems to plan."""

import math

import pytest

from logisched_workloads.dispatch import Place, Stop, Vehicle

SLACK = 1e-6

STOPS_CSV = """\
id,lat,lon,demand,earliest,latest,service
bakery,52.5301,13.4012,120.5,07:00,09:30,10
florist,52.5012,13.4405,40,08:00,12:00,5
clinic,52.4876,13.3521,75,13:00,15:30,15
school,52.5455,13.3598,210,,,20
"""
VEHICLES_CSV = """\
id,lat,lon,capacity,shift_start,shift_end
van-1,52.5200,13.4050,300,06:30,16:00
van-2,52.5200,13.4050,250,08:00,18:00
"""


def stop(name, x, y=0, demand=1, **times):
    return Stop(name, Place(x, y), demand, **times)


def van(name="van", capacity=10, **shift):
    return Vehicle(name, Place(0, 0), capacity, **shift)


def tours(plan):
    return [(route.vehicle.id, [v.stop.id for v in route.visits]) for route in plan.routes]


def check(plan, problem):
    """Drive a plan on a plane from its geometry alone, and fail on any broken rule."""
    visited = [visit.stop.id for route in plan.routes for visit in route.visits]
    assert sorted([*visited, *plan.unserved]) == sorted(each.id for each in problem.stops)
    free_from, total = {}, 0
    for route in plan.routes:
        vehicle = route.vehicle
        assert route.load <= vehicle.capacity + SLACK
        here, clock = vehicle.depot, free_from.get(vehicle.id, vehicle.shift_start)
        legs = [(visit, visit.stop) for visit in route.visits]
        if route.home:
            legs.append((route.home, Stop("home", vehicle.depot, latest=vehicle.shift_end)))
        for leg, target in legs:
            distance = math.dist((here.x, here.y), (target.place.x, target.place.y))
            assert leg.departure >= clock - SLACK
            assert leg.arrival >= leg.departure + 60 * distance / problem.speed - SLACK
            assert leg.arrival >= target.earliest - SLACK
            assert target.latest is None or leg.arrival <= target.latest + SLACK
            here, clock, total = target.place, leg.arrival + target.service, total + distance
        free_from[vehicle.id] = clock
    assert plan.cost == pytest.approx(total, abs=0.001)

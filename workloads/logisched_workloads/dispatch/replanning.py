"""The job: make the best plan that the time allows."""

import math
import time
from collections.abc import Sequence

import logisched
from logisched import InputError
from logisched_workloads.dispatch.plan import Leg, Plan, Route, Visit
from logisched_workloads.dispatch.problem import Problem, Stop
from logisched_workloads.dispatch.progress import Progress, Start, assess
from logisched_workloads.dispatch.search import Search

HANDOVER_SECONDS = 10
"""Kept back from the deadline, for the result to reach its caller."""

MAX_SEEDS = 64
_USEFUL_SEEDS = 8  # beyond this, the searches would wait for each other on the GIL


def optimize(
    problem: Problem,
    progress: Progress | None = None,
    *,
    seconds: float | None = None,
    seeds: int | None = None,
) -> Plan:
    """Serve as many stops as possible, over the shortest distance.

    One search per seed runs side by side, by default one per CPU of the job. They end after
    `seconds`, in time for the job's deadline, or when they stop improving, whichever is first.
    """
    job = logisched.current()
    if seeds is not None and not 1 <= seeds <= MAX_SEEDS:
        raise InputError(f"The number of seeds must be from 1 to {MAX_SEEDS}, not {seeds}.")
    if seconds is not None and not seconds >= 0:
        raise InputError(f"The search needs 0 or more seconds, not {seconds}.")
    until = math.inf if seconds is None else time.time() + seconds
    if job.deadline is not None:
        until = min(until, job.deadline - HANDOVER_SECONDS)

    situation = assess(problem, progress)
    search = Search(problem, situation.starts, situation.stops)
    obstacles = search.obstacles()  # now, while there is time
    tours = search.run(
        seeds or min(job.cpus, _USEFUL_SEEDS), lambda: time.time() >= until or job.should_stop()
    )
    routes = [
        _schedule(problem, start, tour)
        for start, tour in zip(situation.starts, tours, strict=True)
        if start.kept or tour
    ]
    planned = {stop.id for tour in tours for stop in tour}
    return Plan(
        geometry=problem.geometry,
        routes=situation.finished + routes,
        unserved={name: cause for name, cause in obstacles.items() if name not in planned},
        lost=situation.lost,
    )


def _schedule(problem: Problem, start: Start, stops: Sequence[Stop]) -> Route:
    """Time a tour: every stop as early as its window allows."""
    places = [start.place, *(stop.place for stop in stops), start.vehicle.depot]
    *distances, way_home = problem.distances(places).diagonal(1)
    visits, clock = list(start.kept), start.ready
    for stop, distance in zip(stops, distances, strict=True):
        drive = distance * problem.minutes_per_distance
        arrival = max(clock + drive, stop.earliest)
        departure = max(clock, arrival - drive)
        visits.append(Visit(stop=stop, distance=distance, departure=departure, arrival=arrival))
        clock = arrival + stop.service
    back = clock + way_home * problem.minutes_per_distance
    home = Leg(distance=way_home, departure=clock, arrival=back)
    return Route(vehicle=start.vehicle, visits=visits, home=home)

"""How far the day has got: what a new plan must keep, and where each vehicle goes on from."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from logisched import InputError
from logisched_workloads.dispatch.clock import show_clock
from logisched_workloads.dispatch.plan import Leg, Plan, Route, Visit
from logisched_workloads.dispatch.problem import Place, Problem, Stop, Vehicle


@dataclass(frozen=True)
class Progress:
    """The current plan, and what has happened since it was made."""

    plan: Plan
    now: float | None = None
    """Minutes after midnight."""
    served: Collection[str] | None = None
    """The stops served so far. If not given, those that the plan reaches by `now`."""
    lost: Collection[str] = ()
    """Vehicles that take no more stops."""

    def __post_init__(self) -> None:
        planned = {visit.stop.id for route in self.plan.routes for visit in route.visits}
        if unknown := set(self.served or ()) - planned:
            raise InputError(f"The current plan has no stop {', '.join(sorted(unknown))}.")
        if self.now is not None and not self.now >= 0:
            raise InputError(f"The time must be 0 or more minutes after midnight, not {self.now}.")
        # Or the vehicles that wait at a depot would be sent out in the past.
        made = [v.arrival for route in self.plan.routes for v in route.visits if v.served]
        if self.now is None and (made or self.served):
            raise InputError("Stops have been served, so give the time now (--at, or now=).")
        if self.now is not None and self.now < max(made, default=0):
            raise InputError(
                f"It cannot be {show_clock(self.now)}: the current plan has a stop that was "
                f"served at {show_clock(max(made))}."
            )

    def check(self, problem: Problem) -> None:
        """Refuse news that does not fit these stops and vehicles. Do this before submitting."""
        if self.plan.geometry != problem.geometry:
            raise InputError("The current plan and the stops use different kinds of coordinates.")
        vehicles = [*problem.vehicles, *(route.vehicle for route in self.plan.routes)]
        if unknown := set(self.lost) - {vehicle.id for vehicle in vehicles} - set(self.plan.lost):
            raise InputError(f"There is no vehicle {', '.join(sorted(unknown))}.")

    def is_served(self, visit: Visit) -> bool:
        """Whether this visit of the current plan has been made."""
        if self.served is not None:
            return visit.served or visit.stop.id in self.served
        return visit.served or (self.now is not None and visit.arrival <= self.now)


@dataclass(frozen=True)
class Start:
    """A vehicle that can take more stops, after the visits that it keeps."""

    vehicle: Vehicle
    not_before: float = 0
    kept: Sequence[Visit] = ()
    planned: Sequence[str] = ()
    """The stops that the current plan gives it next, from which the search starts."""

    @property
    def place(self) -> Place:
        """Where it goes on from."""
        return self.kept[-1].stop.place if self.kept else self.vehicle.depot

    @property
    def ready(self) -> float:
        """When it can go on."""
        ends = [visit.arrival + visit.stop.service for visit in self.kept]
        return max(self.not_before, self.vehicle.shift_start, *ends)

    @property
    def room(self) -> float:
        """The capacity that it has left."""
        return max(0, self.vehicle.capacity - sum(visit.stop.demand for visit in self.kept))


@dataclass(frozen=True)
class Situation:
    """The part of the day that is settled, and the part left to plan."""

    finished: list[Route]
    starts: list[Start]
    stops: list[Stop]
    lost: list[str]


def assess(problem: Problem, progress: Progress | None) -> Situation:
    """Split the current plan into what stays as it is and what can still change."""
    if progress is None:
        return Situation([], list(map(Start, problem.vehicles)), list(problem.stops), [])
    progress.check(problem)
    fleet = {vehicle.id: vehicle for vehicle in problem.vehicles}
    last_trips = {route.vehicle.id: route for route in progress.plan.routes}
    lost = {*progress.plan.lost, *progress.lost}
    now = progress.now or 0
    orders = {stop.id for stop in problem.stops}
    starts = {name: Start(vehicle, now) for name, vehicle in fleet.items() if name not in lost}
    finished = []
    for route in progress.plan.routes:
        name = route.vehicle.id
        served = _served_visits(problem, route, progress)
        ahead = [visit for visit in route.visits if not progress.is_served(visit)]
        if route.home and not ahead and (route.home.departure < now or route != last_trips[name]):
            finished.append(Route(vehicle=route.vehicle, visits=served, home=route.home))
            if name in starts:  # it can load again at the depot
                starts[name] = Start(fleet[name], max(now, route.home.arrival))
        elif name in starts:
            on_course = ahead == route.visits[len(served) :]
            heading = [v for v in ahead[:1] if on_course and _under_way(v, now)]
            kept = served + [visit for visit in heading if visit.stop.id in orders]
            planned = [visit.stop.id for visit in ahead]
            starts[name] = Start(fleet[name], starts[name].not_before, kept, planned)
        elif served:
            finished.append(Route(vehicle=route.vehicle, visits=served, home=None))

    settled = {visit.stop.id for route in finished for visit in route.visits}
    settled |= {visit.stop.id for start in starts.values() for visit in start.kept}
    stops = [stop for stop in problem.stops if stop.id not in settled]
    return Situation(finished, list(starts.values()), stops, sorted(lost))


def _under_way(leg: Leg, now: float) -> bool:
    return leg.departure < now < leg.arrival


def _served_visits(problem: Problem, route: Route, progress: Progress) -> list[Visit]:
    """The visits made, corrected for a driver who skipped a stop or is ahead of the plan."""
    visits = [visit for visit in route.visits if progress.is_served(visit)]
    distances = problem.distances([route.vehicle.depot, *(visit.stop.place for visit in visits)])
    latest = float("inf") if progress.now is None else progress.now
    return [
        Visit(
            stop=visit.stop,
            served=True,
            distance=distance,
            departure=min(visit.departure, latest),
            arrival=min(visit.arrival, latest),
        )
        for visit, distance in zip(visits, distances.diagonal(1), strict=True)
    ]

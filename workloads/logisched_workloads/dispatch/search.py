"""The search for short tours, on PyVRP."""

import math
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pyvrp
from numpy.typing import ArrayLike
from pyvrp.search import OPERATORS, LocalSearch, NeighbourhoodParams, compute_neighbours
from pyvrp.stop import NoImprovement

from logisched_workloads.dispatch.problem import Problem, Stop
from logisched_workloads.dispatch.progress import Start

_NEVER = np.iinfo(np.int64).max
_PATIENCE_PER_STOP = 250  # iterations without a better plan, after which a search ends


class _Scale:
    """PyVRP counts in integers. Needs round up and allowances down, so plans stay feasible."""

    def __init__(self, amounts: Iterable[float | None], top: float) -> None:
        largest = max(1e-9, max(filter(None, amounts), default=1))
        self.factor = 10.0 ** math.floor(math.log10(top / largest))

    def up(self, amount: ArrayLike) -> Any:
        return np.ceil(np.multiply(amount, self.factor) - 1e-6).astype(np.int64)

    def down(self, limit: float | None) -> int:
        return _NEVER if limit is None else math.floor(limit * self.factor + 1e-6)


class Search:
    """Shares stops out among vehicles: as many as fit, over the shortest distance."""

    def __init__(self, problem: Problem, starts: Sequence[Start], stops: Sequence[Stop]) -> None:
        self._starts, self._stops = starts, stops
        self._most_room = max((start.room for start in starts), default=0)
        self._twins: list[list[int]] = []  # for each PyVRP vehicle type, the starts that it covers
        self._data = self._translate(problem) if starts and stops else None

    def run(self, seeds: int, must_end: Callable[[], bool]) -> list[list[Stop]]:
        """Each start's stops, in order, from the best of `seeds` searches."""
        tours: list[list[Stop]] = [[] for _ in self._starts]
        if (data := self._data) is None:
            return tours
        abandoned = threading.Event()

        def search(seed: int) -> pyvrp.Solution:
            return self._search(data, seed, lambda: abandoned.is_set() or must_end())

        with ThreadPoolExecutor(seeds) as pool:  # PyVRP releases the GIL while it searches
            try:
                solutions = list(pool.map(search, range(seeds)))
            finally:
                abandoned.set()  # or Ctrl-C would wait for every search
        best = min(solutions, key=lambda found: (-found.num_clients(), found.distance()))
        free = [list(twins) for twins in self._twins]
        for route in best.routes():
            stops = [self._stops[client] for client in _clients(route)]
            ids = {stop.id for stop in stops}
            # Among vehicles that are alike, a tour stays with the one that had most of it.
            twins = free[route.vehicle_type()]
            driver = max(twins, key=lambda twin: len(ids.intersection(self._starts[twin].planned)))
            twins.remove(driver)
            tours[driver] = stops
        return tours

    def obstacles(self) -> dict[str, str]:
        """For each stop, by id, the cause if it is left out."""
        return {stop.id: self._obstacle(client, stop) for client, stop in enumerate(self._stops)}

    def _obstacle(self, client: int, stop: Stop) -> str:
        if not self._starts:
            return "no vehicle is in service"
        if stop.demand > self._most_room:
            return f"no vehicle has room for its demand of {stop.demand:g}"
        data, kinds = self._data, range(len(self._twins))
        if data and any(pyvrp.Route(data, [client], kind).is_feasible() for kind in kinds):
            return "the other stops leave no room or time for it"
        return "no vehicle with room can reach it within its time window and the shift"

    def _translate(self, problem: Problem) -> pyvrp.ProblemData | None:
        stops = self._stops
        alike = defaultdict(list)
        for number, start in enumerate(self._starts):
            vehicle = start.vehicle
            # A vehicle on the road has a starting point of its own: its distances are adjusted.
            origin = (start.place, number if start.kept else None)
            if vehicle.shift_end is None or start.ready < vehicle.shift_end:
                home = (vehicle.depot, None)
                alike[origin, home, start.ready, vehicle.shift_end, start.room].append(number)
        if not alike:
            return None
        self._twins = list(alike.values())
        ends = dict.fromkeys(end for key in alike for end in key[:2])
        depots = {end: index for index, end in enumerate(ends)}
        places = [place for place, _ in depots] + [stop.place for stop in stops]
        distances = problem.distances(places)
        drives = distances * problem.minutes_per_distance

        moments = [moment for key in alike for moment in key[2:4]]
        moments += [time for stop in stops for time in (stop.earliest, stop.latest, stop.service)]
        time = _Scale([drives.max(), *moments], top=1e7)
        load = _Scale([self._most_room], top=1e7)
        length = _Scale([distances.max()], top=1e6)
        costs = length.up(distances)
        self._prize = 10 * max(int(costs.max()), 1)
        self._cost_of_time = length.factor / (problem.minutes_per_distance * time.factor)
        demands = [int(load.up(min(stop.demand, 2e7 / load.factor))) for stop in stops]
        self._cost_of_load = costs.mean() / max(np.mean(demands), 1)

        clients = [
            pyvrp.Client(
                location=len(depots) + index,
                delivery=[demand],
                service_duration=time.up(stop.service),
                tw_early=min(time.up(stop.earliest), time.down(stop.latest)),
                tw_late=time.down(stop.latest),
                prize=self._prize,  # beats any detour, so only a lack of room leaves a stop out
                required=False,
            )
            for index, (stop, demand) in enumerate(zip(stops, demands, strict=True))
        ]
        vehicle_types = []
        for (origin, home, ready, shift_end, room), twins in alike.items():
            # PyVRP takes an unused vehicle to cost nothing, but this one drives home anyway.
            costs[depots[origin], len(depots) :] -= costs[depots[origin], depots[home]]
            vehicle_types.append(
                pyvrp.VehicleType(
                    num_available=len(twins),
                    capacity=[load.down(room)],
                    start_depot=depots[origin],
                    end_depot=depots[home],
                    tw_early=min(time.up(ready), time.down(shift_end)),
                    tw_late=time.down(shift_end),
                )
            )
        locations = [pyvrp.Location(place.x, place.y) for place in places]
        garages = [pyvrp.Depot(index) for index in depots.values()]
        return pyvrp.ProblemData(
            locations, clients, garages, vehicle_types, [costs], [time.up(drives)]
        )

    def _search(
        self, data: pyvrp.ProblemData, seed: int, must_end: Callable[[], bool]
    ) -> pyvrp.Solution:
        # pyvrp.solve starts with penalties so high that they take 40,000 iterations to come down.
        penalties = pyvrp.PenaltyManager(
            ([self._cost_of_load], 10 * self._cost_of_time, 0),
            pyvrp.PenaltyParams(
                solutions_between_updates=100,
                target_feasible=0.3,
                min_penalty=1e-6,
                max_penalty=2 * self._prize,
            ),
        )
        improve = self._local_search(data, seed)
        first = improve(self._current(data), penalties.max_cost_evaluator(), exhaustive=True)
        first = pyvrp.Solution(data, [route for route in first.routes() if route.is_feasible()])
        if not first.unplanned():
            # Every stop fits. With no choice of stops to make, the search is three times quicker.
            data = data.replace(clients=list(map(_required, data.clients())))
            improve = self._local_search(data, seed)
            routes = [pyvrp.Route(data, _clients(r), r.vehicle_type()) for r in first.routes()]
            first = pyvrp.Solution(data, routes)
        stalled = NoImprovement(_PATIENCE_PER_STOP * len(self._stops))
        search = pyvrp.IteratedLocalSearch(data, penalties, improve, first)
        return search.run(lambda cost: stalled(cost) or must_end(), collect_stats=False).best

    def _local_search(self, data: pyvrp.ProblemData, seed: int) -> LocalSearch:
        nearby = NeighbourhoodParams(weight_wait_time=0.2 * self._cost_of_time, num_neighbours=20)
        rng = pyvrp.RandomNumberGenerator(seed=seed)
        search = LocalSearch(data, rng, compute_neighbours(data, nearby))
        for operator in OPERATORS:
            if operator.supports(data):
                search.add_operator(operator(data))
        return search

    def _current(self, data: pyvrp.ProblemData) -> pyvrp.Solution:
        """What is left of the current plan."""
        clients = {stop.id: index for index, stop in enumerate(self._stops)}
        routes = [
            pyvrp.Route(data, visits, kind)
            for kind, twins in enumerate(self._twins)
            for twin in twins
            if (visits := [clients[id] for id in self._starts[twin].planned if id in clients])
        ]
        return pyvrp.Solution(data, routes)


def _clients(route: pyvrp.Route) -> list[int]:
    return [visit.idx for visit in route if visit.is_client()]


def _required(client: pyvrp.Client) -> pyvrp.Client:
    kept = ("location", "delivery", "service_duration", "tw_early", "tw_late")
    return pyvrp.Client(**{name: getattr(client, name) for name in kept})

"""Simulated annealing on the counted problem, guided by the solver's prices."""

import math
import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import NamedTuple

from logisched.planning.allocation.slots import Slot
from logisched.planning.allocation.solver import Relaxation

# Free GPUs are one integer with a 16-bit counter per step. Each counter's top bit is set, and
# is borrowed when the step is overbooked, so one subtraction tests a slot at all of its steps.
_LANE = 16
_REFILL_LIMIT = 24
_NEARBY_STEPS = 3
_KEPT_SCHEDULES = 400


class _Move(NamedTuple):
    usage: int
    top_bits: int
    slot: Slot


_Chosen = dict[int, _Move]


class Annealer:
    """Forces in one promising slot, evicts what is in its way, and refills the gaps."""

    def __init__(
        self, options: Sequence[Slot], capacity: Sequence[int], prices: Relaxation, seed: int
    ) -> None:
        self._rng = random.Random(seed)
        ones = [0, *accumulate(1 << step * _LANE for step in range(len(capacity)))]
        self._top_bits = ones[-1] << _LANE - 1
        self._empty = self._top_bits + sum(n << step * _LANE for step, n in enumerate(capacity))
        self._moves = []
        for slot in options:
            steps = ones[slot.end] - ones[slot.start]
            self._moves.append(_Move(steps * slot.size, steps << _LANE - 1, slot))

        self._by_regret: dict[int, list[_Move]] = defaultdict(list)
        for _, _, move in sorted(
            (round(regret, 6), -move.slot.value, move)
            for regret, move in zip(prices.regrets, self._moves, strict=True)
        ):
            self._by_regret[move.slot.job].append(move)
        self._by_value = {
            job: sorted(moves, key=lambda move: -move.slot.value)
            for job, moves in self._by_regret.items()
        }
        self._density = {
            job: best.slot.value / (best.slot.size * (best.slot.end - best.slot.start))
            for job, (best, *_) in self._by_value.items()
        }
        # Losses are weighed against a twentieth of the average job's value.
        self._scale = 0.05 * prices.value / len(self._by_value)
        odds = (math.exp(-regret / (2 * self._scale)) for regret in prices.regrets)
        self._odds = list(accumulate(odds))
        self._rounded = self._round(prices.shares)

    def search(self, moves: int, heat: float, expired: Callable[[], bool]) -> list[list[Slot]]:
        """Cool down once from the rounded relaxation. Returns the best schedules, best first."""
        chosen, free = self._rounded
        value = _value(chosen)
        seen = {round(value, 6): chosen}
        for done in range(moves):
            if expired():
                break
            candidate, left = self._neighbour(chosen, free)
            worth = _value(candidate)
            temperature = heat * self._scale * (1 - 0.9 * done / moves)
            if worth > value - temperature * self._rng.expovariate(1):
                chosen, free, value = candidate, left, worth
                seen[round(value, 6)] = chosen
        best = sorted(seen, reverse=True)[:_KEPT_SCHEDULES]
        return [[move.slot for move in seen[worth].values()] for worth in best]

    def _round(self, shares: Sequence[float]) -> tuple[_Chosen, int]:
        chosen: _Chosen = {}
        free = self._empty
        used = [pair for pair in zip(shares, self._moves, strict=True) if pair[0] > 0]
        for _, move in sorted(used, reverse=True):
            fits = (free - move.usage) & self._top_bits == self._top_bits
            if fits and move.slot.job not in chosen:
                chosen[move.slot.job] = move
                free -= move.usage
        return chosen, self._refill(chosen, free, len(self._by_value))

    def _neighbour(self, before: _Chosen, free: int) -> tuple[_Chosen, int]:
        rng = self._rng
        [forced] = rng.choices(self._moves, cum_weights=self._odds)
        chosen = before.copy()
        if replaced := chosen.pop(forced.slot.job, None):
            free += replaced.usage
        free -= forced.usage
        first, last = forced.slot.start - _NEARBY_STEPS, forced.slot.end + _NEARBY_STEPS
        nearby = [
            move for move in chosen.values() if move.slot.end >= first and move.slot.start <= last
        ]
        rng.shuffle(nearby)
        bystanders = rng.randrange(4)  # evicted though not in the way, to loosen the schedule
        for move in nearby:
            if overbooked := ~free & self._top_bits:
                if not overbooked & move.top_bits:
                    continue
            elif (bystanders := bystanders - 1) < 0:
                break
            del chosen[move.slot.job]
            free += move.usage
        chosen[forced.slot.job] = forced
        return chosen, self._refill(chosen, free, _REFILL_LIMIT)

    def _refill(self, chosen: _Chosen, free: int, limit: int) -> int:
        draw, density, top_bits = self._rng.random, self._density, self._top_bits
        left_out = [job for job in density if job not in chosen]
        left_out.sort(key=lambda job: -density[job] * (0.2 + draw()))
        ranked = self._by_value if draw() < 0.5 else self._by_regret
        for job in left_out[:limit]:
            for move in ranked[job]:
                if (free - move.usage) & top_bits == top_bits:
                    chosen[job] = move
                    free -= move.usage
                    break
        return free


def _value(chosen: _Chosen) -> float:
    return sum([move.slot.value for move in chosen.values()])

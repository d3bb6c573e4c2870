"""The forecasting network, and the examples that it learns from."""

import numpy as np
from numpy.typing import NDArray

from logisched import extra
from logisched_workloads.training.forecast import Recipe
from logisched_workloads.training.history import History

with extra("training"):
    import torch
    from torch import Tensor, nn


class Network(nn.Module):
    """One network for all items: from the recent days and the weekday to the days ahead."""

    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(recipe.lookback + 7, recipe.width),
            nn.GELU(),
            nn.Linear(recipe.width, recipe.width),
            nn.GELU(),
            nn.Linear(recipe.width, recipe.horizon),
        )

    def forward(self, recent: Tensor, weekday: Tensor) -> Tensor:
        """The demand ahead. Working relative to each item's level lets all items share weights."""
        level = recent.mean(dim=1, keepdim=True)
        shape = recent / level.clamp(min=1e-6) - 1
        inputs = torch.cat([shape, nn.functional.one_hot(weekday, 7)], dim=1)
        relative: Tensor = 1 + self.layers(inputs)
        return level * relative


class Examples:
    """Windows cut from the history. The last `horizon` days are held out of training."""

    def __init__(self, history: History, recipe: Recipe, device: torch.device) -> None:
        self._history, self._recipe, self.device = history, recipe, device
        self._demand = torch.tensor(history.demand, dtype=torch.float32, device=device)
        self.held_out_from = history.days - recipe.horizon
        self._levels = self._demand[:, : self.held_out_from].mean(dim=1, keepdim=True)

    def loss(self, network: nn.Module, step: int, rank: int, ranks: int) -> Tensor:
        """The loss on this rank's share of a step's batch.

        The batch depends on the step alone, so a checkpoint needs no sampler state.
        """
        recipe = self._recipe
        rng = np.random.default_rng([recipe.seed, step])
        last_start = self.held_out_from - recipe.horizon
        items = rng.integers(len(self._demand), size=recipe.batch)[rank::ranks]
        days = rng.integers(recipe.lookback, last_start + 1, size=recipe.batch)[rank::ranks]
        errors = network(*self._inputs(items, days)) - self._cut(items, days, recipe.horizon)
        levels = self._levels[torch.tensor(items, device=self.device)]
        relative: Tensor = errors.abs() / torch.where(levels > 0, levels, 1)
        return relative.sum() * ranks / (recipe.batch * recipe.horizon)  # DDP averages over ranks

    @torch.no_grad()
    def predict(self, network: nn.Module, day: int) -> NDArray[np.float32]:
        """Every item's demand from this day on, from the days before it."""
        items = np.arange(len(self._demand))
        ahead = network(*self._inputs(items, np.full_like(items, day)))
        return np.asarray(ahead.clamp(min=0).cpu())

    def _inputs(self, items: NDArray[np.int64], days: NDArray[np.int64]) -> tuple[Tensor, Tensor]:
        lookback = self._recipe.lookback
        weekdays = torch.tensor((self._history.first_day.weekday() + days) % 7, device=self.device)
        return self._cut(items, days - lookback, lookback), weekdays

    def _cut(self, items: NDArray[np.int64], days: NDArray[np.int64], length: int) -> Tensor:
        rows, starts = (torch.tensor(index, device=self.device) for index in (items, days))
        return self._demand.unfold(1, length, 1)[rows, starts]

"""Forecast daily demand with a network trained by PyTorch DDP, which survives preemption."""

from logisched import extra

with extra("training"):
    from logisched_workloads.training.forecast import Forecast, Recipe, train
    from logisched_workloads.training.history import History, example, read_history

__all__ = ["Forecast", "History", "Recipe", "example", "read_history", "train"]

"""Arrival times with an honest margin: trained as a job, served warm, retrained nightly."""

from logisched_workloads.eta.example import write_example
from logisched_workloads.eta.model import Predictor, Score, score, train
from logisched_workloads.eta.pipeline import ModelRejected, nightly
from logisched_workloads.eta.trips import Arrival, FinishedTrip, Trip, read_trips

__all__ = [
    "Arrival",
    "FinishedTrip",
    "ModelRejected",
    "Predictor",
    "Score",
    "Trip",
    "nightly",
    "read_trips",
    "score",
    "train",
    "write_example",
]

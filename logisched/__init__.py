"""Typed job classes, exactly-once submission and service levels for Slurm."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from logisched.client.client import Client
    from logisched.client.job import Job, as_completed
    from logisched.client.status import Status
    from logisched.model.classes import (
        Analytics,
        Container,
        Dispatch,
        Eta,
        Fill,
        JobClass,
        Planned,
        Training,
        Vision,
    )  # fmt: skip
    from logisched.model.errors import (
        ConfigError,
        DeadlineMissed,
        DependencyFailed,
        InputError,
        JobCancelled,
        JobError,
        JobFailed,
        JobLost,
        JobOutOfMemory,
        JobPreempted,
        JobTimedOut,
        KeyConflict,
        LogischedError,
        MapError,
        MayHaveArrived,
        NeverSent,
        NodeLost,
        Refused,
        Unavailable,
        UnknownJob,
        extra,
    )  # fmt: skip
    from logisched.model.states import State
    from logisched.runtime.context import current
    from logisched.serving import Handler, Service

__all__ = [
    "Analytics", "Client", "ConfigError", "Container", "DeadlineMissed", "DependencyFailed",
    "Dispatch", "Eta", "Fill", "Handler", "InputError", "Job", "JobCancelled", "JobClass",
    "JobError", "JobFailed", "JobLost", "JobOutOfMemory", "JobPreempted", "JobTimedOut",
    "KeyConflict", "LogischedError", "MapError", "MayHaveArrived", "NeverSent", "NodeLost",
    "Planned", "Refused", "Service", "State", "Status", "Training", "Unavailable", "UnknownJob",
    "Vision", "as_completed", "current", "extra",
]  # fmt: skip

# Names load on first use, because every job imports this package as it starts.
_LIGHTEST_FIRST = (
    *("model.errors", "model.states", "runtime.context", "model.classes"),
    *("client.job", "client.client", "serving"),
)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module in _LIGHTEST_FIRST if name in __all__ else ():
            if value := getattr(importlib.import_module(f"{__name__}.{module}"), name, None):
                globals()[name] = value
                return value
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__

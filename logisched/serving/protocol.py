"""What callers and replicas agree on: limits, outcomes and the record of a replica."""

import time
from bisect import bisect_left
from enum import StrEnum
from typing import Literal

from pydantic import BaseModel, Field, PositiveInt

from logisched.model.base import Settings

LATENCY_BUCKETS = (
    *(0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05),
    *(0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0),
)
SILENCE_SECONDS = 30.0
"""A replica that has not rewritten its record for this long counts as dead."""


class Limits(Settings):
    """What one replica accepts. More than this is refused at once."""

    request_bytes: PositiveInt = 2**20
    pending: PositiveInt = 64
    """Requests being answered or waiting for their turn."""
    threads: PositiveInt = 1
    """Requests being answered. Above 1, the handler must be thread-safe."""


class Outcome(StrEnum):
    """How a request ended."""

    OK = "ok"
    UNAUTHORIZED = "unauthorized"
    TOO_LARGE = "too_large"
    INVALID = "invalid"
    ERROR = "error"
    OVERLOADED = "overloaded"


HTTP_STATUS = {
    Outcome.OK: 200,
    Outcome.UNAUTHORIZED: 401,
    Outcome.TOO_LARGE: 413,
    Outcome.INVALID: 422,
    Outcome.ERROR: 500,
    Outcome.OVERLOADED: 503,
}


class Traffic(BaseModel):
    """What one replica has seen since it started."""

    requests: dict[Outcome, int] = Field(default_factory=lambda: dict.fromkeys(Outcome, 0))
    """Each input of an answered batch counts as a request."""
    latencies: list[int] = Field(default_factory=lambda: [0] * (len(LATENCY_BUCKETS) + 1))
    """Answered HTTP requests in each of LATENCY_BUCKETS, and then above them."""
    seconds: float = 0.0

    def answered(self, inputs: int, seconds: float) -> None:
        """Count one successful HTTP request."""
        self.requests[Outcome.OK] += inputs
        self.latencies[bisect_left(LATENCY_BUCKETS, seconds)] += 1
        self.seconds += seconds


class Replica(BaseModel):
    """A warm replica, as it announces itself in the service's folder."""

    version: Literal[1] = 1
    job_id: str
    release: str
    slot: int
    url: str
    started_at: float
    seen_at: float
    traffic: Traffic

    @property
    def alive(self) -> bool:
        """Whether it has been heard from lately."""
        return time.time() - self.seen_at < SILENCE_SECONDS

    @property
    def requests(self) -> dict[Outcome, int]:
        """Its requests so far, by outcome."""
        return self.traffic.requests

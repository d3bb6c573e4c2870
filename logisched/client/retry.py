"""Trying again while Slurm cannot be asked."""

from collections.abc import Callable
from typing import TypeVar

from logisched.model.errors import Unavailable

T = TypeVar("T")
MAX_ATTEMPTS = 30


def retrying(call: Callable[[], T], patience: float) -> T:
    """Repeat a call after `Unavailable` alone, with backoff, for about `patience` seconds."""
    try:
        return call()
    except Unavailable as error:
        if patience <= 0:
            raise
        first_failure = [error]

    import tenacity  # late, since nearly every call succeeds at once

    def again() -> T:
        if first_failure:
            raise first_failure.pop()
        return call()

    return tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(Unavailable),
        wait=tenacity.wait_exponential(0.25, max=10) + tenacity.wait_random(0, 0.25),
        stop=tenacity.stop_after_attempt(MAX_ATTEMPTS) | tenacity.stop_after_delay(patience),
        reraise=True,
    )(again)


class Patient:
    """Stands for an object whose methods are all safe to repeat, and retries them."""

    def __init__(self, target: object, patience: float) -> None:
        self._target, self._patience = target, patience

    def __getattr__(self, name: str) -> Callable[..., object]:
        method = getattr(self._target, name)
        return lambda *args: retrying(lambda: method(*args), self._patience)

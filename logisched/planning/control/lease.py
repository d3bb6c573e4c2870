"""One controller at a time, on any host that sees the job folder."""

import os
import secrets
import socket
import time
from collections.abc import Callable

from logisched.model.errors import LogischedError
from logisched.slurm.files import Files

_PREFIX = "lease-v1."


class AnotherController(LogischedError):
    """Another controller holds the lease."""


class Lease:
    """A chain of numbered claims, of which the highest counts.

    Taking and renewing both claim the next number, which only one process can do. So a holder
    that was paused past its time finds that it has lost the lease before it acts again.
    """

    def __init__(
        self, files: Files, folder: str, seconds: float, clock: Callable[[], float] = time.time
    ) -> None:
        self._files, self._folder, self._seconds, self._clock = files, folder, seconds, clock
        self._me = f"{socket.gethostname()}:{os.getpid()}:{secrets.token_hex(4)}"

    def hold(self) -> None:
        """Take or renew the lease, or raise `AnotherController`."""
        self._files.make_folder(self._folder)
        number, holder, until = self._latest()
        if holder != self._me and until > self._clock():
            raise self._held_by(holder, until)
        self._claim(number + 1, self._clock() + self._seconds)
        _, holder, until = self._latest()
        if holder != self._me:
            raise self._held_by(holder, until)
        self._files.remove(f"{self._folder}/{_PREFIX}{number - 1}")

    def give_up(self) -> None:
        """Let the next controller start at once."""
        number, holder, _ = self._latest()
        if holder == self._me:
            self._claim(number + 1, 0.0)
            self._files.remove(f"{self._folder}/{_PREFIX}{number - 1}")

    def _claim(self, number: int, until: float) -> None:
        self._files.claim(f"{self._folder}/{_PREFIX}{number}", f"{self._me} {until}")

    def _latest(self) -> tuple[int, str, float]:
        [listing] = self._files.listings([self._folder])
        claims = [
            (int(name.removeprefix(_PREFIX)), value)
            for name, value in listing.items()
            if name.startswith(_PREFIX) and value
        ]
        number, value = max(claims, default=(0, "nobody 0"))
        holder, _, until = value.rpartition(" ")
        return number, holder, float(until)

    def _held_by(self, holder: str, until: float) -> AnotherController:
        host, process, _ = holder.rsplit(":", 2)
        return AnotherController(
            f"Another controller is running, as process {process} on {host}. If it has died, "
            f"its lease ends in {max(0.0, until - self._clock()):.0f} s."
        )

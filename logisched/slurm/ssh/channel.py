"""One long-lived bash on the far side of an ssh process, running one program at a time."""

import os
import secrets
import selectors
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from logisched.model.errors import MayHaveArrived, NeverSent


class Outcome(NamedTuple):
    """How a program ended."""

    code: int
    stdout: bytes
    stderr: str


class Channel:
    """Programs travel on standard input: out of `ps`, and past a login shell of any kind."""

    def __init__(self, ssh: Sequence[str]) -> None:
        pipe = subprocess.PIPE
        try:
            self._process = process = subprocess.Popen(
                [*ssh, "exec bash --norc -s"], stdin=pipe, stdout=pipe, stderr=pipe
            )
        except OSError as error:
            raise NeverSent(f"ssh could not be started: {error}") from error
        assert process.stdin and process.stdout and process.stderr
        self._stdin, self._outputs = process.stdin, (process.stdout, process.stderr)
        self._host = ssh[-1]

    @property
    def is_open(self) -> bool:
        """Whether ssh still runs."""
        return self._process.poll() is None

    def execute(self, program: str, data: bytes, timeout: float | None) -> Outcome:
        """Run a whole program or none of it. Any failure closes the channel."""
        mark = secrets.token_hex(12)
        try:
            with suppress(BrokenPipeError):  # standard error says why
                self._stdin.write(frame(program, data, mark))
                self._stdin.flush()
            stdout, stderr = self._receive(f"{mark}.\n".encode(), timeout)
            complaint = stderr.decode(errors="replace").removesuffix(f"{mark}.\n")
            complaint = complaint.rpartition(mark)[2].strip()
            match stdout.split(mark.encode()):
                case [_, output, code, _]:
                    return Outcome(int(code), output, complaint)
            raise MayHaveArrived(f"ssh to {self._host}: {complaint or 'the connection dropped'}")
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """End this channel. The shared connection stays."""
        self._process.kill()
        self._process.wait()
        for stream in (self._stdin, *self._outputs):
            with suppress(OSError):
                stream.close()

    def _receive(self, end: bytes, timeout: float | None) -> list[bytes]:
        """Both outputs, up to `end` or to a drop."""
        started = time.monotonic()
        received = [bytearray(), bytearray()]
        with selectors.DefaultSelector() as selector:
            for stream, buffer in zip(self._outputs, received, strict=True):
                selector.register(stream, selectors.EVENT_READ, buffer)
            while selector.get_map():
                ready = selector.select(timeout and started + timeout - time.monotonic())
                if not ready:
                    raise MayHaveArrived(f"ssh to {self._host} gave no answer in {timeout:g} s")
                for key, _ in ready:
                    key.data.extend(chunk := os.read(key.fd, 2**20))
                    if not chunk or end in key.data[-len(chunk) - len(end) :]:
                        selector.unregister(key.fileobj)
        return [bytes(buffer) for buffer in received]


def frame(program: str, data: bytes, mark: str) -> bytes:
    """What bash is sent. It runs nothing before it has read the last brace.

    The marks set the program's output apart from banners, and show that it is complete. A drop
    can cut the data short. Whatever of it the program leaves is drained, or bash would run it.
    """
    call = f"(\n{program}\n) </dev/null"
    if data:
        drained = f"{{ (\n{program}\n); code=$?; cat >/dev/null; exit $code; }}"
        call = f"{{ head -c {len(data)} || kill -9 $$; }} | {drained}"
    begin, end = f"printf {mark}; printf {mark} >&2", f"echo {mark}$?{mark}.; echo {mark}. >&2"
    return os.fsencode(f"{{ {begin}; {call}; {end}; }}\n") + data

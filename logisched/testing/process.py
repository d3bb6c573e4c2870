"""A command running in a container, with its standard streams and signals passed through."""

import os
import shutil
import signal
import socket
import sys
import termios
import threading
import time
import tty
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any

from docker.utils.socket import STDERR, frames_iter

if TYPE_CHECKING:
    from docker import APIClient

_FORWARDED_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# Docker cannot signal a command, so it leaves its process id where a second command finds it.
_LAUNCH = 'echo $$ >"$1"; cd "$2" || exit 126; shift 2; exec "$@"'
_SIGNAL = 'until [ -s "$1" ]; do sleep 0.1; done; kill "-$2" "-$(cat "$1")"'


class ContainerProcess:
    """One started command."""

    def __init__(
        self,
        api: "APIClient",
        container: str,
        command: Sequence[str],
        *,
        user: str,
        cwd: str,
        env: Mapping[str, str],
        terminal: bool = False,
    ) -> None:
        self._api, self._container, self._terminal = api, container, terminal
        self._pid_file = f"/run/lock/exec-{uuid.uuid4().hex}"
        self._id = api.exec_create(
            container,
            ["sh", "-c", _LAUNCH, "login", self._pid_file, cwd, *command],
            user=user,
            environment=dict(env),
            stdin=True,
            tty=terminal,
        )["Id"]
        self._stream: Any = api.exec_start(self._id, tty=terminal, socket=True)
        self._socket: Any = getattr(self._stream, "_sock", self._stream)
        self._socket.settimeout(None)

    def send_signal(self, number: int) -> None:
        """Signal the command and its children."""
        command = ["timeout", "60", "sh", "-c", _SIGNAL, "kill", self._pid_file, str(int(number))]
        self._api.exec_start(self._api.exec_create(self._container, command)["Id"])

    def communicate(self, stdin: bytes, timeout: float | None) -> tuple[int | None, bytes, bytes]:
        """The exit code, which is None after a timeout, and both outputs."""
        timed_out = threading.Event()

        def give_up() -> None:
            timed_out.set()
            self.send_signal(signal.SIGKILL)

        timer = threading.Timer(timeout or 0, give_up)
        if timeout is not None:
            timer.start()
        stdout, stderr = bytearray(), bytearray()
        try:
            for is_error, data in self._exchange([stdin]):
                (stderr if is_error else stdout).extend(data)
        except KeyboardInterrupt:
            self.send_signal(signal.SIGINT)
            raise
        finally:
            timer.cancel()
        return None if timed_out.is_set() else self._exit_code(), bytes(stdout), bytes(stderr)

    def attach(self) -> int:
        """Lend the command this process's streams and signals; return its exit code."""
        with ExitStack() as restore:
            if threading.current_thread() is threading.main_thread():
                for number in _FORWARDED_SIGNALS:
                    before = signal.signal(number, lambda number, _: self.send_signal(number))
                    restore.callback(signal.signal, number, before)
            if self._terminal:
                restore.callback(termios.tcsetattr, 0, termios.TCSADRAIN, termios.tcgetattr(0))
                tty.setraw(0)
                columns, lines = shutil.get_terminal_size()
                with suppress(OSError):  # A quick command has ended already.
                    self._api.exec_resize(self._id, height=lines, width=columns)
            try:
                for is_error, data in self._exchange(iter(lambda: os.read(0, 65536), b"")):
                    output = (sys.stderr if is_error else sys.stdout).buffer
                    output.write(data)
                    output.flush()
            except BrokenPipeError:
                self.send_signal(signal.SIGTERM)
                raise
        return self._exit_code()

    def _exchange(self, stdin: Iterable[bytes]) -> Iterator[tuple[bool, bytes]]:
        threading.Thread(target=self._feed, args=[stdin], daemon=True).start()
        try:
            for stream, data in frames_iter(self._stream, self._terminal):  # type: ignore[no-untyped-call]
                yield stream == STDERR, data
        finally:
            self._stream._response.close()

    def _feed(self, chunks: Iterable[bytes]) -> None:
        with suppress(OSError):  # The command may end without reading.
            try:
                for chunk in chunks:
                    self._socket.sendall(chunk)
            finally:
                self._socket.shutdown(socket.SHUT_WR)

    def _exit_code(self) -> int:
        while (state := self._api.exec_inspect(self._id))["Running"]:
            time.sleep(0.02)
        return int(state["ExitCode"])

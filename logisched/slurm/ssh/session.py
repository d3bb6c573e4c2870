"""Bash programs, run on a login node over one shared OpenSSH connection."""

import os
import re
import secrets
import shutil
import subprocess
import threading
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from logisched.model.connection import SshSettings
from logisched.model.errors import ConfigError, MayHaveArrived, NeverSent, Refused
from logisched.slurm.files import LocalFiles

_CHANNELS = 8  # sshd allows ten on a connection, unless the site says otherwise
_LOGIN_SECONDS = 180  # enough to answer a prompt for a second factor
_LOCKED_OUT = re.compile(r"Permission denied|Host key verification failed|Too many authentication")


class Outcome(NamedTuple):
    """How a program ended."""

    code: int
    stdout: bytes
    stderr: str


class Session:
    """Opens the connection when it is first needed, and again after a drop."""

    def __init__(self, settings: SshSettings) -> None:
        self.settings = settings
        self._connected = False
        self._connecting = threading.Lock()
        self._channels = threading.BoundedSemaphore(_CHANNELS)

    def execute(self, program: str, data: bytes = b"", timeout: float | None = None) -> Outcome:
        """Run a whole program or none of it. A drop can cut `data`, its standard input, short."""
        self._connect()
        with self._channels:
            try:
                return self._exchange(program, data, timeout)
            except MayHaveArrived:
                self._connected = False
                raise

    def _connect(self) -> None:
        # Alone, so that threads share one login, and so that a failure here means "never sent".
        with self._connecting:
            if self._connected:
                return
            try:
                self._exchange(":", b"", _LOGIN_SECONDS)
            except MayHaveArrived as error:
                kind = Refused if _LOCKED_OUT.search(str(error)) else NeverSent
                raise kind(str(error)) from None
            self._connected = True

    def _exchange(self, program: str, data: bytes, timeout: float | None) -> Outcome:
        # The program travels on standard input: out of `ps`, and past a login shell of any kind.
        # Bash runs nothing before it has read the closing brace. The marks set the program's
        # output apart from banners, and the last one proves that it is complete.
        mark = secrets.token_hex(12)
        framed = (
            f"{{ printf {mark}; printf {mark} >&2; (\n{program}\n); printf {mark}$?; exit; }}\n"
        )
        argv = [*self._command, "exec bash --norc -s"]
        host = self.settings.host
        try:
            done = subprocess.run(
                argv, input=os.fsencode(framed) + data, capture_output=True, timeout=timeout
            )
        except subprocess.TimeoutExpired:
            raise MayHaveArrived(f"ssh to {host} gave no answer in {timeout:g} s") from None
        except OSError as error:
            raise NeverSent(f"ssh could not be started: {error}") from error
        stderr = done.stderr.decode(errors="replace").rpartition(mark)[2].strip()
        match done.stdout.split(mark.encode()):
            case [_, stdout, rest] if code := re.match(rb"\d+", rest):
                return Outcome(int(code[0]), stdout, stderr)
        raise MayHaveArrived(f"ssh to {host} failed: {stderr or 'the connection dropped'}")

    @cached_property
    def _command(self) -> list[str]:
        if not (ssh := shutil.which("ssh")):
            raise ConfigError("The ssh backend needs OpenSSH's ssh on PATH")
        fixed = _as_arguments(["RemoteCommand=none", "ClearAllForwardings=yes"])
        start = [ssh, "-T", *fixed, *self.settings.options]
        target = ["--", self.settings.host]
        shown = subprocess.run([*start, "-G", *target], capture_output=True, text=True)
        if shown.returncode:
            raise ConfigError(f"ssh does not accept its settings: {shown.stderr.strip()}")
        return [*start, *_as_arguments(_missing_options(shown.stdout.splitlines())), *target]


def _missing_options(configured: Sequence[str]) -> list[str]:
    """Sharing and keep-alives, where the user's own config leaves them out."""
    options = []
    if not any(line.startswith("controlpath ") for line in configured):
        options.append(f"ControlPath={_socket_folder()}/%C")
    if "controlmaster false" in configured:
        options.append("ControlMaster=auto")
    if "controlpersist no" in configured:
        options.append("ControlPersist=10m")  # so that later commands need no new login
    if "serveraliveinterval 0" in configured:
        options.append("ServerAliveInterval=10")
    if "connecttimeout none" in configured:
        options.append("ConnectTimeout=30")
    return options


def _socket_folder() -> str:
    folder = f"/tmp/logisched-ssh-{os.geteuid()}"  # a socket's path must be short
    files = LocalFiles()
    files.make_folder(folder)
    files.check_private(folder)
    return folder


def _as_arguments(options: Sequence[str]) -> list[str]:
    return [f"-o{option}" for option in options]

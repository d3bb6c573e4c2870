"""Bash programs, run on a login node over one shared OpenSSH connection."""

import hashlib
import os
import re
import shutil
import socket
import subprocess
import threading
import weakref
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from logisched.model.connection import SshSettings
from logisched.model.errors import ConfigError, MayHaveArrived, NeverSent, Refused
from logisched.slurm.files import LocalFiles
from logisched.slurm.ssh.channel import Channel, Outcome

_CHANNELS = 4  # sshd allows ten on a connection, and other programs share it
_LOGIN_SECONDS = 180  # enough to answer a prompt for a second factor
_LOCKED_OUT = re.compile(r"Permission denied|Host key verification failed|Too many authentication")


class Account(NamedTuple):
    """The user on the login node."""

    uid: int
    home: str


class Session:
    """Logs in when first needed, and again after a drop. Threads may share one."""

    def __init__(self, settings: SshSettings) -> None:
        self.settings = settings
        self._account: Account | None = None
        self._idle: list[Channel] = []
        self._slots = threading.BoundedSemaphore(_CHANNELS)
        self._choosing = threading.Lock()  # also makes threads wait for one login
        weakref.finalize(self, _close, self._idle)

    @property
    def account(self) -> Account:
        """Who the programs run as."""
        while self._account is None:
            self._idle.append(self._channel())
        return self._account

    def execute(self, program: str, data: bytes = b"", timeout: float | None = None) -> Outcome:
        """Run a whole program or none of it. A drop can cut `data`, its standard input, short."""
        with self._slots:
            channel = self._channel()
            outcome = channel.execute(program, data, timeout)
            self._idle.append(channel)
            return outcome

    def close(self) -> None:
        """End the idle channels. A later call opens another."""
        with self._choosing:
            _close(self._idle)

    def _channel(self) -> Channel:
        with self._choosing:
            while self._idle:
                if (channel := self._idle.pop()).is_open:
                    return channel
                channel.close()
            channel = Channel(self._command)
            try:
                hello = channel.execute('printf %s "$EUID $HOME"', b"", _LOGIN_SECONDS)
            except MayHaveArrived as error:  # but the caller's program has not
                kind = Refused if _LOCKED_OUT.search(str(error)) else NeverSent
                raise kind(str(error)) from None
            uid, _, home = os.fsdecode(hello.stdout).partition(" ")
            self._account = Account(int(uid), home or "/")
            return channel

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


def _close(channels: list[Channel]) -> None:
    while channels:
        channels.pop().close()


def _missing_options(configured: Sequence[str]) -> list[str]:
    """Sharing and keep-alives, where the user's own config leaves them out."""
    options = []
    if not any(line.startswith("controlpath ") for line in configured):
        options.append(f"ControlPath={_socket_path(configured)}")
    if "controlmaster false" in configured:
        options.append("ControlMaster=auto")
    if "controlpersist no" in configured:
        options.append("ControlPersist=10m")  # so that later commands need no new login
    if "serveraliveinterval 0" in configured:
        options.append("ServerAliveInterval=10")
    if "connecttimeout none" in configured:
        options.append("ConnectTimeout=30")
    return options


def _socket_path(configured: Sequence[str]) -> str:
    """The same for programs that would make the same connection, from the same network."""
    folder = f"/tmp/logisched-ssh-{os.geteuid()}"  # a socket's path must be short
    files = LocalFiles()
    files.make_folder(folder)
    files.check_private(folder)
    network = os.path.realpath("/proc/self/ns/net").rpartition("/")[2]  # containers may share /tmp
    identity = repr((socket.gethostname(), network, configured))
    return f"{folder}/{hashlib.sha256(identity.encode()).hexdigest()[:32]}"


def _as_arguments(options: Sequence[str]) -> list[str]:
    return [f"-o{option}" for option in options]

"""A real Slurm site in one container, for trying things out and for tests."""

import logging
import os
import re
import secrets
import shlex
import shutil
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from logisched.model.errors import InputError
from logisched.testing import engine, image, login, sharing
from logisched.testing.container import PORTS, PYTHON_LABEL, SETUP_LABEL, Container
from logisched.testing.errors import MiniClusterError
from logisched.testing.guards import locked, state_folder
from logisched.testing.process import ContainerProcess
from logisched.testing.setup import Setup

if TYPE_CHECKING:
    from docker import APIClient

log = logging.getLogger(__name__)

Command = str | Sequence[str | Path]


class MiniCluster:
    """One named cluster. As a context manager, it is up inside the block and gone afterwards."""

    def __init__(
        self,
        name: str | None = None,
        setup: Setup | None = None,
        *,
        share: Iterable[Path] = (),
        progress: image.Progress = log.info,
    ) -> None:
        self.name = name or os.environ.get("LOGISCHED_MINI_CLUSTER") or "mini"
        if not re.fullmatch(r"[a-z][a-z0-9_-]{0,39}", self.name):
            raise InputError(
                f"{self.name!r} cannot name a cluster: use up to 40 small letters, digits, "
                "- and _, starting with a letter"
            )
        self._setup = setup
        self._share = [path.absolute() for path in share]
        for path in self._share:
            if not (path.is_dir() and sharing.is_shareable(path)):
                raise InputError(
                    f"Cannot share {path}: it is no folder, or the cluster has its own"
                )
        self._container = Container(self.name)
        self._folder = state_folder() / self.name
        self._progress = progress
        self._temporary = False

    @classmethod
    def temporary(cls, setup: Setup | None = None, **options: Any) -> Self:
        """A cluster with a name of its own, which ends with this process even if that is killed."""
        cluster = cls(f"temp{secrets.token_hex(4)}", setup, **options)
        cluster._temporary = True
        return cluster

    def __enter__(self) -> Self:
        return self.up()

    def __exit__(self, *_: object) -> None:
        self.down()

    def up(self) -> Self:
        """Start whatever is not running, and return once jobs can run."""
        with self._lock():
            if self.is_up():
                self._check_setup()
                self._boot()
                return self
            try:
                self._create(self._setup or Setup())
                self._boot()
            except BaseException:
                self._remove()
                raise
        return self

    def down(self) -> None:
        """Remove the cluster, and stop the private engine if no other cluster needs it."""
        with self._lock():
            self._remove()

    def is_up(self) -> bool:
        """Whether the cluster's container runs."""
        return self._container.find() is not None

    def run(
        self,
        command: Command,
        *,
        user: str = "user",
        cwd: Path | None = None,
        env: Mapping[str, str] | None = None,
        input: str = "",
        check: bool = True,
        timeout: float | None = None,
    ) -> subprocess.CompletedProcess[str]:
        """Run a command, or a line of shell, on the login node and capture its output."""
        arguments = _arguments(command)
        process = self._start(arguments, user, (cwd or Path()).resolve(), env or {})
        code, *outputs = process.communicate(input.encode(), timeout)
        stdout, stderr = (output.decode(errors="replace") for output in outputs)
        if code is None or (check and code):
            outcome = f"ran past {timeout} s" if code is None else f"exited with {code}"
            raise MiniClusterError(f"{shlex.join(arguments)} {outcome}:\n{stdout}{stderr}".strip())
        return subprocess.CompletedProcess(arguments, code, stdout, stderr)

    def attach(
        self, command: Command, *, user: str = "user", env: Mapping[str, str] | None = None
    ) -> int:
        """Run a command on the login node with this process's streams; return its exit code."""
        terminal = os.isatty(0) and os.isatty(1) and os.isatty(2)
        return self._start(_arguments(command), user, Path.cwd(), env or {}, terminal).attach()

    def port(self, service: str) -> int:
        """The port on 127.0.0.1 that leads to `ssh`, `rest` or `prometheus`."""
        _, details = self._running()
        published = details["NetworkSettings"]["Ports"].get(f"{PORTS[service]}/tcp")
        if not published:
            raise MiniClusterError(f"The cluster {self.name} was started without {service}")
        return int(published[0]["HostPort"])

    @property
    def rest_url(self) -> str:
        """Where slurmrestd answers the host."""
        return f"http://127.0.0.1:{self.port('rest')}"

    @property
    def prometheus_url(self) -> str:
        """Where Prometheus answers the host."""
        return f"http://127.0.0.1:{self.port('prometheus')}"

    def token(self, user: str = "user", lifespan: int = 3600) -> str:
        """A JWT for slurmrestd that lasts `lifespan` seconds."""
        reply = self.run(["scontrol", "token", f"lifespan={lifespan}"], user=user).stdout
        return reply.strip().removeprefix("SLURM_JWT=")

    @property
    def ssh_config(self) -> Path:
        """A file for `ssh -F FILE NAME` that logs in as the ordinary user."""
        return self._folder / "ssh_config"

    def _lock(self) -> AbstractContextManager[None]:
        return nullcontext() if self._temporary else locked(f"cluster-{self.name}")

    def _running(self) -> tuple["APIClient", dict[str, Any]]:
        if found := self._container.find():
            return found
        option = "" if self.name == "mini" else f" --name {self.name}"
        raise MiniClusterError(
            f"The cluster {self.name} is not running: start it with `logisched cluster up{option}`"
        )

    def _check_setup(self) -> None:
        _, details = self._running()
        running = details["Config"]["Labels"].get(SETUP_LABEL)
        if self._setup is not None and running != self._setup.fingerprint():
            raise MiniClusterError(
                f"The cluster {self.name} is running with other settings: "
                "take it down first, or choose another name"
            )

    def _create(self, setup: Setup) -> None:
        # Late, since it would double the time that `exec` takes.
        from logisched.testing.configuration import configuration_files

        files = configuration_files(setup, self.name, sharing.user_id())
        files |= login.files(setup.host_python)
        folders = sharing.shared_folders(*self._share)
        with engine.explained(), engine.engine_in_use() as client:
            tag = image.cluster_image(client, setup, self._progress)
            self._progress(f"Starting the cluster {self.name}")
            self._container.start(
                client, tag, setup, files=files, folders=folders, temporary=self._temporary
            )

    def _boot(self) -> None:
        self.run(["minicluster", "boot"], user="root", cwd=Path("/"))
        keys = ["cat", "/etc/ssh/ssh_host_ed25519_key.pub", "/etc/minicluster/ssh_key"]
        host_key, _, key = self.run(keys, user="root", cwd=Path("/")).stdout.partition("\n")
        login.write_ssh_config(self.ssh_config, self.name, self.port("ssh"), host_key, key)

    def _remove(self) -> None:
        self._container.remove()
        shutil.rmtree(self._folder, ignore_errors=True)

    def _start(
        self,
        arguments: list[str],
        user: str,
        cwd: Path,
        env: Mapping[str, str],
        terminal: bool = False,
    ) -> ContainerProcess:
        api, details = self._running()
        files = sharing.ContainerFiles(details)
        words = [*arguments[1:], os.environ.get("LOGISCHED_CONFIG", "")]
        files.lend(sharing.shared_folders(cwd, *self._share), words)
        for folder in (cwd, *self._share):
            if not files.can_see(folder):
                raise MiniClusterError(
                    f"The cluster {self.name} cannot see {folder}: take it down, and start it "
                    "again from there or with --share"
                )
        environment = {
            **login.environment(details["Config"]["Labels"].get(PYTHON_LABEL) != "built"),
            **login.passed_on(),
            "LOGISCHED_MINI_CLUSTER": self.name,
            "USER": user,
            "LOGNAME": user,
            **env,
        }
        return ContainerProcess(
            api,
            details["Id"],
            arguments,
            user=user,
            cwd=str(cwd),
            env=environment,
            terminal=terminal,
        )


def _arguments(command: Command) -> list[str]:
    return ["bash", "-c", command] if isinstance(command, str) else [str(each) for each in command]

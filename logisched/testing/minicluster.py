"""A real Slurm site in one container, for trying things out and for tests."""

import logging
import os
import re
import secrets
import shlex
import shutil
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cached_property
from http import HTTPStatus
from pathlib import Path
from typing import Any, Self

from logisched.model.errors import InputError, extra
from logisched.testing import engine, image, login, sharing
from logisched.testing.errors import MiniClusterError, NoContainers
from logisched.testing.process import ContainerProcess
from logisched.testing.setup import Setup

with extra("cluster"):
    import docker

log = logging.getLogger(__name__)

NETWORK = "logisched"
SETUP_LABEL = "logisched.setup.v1"
PYTHON_LABEL = "logisched.python"
PORTS = {"ssh": 22, "rest": 6820, "prometheus": 9090}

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
        self._container_name = f"logisched-{self.name}"
        self._folder = engine.state_folder() / self.name
        self._progress = progress
        self._temporary = False
        self._lifeline: object = None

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
            except BaseException as error:
                self._remove()
                if isinstance(error, docker.errors.APIError):
                    raise NoContainers(f"Docker refused: {error.explanation}") from error
                raise
        return self

    def down(self) -> None:
        """Remove the cluster, and stop the private engine if no other cluster needs it."""
        with self._lock():
            self._remove()

    def is_up(self) -> bool:
        """Whether the cluster's container runs."""
        try:
            self._inspect()
        except MiniClusterError:
            return False
        return True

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
        published = self._inspect()["NetworkSettings"]["Ports"].get(f"{PORTS[service]}/tcp")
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

    @cached_property
    def _api(self) -> docker.APIClient:
        client = engine.running_engine()
        if client is None:
            raise self._not_running()
        return client.api

    def _lock(self) -> AbstractContextManager[None]:
        return nullcontext() if self._temporary else engine.locked(f"cluster-{self.name}")

    def _not_running(self) -> MiniClusterError:
        vars(self).pop("_api", None)  # The next engine may be another one.
        option = "" if self.name == "mini" else f" --name {self.name}"
        return MiniClusterError(
            f"The cluster {self.name} is not running: start it with `logisched cluster up{option}`"
        )

    def _inspect(self) -> dict[str, Any]:
        with suppress(OSError):  # Docker's and requests' errors both derive from it.
            details: dict[str, Any] = self._api.inspect_container(self._container_name)
            if details["State"]["Running"]:
                return details
        raise self._not_running()

    def _check_setup(self) -> None:
        running = self._inspect()["Config"]["Labels"].get(SETUP_LABEL)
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
        ports = [port for name, port in PORTS.items() if setup.monitoring or name != "prometheus"]
        with engine.engine_in_use() as client:
            tag = image.cluster_image(client, setup, self._progress)
            with suppress(docker.errors.NotFound):  # One that a reboot left behind.
                client.api.remove_container(self._container_name, force=True)
            self._progress(f"Starting the cluster {self.name}")
            with engine.locked("network"):
                if not any(each["Name"] == NETWORK for each in client.api.networks()):
                    client.networks.create(NETWORK)
                container = client.containers.create(
                    tag,
                    # `cat` ends, and the container with it, once nobody holds its input.
                    ["cat"] if self._temporary else None,
                    stdin_open=self._temporary,
                    auto_remove=self._temporary,
                    name=self._container_name,
                    # Clusters share /tmp, where programs such as ssh keep files by host name.
                    hostname=f"login.{self.name}",
                    labels={
                        SETUP_LABEL: setup.fingerprint(),
                        PYTHON_LABEL: "host" if setup.host_python else "built",
                    },
                    network=NETWORK,
                    ports={f"{port}/tcp": ("127.0.0.1", 0) for port in ports},
                    mounts=[
                        docker.types.Mount(str(folder), str(folder), type="bind")
                        for folder in sharing.shared_folders(*self._share)
                    ],
                    shm_size="1g",
                    # Slurm's daemons loop over every possible file descriptor.
                    ulimits=[docker.types.Ulimit(name="nofile", soft=16384, hard=16384)],
                )
                container.put_archive("/", image.archive(files))
                if self._temporary:
                    self._lifeline = container.attach_socket(params={"stdin": 1, "stream": 1})
                container.start()

    def _boot(self) -> None:
        self.run(["minicluster", "boot"], user="root", cwd=Path("/"))
        keys = ["cat", "/etc/ssh/ssh_host_ed25519_key.pub", "/etc/minicluster/ssh_key"]
        host_key, _, key = self.run(keys, user="root", cwd=Path("/")).stdout.partition("\n")
        login.write_ssh_config(self.ssh_config, self.name, self.port("ssh"), host_key, key)

    def _remove(self) -> None:
        if client := engine.running_engine():
            try:
                client.api.remove_container(self._container_name, force=True)
            except docker.errors.APIError as error:
                if error.status_code not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
                    raise  # Those two mean that it is gone, or going.
            self._lifeline = None
            with engine.locked("network"), suppress(docker.errors.APIError):
                client.api.remove_network(NETWORK)  # Refused while another cluster is on it.
            engine.stop_idle_engine()
        shutil.rmtree(self._folder, ignore_errors=True)

    def _start(
        self,
        arguments: list[str],
        user: str,
        cwd: Path,
        env: Mapping[str, str],
        terminal: bool = False,
    ) -> ContainerProcess:
        details = self._inspect()
        files = sharing.ContainerFiles(details)
        words = [*arguments[1:], os.environ.get("LOGISCHED_CONFIG", "")]
        files.lend(sharing.shared_folders(cwd, *self._share), words)
        if not files.can_see(cwd):
            raise MiniClusterError(
                f"The cluster {self.name} cannot see {cwd}: take it down, and start it again "
                "from there or with --share"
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
            self._api,
            details["Id"],
            arguments,
            user=user,
            cwd=str(cwd),
            env=environment,
            terminal=terminal,
        )


def _arguments(command: Command) -> list[str]:
    return ["bash", "-c", command] if isinstance(command, str) else [str(each) for each in command]

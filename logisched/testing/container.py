"""The container that holds one cluster: making, finding and removing it."""

import fcntl
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any

from logisched.model.errors import extra
from logisched.testing import engine, image, private_engine
from logisched.testing.guards import locked, uninterrupted
from logisched.testing.setup import Setup

with extra("cluster"):
    import docker
    import requests

SETUP_LABEL = private_engine.CLUSTER_LABEL
PYTHON_LABEL = "logisched.python"
PORTS = {"ssh": 22, "rest": 6820, "prometheus": 9090}


class Container:
    """A cluster's container, whether or not it exists."""

    def __init__(self, cluster: str) -> None:
        # A machine's engine serves all of its users, and each has a cluster called "mini".
        owner = f".{os.getuid()}" if os.getuid() else ""
        self.name = f"logisched-{cluster}{owner}"
        self._network = f"logisched{owner}"
        self._hostname = f"login.{cluster}"  # Clusters share /tmp, where ssh keeps files by host.
        self._engine: docker.DockerClient | None = None
        self._lifeline: object = None

    def find(self) -> tuple[docker.APIClient, dict[str, Any]] | None:
        """Its engine, and what `docker inspect` says of it, if it runs."""
        if client := self._engine or engine.running_engine():
            with engine.explained(), suppress(docker.errors.NotFound, requests.ConnectionError):
                details = client.api.inspect_container(self.name)
                if details["State"]["Running"]:
                    self._engine = client
                    return client.api, details
        self._engine = None  # The next engine may be another one.
        return None

    def start(
        self,
        client: docker.DockerClient,
        tag: str,
        setup: Setup,
        *,
        files: Mapping[str, str],
        folders: Iterable[Path],
        temporary: bool,
    ) -> None:
        """Run the image `tag`, with these files in it and these folders of the host."""
        ports = [port for name, port in PORTS.items() if setup.monitoring or name != "prometheus"]
        with suppress(docker.errors.NotFound):  # One that a reboot left behind.
            client.api.remove_container(self.name, force=True)
        # The engine would go on making a container that an interrupted caller has not found.
        with locked("network"), uninterrupted():
            if not any(each["Name"] == self._network for each in client.api.networks()):
                client.networks.create(self._network)
            container = client.containers.create(
                tag,
                # `cat` ends, and the container with it, once nobody holds its input.
                ["cat"] if temporary else None,
                stdin_open=temporary,
                auto_remove=temporary,
                name=self.name,
                hostname=self._hostname,
                labels={
                    SETUP_LABEL: setup.fingerprint(),
                    PYTHON_LABEL: "host" if setup.host_python else "built",
                },
                network=self._network,
                ports={f"{port}/tcp": ("127.0.0.1", 0) for port in ports},
                mounts=[docker.types.Mount(str(each), str(each), type="bind") for each in folders],
                shm_size="1g",
                # Slurm's daemons loop over every possible file descriptor.
                ulimits=[docker.types.Ulimit(name="nofile", soft=16384, hard=16384)],
            )
            container.put_archive("/", image.archive(files))
            if temporary:
                self._lifeline = container.attach_socket(params={"stdin": 1, "stream": 1})
            container.start()

    def remove(self) -> None:
        """Remove it, and then the network and the private engine if nothing else needs them."""
        with uninterrupted(), engine.explained():
            with locked(private_engine.IN_USE, fcntl.LOCK_SH):
                if not (client := engine.running_engine()):
                    return
                try:
                    client.api.remove_container(self.name, force=True)
                except docker.errors.APIError as error:
                    if error.status_code not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
                        raise  # Those two mean that it is gone, or going.
                self._lifeline = None
                with locked("network"), suppress(docker.errors.APIError):
                    client.api.remove_network(self._network)  # Refused while a cluster is on it.
            private_engine.stop_if_idle()

"""The clusters that one client talks to, each with its backend, store and remembered facts."""

import getpass
import json
import os
import time
from collections.abc import Callable
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar, cast, get_args

from logisched.client.retry import Patient, retrying
from logisched.client.store import Store
from logisched.model.cluster import ClusterFacts, Node, Topology
from logisched.model.connection import BackendName, Connection
from logisched.model.errors import ConfigError
from logisched.model.site import Site
from logisched.slurm.connect import connect
from logisched.slurm.files import Files
from logisched.slurm.ids import on_cluster

T = TypeVar("T")
FACTS_LAST = 300  # seconds
_INHERITED = "LOGISCHED_JOB_CLUSTER"


class Cluster:
    """One way into one cluster."""

    def __init__(self, name: str, connection: Connection, site: Site, family: "Clusters") -> None:
        self.name, self.connection, self.site, self.family = name, connection, site, family
        self.access = connect(connection)
        self.backend, self.files = self.access.backend, self.access.files
        if not self.access.on_cluster:  # its files may be behind a connection that drops
            self.files = cast(Files, Patient(self.files, family.patience))
        self.is_local = connection.backend == "local"
        self._remembered: dict[str, tuple[float, Any]] = {}

    @cached_property
    def folder(self) -> str:
        """The user's state folder, as the caller reaches it."""
        wanted = (self.connection if self.access.shares_files else Connection()).folder
        if "{user}" in wanted:
            home = PurePosixPath(self.files.expand("~"))
            wanted = wanted.replace(
                "{user}", getpass.getuser() if self.access.on_cluster else home.name
            )
        return self.files.expand(wanted)

    @cached_property
    def store(self) -> Store:
        """Its job folders."""
        return Store(self.files, self.folder, "local" if self.is_local else self.name)

    @property
    def view(self) -> "Cluster | None":
        """What to plan against. The local backend has no partitions or racks."""
        return None if self.is_local else self

    def folder_on_nodes(self, token: str) -> str:
        """A submission's folder, as its job reaches it."""
        if self.access.shares_files:
            return self.store.folder(token)
        return f"{self.connection.folder}/{self.name}/unshared/{token}"

    def workdir(self, stated: str | None) -> str | None:
        """Where a job starts: by default here, or at home on a cluster that is elsewhere."""
        if not self.access.shares_files:
            return stated
        return self.files.expand(stated or ("." if self.access.on_cluster else "~"))

    def public_id(self, slurm_id: str) -> str:
        """An id that stays unique when the config names several clusters."""
        several = self.site.has_several_clusters
        return on_cluster(slurm_id, self.name) if several and "@" not in slurm_id else slurm_id

    def inheritance(self) -> dict[str, str]:
        """The variables that give a `Client()` inside a job the same config and store."""
        variables = {_INHERITED: json.dumps([self.name, self.folder, self.is_local])}
        if self.access.on_cluster and self.family.config:
            variables["LOGISCHED_CONFIG"] = str(self.family.config)
        return variables if self.access.shares_files else {}

    def patiently(self, call: Callable[[], T]) -> T:
        """Make a call that is safe to repeat, through an outage."""
        return retrying(call, self.family.patience)

    def facts(self, max_age: float = FACTS_LAST) -> ClusterFacts:
        """Its release, partitions and QoS."""
        return self._recall("facts", self.backend.facts, max_age)

    def nodes(self, max_age: float = FACTS_LAST) -> list[Node]:
        """Its nodes."""
        return self._recall("nodes", self.backend.nodes, max_age)

    def topology(self) -> Topology:
        """Its blocks."""
        return self._recall("topology", self.backend.topology, FACTS_LAST)

    def _recall(self, what: str, read: Callable[[], T], max_age: float) -> T:
        when, value = self._remembered.get(what, (0.0, None))
        if value is None or time.monotonic() - when > max_age:
            value = self.patiently(read)
            self._remembered[what] = time.monotonic(), value
        return value  # type: ignore[no-any-return]


class Clusters:
    """A client's own cluster, and the others that its config names, connected on first use."""

    def __init__(
        self,
        site: Site,
        config: Path | None,
        patience: float,
        name: str | None,
        backend: str | None,
        folder: str | None,
    ) -> None:
        self.site, self.config, self.patience = site, config, patience
        if backend not in (None, *get_args(BackendName)):
            raise ConfigError(
                f"No backend {backend!r}; choose from {', '.join(get_args(BackendName))}"
            )
        if name is None and backend is None and (inherited := os.environ.get(_INHERITED)):
            name, parents_folder, is_local = json.loads(inherited)
            backend, folder = "local" if is_local else "sbatch", folder or parents_folder
            configured = name if name in site.clusters else None
        else:
            configured = name = site.cluster_name(name)
        changes = {key: value for key, value in (("backend", backend), ("folder", folder)) if value}
        connection = site.connection(configured).model_copy(update=changes)
        self.home = Cluster(str(name), connection, site.on(configured), self)
        self._connected = {self.home.name: self.home}

    def __getitem__(self, name: str) -> Cluster:
        if name not in self._connected:
            cluster = Cluster(name, self.site.connection(name), self.site.on(name), self)
            self._connected.setdefault(name, cluster)
        return self._connected[name]

    def knows(self, name: str) -> bool:
        """Whether this names one of ours, and not a cluster for sbatch's `--clusters`."""
        return name in self._connected or name in self.site.clusters or name == "default"

    def locate(self, public_id: str) -> tuple[Cluster, str]:
        """The cluster that an id is on, and the id as its backend spells it."""
        slurm_id, _, name = public_id.partition("@")
        return (self[name], slurm_id) if self.knows(name) else (self.home, public_id)

    def close(self) -> None:
        """Let go of every connection."""
        for cluster in self._connected.values():
            cluster.backend.close()

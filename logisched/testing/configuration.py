"""A mini cluster's configuration files. Partitions, QoS and racks come from the policy compiler."""

import re
import shlex
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import tomlkit

from logisched import policy
from logisched.config import parse_site
from logisched.model.errors import ConfigError, extra
from logisched.model.site import Site
from logisched.policy.layout import Layout
from logisched.testing.image import deployed
from logisched.testing.setup import Setup

MAX_NODES = 100  # Each one is a process.
FIRST_NODE_PORT = 17001
GPU_MODELS = (("a100", 40), ("h100", 80))  # Type and GiB; the racks take turns.

_NEEDS_ACCOUNTING = (
    r"^(AccountingStorage|Preempt|Priority).*\n| (PreemptMode|AllowQos|TRESBilling\w+)=\S+"
)
_NEWER_THAN_22_05 = r"^(TopologyPlugin|MaxBatchRequeue|PreemptParameters)=.*\n"


@dataclass(frozen=True)
class _Node:
    name: str
    cpus: int
    gibibytes: int
    feature: str = ""
    gpu_type: str = ""

    def slurm_line(self, port: int) -> str:
        return (
            f"NodeName={self.name} NodeHostname=localhost Port={port}"
            f" CPUs={self.cpus} RealMemory={self.gibibytes * 1024}"
            + (self.feature and f" Features={self.feature}")
            + (self.gpu_type and f" Gres=gpu:{self.gpu_type}:4")
        )

    def gres_line(self) -> str:
        files = "/dev/fakegpu[0-3]"
        return self.gpu_type and f"NodeName={self.name} Name=gpu Type={self.gpu_type} File={files}"


def configuration_files(setup: Setup, name: str, user_id: int) -> dict[str, str]:
    """The configuration of a cluster called `name`, by path in its container."""
    origin = str(setup.config) if isinstance(setup.config, Path) else "The mini cluster's config"
    parse_site(setup.config_text, origin)  # Only a valid one can be merged.
    config = _config_with_defaults(setup)
    site = parse_site(config, origin)
    nodes = _nodes(Layout(site), setup.cpus_per_cpu_node)
    cgroup_plugin = "cgroup/v1" if setup.release == "22.05" else "disabled"
    accounting = "AccountingStorageType=accounting_storage/slurmdbd"
    return {
        "/etc/logisched/logisched.toml": config,
        "/etc/slurm/common.conf": _lines(deployed("common.conf"), accounting * setup.accounting),
        "/etc/slurm/slurm.conf": _slurm_conf(setup, name, nodes),
        "/etc/slurm/gres.conf": _lines(*(node.gres_line() for node in nodes)),
        "/etc/slurm/cgroup.conf": _lines(f"CgroupPlugin={cgroup_plugin}"),
        "/etc/minicluster/settings": _boot_settings(setup, name, nodes, user_id, site),
        **(_prometheus_files(site) if setup.monitoring else {}),
        **(_policy_files(setup, name, site) if setup.policy else {}),
    }


def _config_with_defaults(setup: Setup) -> str:
    config = tomllib.loads(setup.config_text)
    defaults = tomllib.loads(deployed("logisched.toml"))
    if not setup.has_blocks:
        defaults["cluster"]["rest"]["topology"] = "none"
    if {"racks", "cpu_nodes"} & config.get("policy", {}).keys():
        del defaults["policy"]["racks"], defaults["policy"]["cpu_nodes"]
    if "costs" in config:
        del defaults["costs"]
    for section, table in defaults.items():
        config[section] = table | config.get(section, {})
    # A site's own addresses would send the jobs of a trial to its real cluster.
    config["cluster"] |= defaults["cluster"]
    return tomlkit.dumps(config)


def _nodes(layout: Layout, cpus_per_cpu_node: int) -> list[_Node]:
    nodes: dict[str, _Node] = {}
    unracked = [
        name
        for partition, names in layout.partitions.items()
        if layout.policy.partitions[partition].pool == "gpu"
        for name in names
    ]
    for index, rack in enumerate([*layout.racks.values(), unracked]):
        model, gibibytes = GPU_MODELS[index % len(GPU_MODELS)]
        for name in rack:
            nodes.setdefault(name, _Node(name, 16, 128, f"gpumem-{gibibytes}g", model))
    for name in [*layout.pools["cpu"], *layout.nodes_of(*layout.partitions)]:
        feature, gibibytes_per_cpu = ("himem", 32) if name.startswith("himem") else ("", 4)
        node = _Node(name, cpus_per_cpu_node, cpus_per_cpu_node * gibibytes_per_cpu, feature)
        nodes.setdefault(name, node)
    if len(nodes) > MAX_NODES:
        raise ConfigError(f"The policy names {len(nodes)} nodes; a mini cluster holds {MAX_NODES}")
    return list(nodes.values())


def _slurm_conf(setup: Setup, name: str, nodes: list[_Node]) -> str:
    gpu_resources = ",".join(["gres/gpu", *(f"gres/gpu:{model}" for model, _ in GPU_MODELS)])
    return _lines(
        "Include /etc/slurm/common.conf",
        f"ClusterName={name}",
        "SlurmctldPidFile=/run/slurm/slurmctld.pid",
        "StateSaveLocation=/var/spool/slurm/state",
        *(node.slurm_line(port) for port, node in enumerate(nodes, FIRST_NODE_PORT)),
        "Include /etc/slurm/logisched.conf" * setup.policy,
        f"AccountingStorageTRES={gpu_resources}" * setup.accounting,
        setup.slurm_conf,
    )


def _boot_settings(setup: Setup, name: str, nodes: list[_Node], user_id: int, site: Site) -> str:
    # Left to itself, slurmrestd insists on accounting.
    controller_only = "-sopenapi/" + ("v0.0.38" if setup.release == "22.05" else "slurmctld")
    settings = {
        "CLUSTER": name,
        "USER_ID": str(user_id),
        "NODES": " ".join(node.name for node in nodes),
        "SERVICES": "slurmdbd " * setup.accounting + "prometheus" * setup.monitoring,
        "EXPORTER_PORT": str(site.monitor.port),
        "REST_OPTIONS": "" if setup.accounting else controller_only,
    }
    return _lines(*(f"{key}={shlex.quote(value)}" for key, value in settings.items()))


def _policy_files(setup: Setup, name: str, site: Site) -> dict[str, str]:
    """What the compiler renders and plans, less what this cluster has no means for."""
    files = {f"/etc/slurm/{file}": text for file, text in policy.render(site).items()}
    fragment = "/etc/slurm/logisched.conf"
    lacks = {_NEEDS_ACCOUNTING: not setup.accounting, _NEWER_THAN_22_05: setup.release == "22.05"}
    for pattern, applies in lacks.items():
        if applies:
            files[fragment] = re.sub(pattern, "", files[fragment], flags=re.MULTILINE)
    if setup.accounting:
        changes = policy.first_plan(site, name).changes
        # slurmctld needs the tiers to start, and the rest needs slurmctld.
        tiers = [change for change in changes if change.kind == "tier"]
        rest = [change for change in changes if change.kind != "tier"]
        files["/etc/minicluster/tiers.sh"] = _script(tiers)
        files["/etc/minicluster/teams-and-reservations.sh"] = _script(rest)
    return files


def _prometheus_files(site: Site) -> dict[str, str]:
    with extra("monitor"):
        from logisched.monitor import render_rules

    settings = deployed("prometheus.yml").replace("EXPORTER_PORT", str(site.monitor.port))
    return {
        "/etc/prometheus/minicluster.yml": settings,
        "/etc/prometheus/rules.yml": render_rules(site),
    }


def _script(changes: Iterable[policy.Change]) -> str:
    return _lines(*(shlex.join(change.command) for change in changes))


def _lines(*lines: str) -> str:
    return "".join(f"{line}\n" for line in lines if line)

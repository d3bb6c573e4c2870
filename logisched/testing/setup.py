"""What a mini cluster looks like, and the configuration files that follow from it."""

import tomllib
from dataclasses import dataclass
from pathlib import Path

from logisched.testing.errors import MiniClusterError
from logisched.testing.image import DEBIAN_SUITES, deployed

USERS = ("user", "other")
CONFIG_PATH = "/etc/logisched/logisched.toml"
FIRST_NODE_PORT = 17001
GPU_MODELS = (("a100", 40), ("h100", 80))  # Type and GiB; the racks take turns.
CPU_NODES = {"cpu1": 32, "cpu2": 32, "himem1": 256}  # GiB


@dataclass(frozen=True, kw_only=True)
class Setup:
    """The choices that make one mini cluster differ from another."""

    release: str = "24.11"
    accounting: bool = True
    monitoring: bool = False
    """Run `logisched export`, and a Prometheus that scrapes it."""
    config: str | Path | None = None
    """A logisched.toml, as text or as a path, in place of the default."""
    policy: bool = True
    """Without it there are no QoS, accounts or blocks, and only the partitions in `slurm_conf`."""
    slurm_conf: str = ""
    """Lines for the end of slurm.conf, where they win over earlier ones."""
    image: str | None = None
    """A ready image to run, in place of the one built for `release`."""

    def __post_init__(self) -> None:
        if self.release not in DEBIAN_SUITES:
            choices = " or ".join(DEBIAN_SUITES)
            raise MiniClusterError(f"the mini cluster runs Slurm {choices}, not {self.release!r}")

    @property
    def config_text(self) -> str:
        """The site's logisched.toml."""
        if isinstance(self.config, Path):
            return self.config.read_text(encoding="utf-8-sig")
        return deployed("logisched.toml") if self.config is None else self.config

    def files(self, name: str, user_id: int) -> dict[str, str]:
        """The configuration of a cluster called `name`, by path in its container."""
        nodes = _nodes([[f"gpu{n}" for n in range(1, 5)], [f"gpu{n}" for n in range(5, 9)]])
        services = ["slurmdbd"] * self.accounting + ["prometheus"] * self.monitoring
        cgroup = "cgroup/v1" if self.release == "22.05" else "disabled"
        rest_plugin = "v0.0.38" if self.release == "22.05" else "slurmctld"
        gres = [
            f"NodeName={node.name} Name=gpu Type={node.gpu_type} File=/dev/fakegpu[0-3]"
            for node in nodes
            if node.gpu_type
        ]
        return {
            CONFIG_PATH: self.config_text + self._connection(),
            "/etc/slurm/common.conf": self._common_conf(),
            "/etc/slurm/slurm.conf": self._slurm_conf(name, nodes),
            "/etc/slurm/gres.conf": _lines(*gres),
            "/etc/slurm/cgroup.conf": _lines(f"CgroupPlugin={cgroup}"),
            "/etc/minicluster/settings": _lines(
                f"USER_ID={user_id}",
                # Left to itself, slurmrestd insists on accounting.
                f"REST_OPTIONS={'' if self.accounting else '-sopenapi/' + rest_plugin}",
                f"NODES='{' '.join(node.name for node in nodes)}'",
                f"SERVICES='{' '.join(services)}'",
            ),
            "/etc/prometheus/minicluster.yml": deployed("prometheus.yml"),
            **self._policy_files(name),
        }

    @property
    def _has_blocks(self) -> bool:
        return self.policy and self.release != "22.05"

    def _connection(self) -> str:
        """Settings that make the REST and SSH backends work from the login node."""
        stated = tomllib.loads(self.config_text).get("cluster", {})
        tables = {
            "rest": _lines(
                'url = "http://127.0.0.1:6820"',
                'token_command = ["scontrol", "token"]',
                'files = "shared"',
                f'topology = "{"/etc/slurm/topology.conf" if self._has_blocks else "none"}"',
            ),
            "ssh": _lines('host = "localhost"'),
        }
        return "".join(f"\n[cluster.{k}]\n{text}" for k, text in tables.items() if k not in stated)

    def _common_conf(self) -> str:
        accounting = ["AccountingStorageType=accounting_storage/slurmdbd"]
        accounting += ["AccountingStorageHost=localhost"]
        return _lines(deployed("common.conf"), *(accounting if self.accounting else []))

    def _slurm_conf(self, name: str, nodes: list["_Node"]) -> str:
        gpu_tres = ",".join(["gres/gpu", *(f"gres/gpu:{model}" for model, _ in GPU_MODELS)])
        return _lines(
            "Include /etc/slurm/common.conf",
            f"ClusterName={name}",
            "SlurmctldPidFile=/run/slurm/slurmctld.pid",
            "StateSaveLocation=/var/spool/slurm/state",
            f"AccountingStorageTRES={gpu_tres}" if self.accounting else "",
            *(node.line(port) for port, node in enumerate(nodes, FIRST_NODE_PORT)),
            "Include /etc/slurm/policy.conf",
            self.slurm_conf,
        )

    def _policy_files(self, name: str) -> dict[str, str]:
        accounts = [f"sacctmgr -iQ add cluster {name}"]
        conf = []
        if self.policy:
            conf += [
                "SchedulerParameters=batch_sched_delay=0,bf_interval=2,sched_interval=2",
                "AuthInfo=cred_expire=10",
                "KillWait=5",
                "MaxBatchRequeue=100",
                "PartitionName=production Nodes=gpu[1-8]",
                "PartitionName=research Nodes=gpu[1-8]",
                "PartitionName=production-cpu Nodes=cpu[1-2],himem1",
                "PartitionName=research-cpu Nodes=cpu[1-2],himem1 Default=YES",
            ]
            if self.release != "22.05":
                conf += ["TopologyPlugin=topology/block"]
            if self.accounting:
                conf += [
                    "PriorityType=priority/multifactor",
                    "PriorityWeightQOS=1000000",
                    "PreemptType=preempt/qos",
                    "PreemptMode=REQUEUE",
                    "PreemptParameters=send_user_signal" * (self.release != "22.05"),
                    "AccountingStorageEnforce=associations,limits,qos",
                ]
            accounts += [
                "sacctmgr -iQ add qos fill Priority=0",
                "sacctmgr -iQ add qos analytics Priority=200",
                "sacctmgr -iQ add qos training Priority=300",
                "sacctmgr -iQ add qos vision Priority=600 Preempt=training,fill",
                "sacctmgr -iQ add qos dispatch Priority=800 Preempt=analytics,fill",
                "sacctmgr -iQ add qos eta Priority=1000 Preempt=training,analytics,fill",
                "sacctmgr -iQ add account logistics QOS=normal,eta,dispatch,vision,training,analytics,fill",
                "sacctmgr -iQ add user user,other Account=logistics",
            ]
        return {
            "/etc/slurm/policy.conf": _lines(*conf),
            "/etc/slurm/topology.conf": _lines(
                "BlockName=rack1 Nodes=gpu[1-4]", "BlockName=rack2 Nodes=gpu[5-8]", "BlockSizes=4"
            ),
            "/etc/minicluster/accounts.sh": _lines(*accounts),
        }


@dataclass(frozen=True)
class _Node:
    name: str
    cpus: int
    gibibytes: int
    feature: str | None = None
    gpu_type: str | None = None

    def line(self, port: int) -> str:
        return (
            f"NodeName={self.name} NodeHostname=localhost Port={port}"
            f" CPUs={self.cpus} RealMemory={self.gibibytes * 1024}"
            + (f" Features={self.feature}" if self.feature else "")
            + (f" Gres=gpu:{self.gpu_type}:4" if self.gpu_type else "")
        )


def _nodes(racks: list[list[str]]) -> list[_Node]:
    nodes = []
    for index, rack in enumerate(racks):
        model, gibibytes = GPU_MODELS[index % len(GPU_MODELS)]
        nodes += [_Node(name, 16, 128, f"gpumem-{gibibytes}g", model) for name in rack]
    for name, gibibytes in CPU_NODES.items():
        nodes.append(_Node(name, 8, gibibytes, "himem" if name.startswith("himem") else None))
    return nodes


def _lines(*lines: str) -> str:
    return "".join(f"{line}\n" for line in lines if line)

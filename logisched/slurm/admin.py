"""What an administrator has set on a live cluster: config, QoS, associations and reservations."""

import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime

from logisched.model.cluster import Node, Topology
from logisched.model.connection import Connection
from logisched.model.errors import NoSlurm, Unsupported
from logisched.model.units import seconds
from logisched.slurm.connect import connect
from logisched.slurm.hostlist import expand
from logisched.slurm.nodes import read_nodes
from logisched.slurm.shell import LocalShell, Shell, output
from logisched.slurm.topology import parse_topology

MARK = "made by logisched"
"""The description of each QoS and account that logisched creates. sacctmgr folds its case."""


@dataclass(frozen=True)
class Qos:
    """One QoS. `grace_seconds` is the notice that its own jobs get."""

    name: str
    priority: int = 0
    preempts: frozenset[str] = frozenset()
    preempt_mode: str = "cluster"
    grace_seconds: int = 0
    exempt_seconds: int = 0  # PreemptExemptTime
    ours: bool = False


@dataclass(frozen=True)
class Association:
    """An account, or one user's place in it. `qos` includes what it inherits."""

    account: str
    user: str = ""
    partition: str = ""
    share: str = "1"  # a number, or "parent"
    max_gpus: int | None = None
    max_cpus: int | None = None
    qos: frozenset[str] = frozenset()
    default_qos: str = ""


@dataclass(frozen=True)
class Reservation:
    """Whole nodes, kept for some accounts."""

    name: str
    start: datetime | None  # None once it has begun
    end: datetime
    nodes: frozenset[str]
    accounts: frozenset[str]
    users: frozenset[str] = frozenset()
    flags: frozenset[str] = frozenset()
    lend_seconds: int = 0  # MaxStartDelay


@dataclass(frozen=True)
class Setup:
    """All of the above, of one cluster."""

    config: dict[str, str]
    partitions: dict[str, dict[str, str]] = field(default_factory=dict)
    topology: Topology | None = None
    qos: dict[str, Qos] = field(default_factory=dict)
    associations: list[Association] = field(default_factory=list)
    our_accounts: frozenset[str] = frozenset()
    own_qos_lists: frozenset[tuple[str, ...]] = frozenset()  # (account, user, partition)
    reservations: dict[str, Reservation] = field(default_factory=dict)
    reservations_in_use: frozenset[str] = frozenset()
    nodes: list[Node] = field(default_factory=list)


def shell_for(connection: Connection) -> Shell:
    """Where a cluster's own commands run."""
    shell = connect(connection).shell
    advice = "Run it on a login node with the sbatch backend, or use the ssh backend."
    if shell is None:
        raise Unsupported(
            f"This needs Slurm's commands, which {connection.backend} lacks. {advice}"
        )
    if isinstance(shell, LocalShell) and not shutil.which("scontrol"):
        raise NoSlurm(f"This needs scontrol, which is not on PATH. {advice}")
    return shell


def read_setup(shell: Shell, config: dict[str, str]) -> Setup:
    """Read a cluster with accounting. Any user can, though PrivateData may hide others' records."""
    cluster = f"cluster={config['ClusterName']}"
    accounts = _table(shell, "Account,Description", "accounts")
    # A list of a user's own can equal the account's, and only this view tells them apart.
    stated = _table(shell, "Account,User,Partition,QOS", "associations", cluster, "WOPLimits")
    reservations = read_reservations(shell)
    return Setup(
        config,
        read_partitions(shell),
        read_blocks(shell, config),
        read_qos(shell),
        read_associations(shell, cluster),
        frozenset(name for name, description in accounts if description == MARK),
        frozenset(tuple(key) for *key, qos in stated if qos),
        reservations,
        _reservations_in_use(shell) if reservations else frozenset(),
        read_nodes(shell),
    )


def read_config(shell: Shell) -> dict[str, str]:
    """The controller's settings by their slurm.conf names, without units; "" where unset."""
    lines = re.findall(r"^(\w+) *= *(.*?) *$", output(shell, "scontrol", "show", "config"), re.M)
    return {name: _given(re.sub(r" (sec|min)$", "", value)) for name, value in reversed(lines)}


def has_accounting(config: dict[str, str]) -> bool:
    """Whether the cluster has a database, without which there are no QoS or accounts."""
    return config.get("AccountingStorageType", "").endswith("slurmdbd")


def read_partitions(shell: Shell) -> dict[str, dict[str, str]]:
    """Each partition's settings, as `scontrol show partition` names them; "" where unset."""
    return _show(shell, "partition", "PartitionName")


def read_node_names(shell: Shell) -> set[str]:
    """Every node in slurm.conf. `read_nodes` leaves out those that are in no partition."""
    shown = output(shell, "scontrol", "--all", "--future", "--oneliner", "show", "nodes")
    return set(re.findall(r"^NodeName=(\S+)", shown, re.MULTILINE))


def read_blocks(shell: Shell, config: dict[str, str]) -> Topology | None:
    """The topology, if it is one of blocks."""
    if config.get("TopologyPlugin") != "topology/block":
        return None
    return parse_topology(output(shell, "scontrol", "show", "topology"))


def read_qos(shell: Shell) -> dict[str, Qos]:
    """Every QoS, by name."""
    columns = "Name,Priority,Preempt,PreemptMode,GraceTime,PreemptExemptTime,Description"
    return {
        name: Qos(
            name,
            int(priority or 0),
            _names(preempts),
            mode.lower(),
            clock_seconds(grace),
            clock_seconds(exempt),
            ours=description == MARK,
        )
        for name, priority, preempts, mode, grace, exempt, description in _table(
            shell, columns, "qos"
        )
    }


def read_associations(shell: Shell, *conditions: str) -> list[Association]:
    """The associations that the caller may see, and that meet conditions such as `user=ann`."""
    columns = "Account,User,Partition,Share,GrpTRES,QOS,DefaultQOS"
    rows = _table(shell, columns, "associations", *conditions)
    return [
        Association(
            account,
            user,
            partition,
            share,
            _limit(ceiling, "gres/gpu"),
            _limit(ceiling, "cpu"),
            _names(qos),
            default_qos,
        )
        for account, user, partition, share, ceiling, qos, default_qos in rows
    ]


def read_reservations(shell: Shell) -> dict[str, Reservation]:
    """Every reservation, by name. One that has just ended may still be listed."""
    return {
        name: Reservation(
            name,
            None if shown["State"] == "ACTIVE" else _time(shown["StartTime"]),
            _time(shown["EndTime"]),
            frozenset(expand(shown["Nodes"])),
            _names(shown["Accounts"]),
            _names(shown["Users"]),
            _names(shown["Flags"]),
            clock_seconds(shown.get("MaxStartDelay", "")),
        )
        for name, shown in _show(shell, "reservation", "ReservationName").items()
    }


def clock_seconds(clock: str) -> int:
    """A length of time as Slurm prints it; 0 for none, or for a word such as UNLIMITED."""
    return int(seconds(clock)) if ":" in clock else 0


def _reservations_in_use(shell: Shell) -> frozenset[str]:
    """The reservations that a job holds or waits for. Slurm refuses to delete these."""
    return _names(",".join(output(shell, "squeue", "--all", "--noheader", "--format=%v").split()))


def _show(shell: Shell, kind: str, key: str) -> dict[str, dict[str, str]]:
    records = {}
    for line in output(shell, "scontrol", "--all", "--oneliner", "show", kind).splitlines():
        if line.startswith(f"{key}="):
            # A comment comes last and may hold anything, so the first of each name counts.
            pairs = reversed(re.findall(r"(?<!\S)(\w+)=(\S*)", line))
            record = {name: _given(value) for name, value in pairs}
            records[record[key]] = record
    return records


def _table(shell: Shell, columns: str, *what: str) -> Iterator[list[str]]:
    shown = output(shell, "sacctmgr", "-nP", "show", *what, f"format={columns}")
    separators = columns.count(",")  # only the last column may hold free text
    rows = (line.split("|", separators) for line in shown.splitlines())
    return (row for row in rows if len(row) > separators)


def _given(value: str) -> str:
    return "" if value == "(null)" else value


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split(",")) - {"", "(null)"}


def _time(epoch: str) -> datetime:
    """A reservation with no end prints a word."""
    return datetime.fromtimestamp(int(epoch) if epoch.isdecimal() else 2**32 - 1, UTC)


def _limit(tres: str, name: str) -> int | None:
    match = re.search(rf"(?:^|,){name}=(\d+)", tres)
    return int(match[1]) if match else None

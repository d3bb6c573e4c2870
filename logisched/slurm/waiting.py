"""What the controller knows of why jobs wait: their standing, and the limits over them."""

import re
from typing import NamedTuple

from logisched.model.errors import Refused
from logisched.model.request import Request
from logisched.slurm.options import to_arguments
from logisched.slurm.rows import epoch
from logisched.slurm.shell import Shell, checked, output

_STANDING = ("JobArrayID", "PriorityLong", "StartTime", "Reservation", "Dependency")
_ASSOCIATION = re.compile(r"ClusterName=\S+ Account=(\S+) UserName=([^\s(]*)\S* Partition=(\S*)")
_LIMIT = re.compile(r"([\w/:]+)=(\d+)(?:\((\d+)[\d.]*\))?")


class Standing(NamedTuple):
    """A pending job's place in the queue."""

    priority: int = 0
    expected_start: float | None = None
    reservation: str = ""
    dependency: str = ""


class Limit(NamedTuple):
    """One limit of an account or a QoS."""

    owner: str  # "account logistics", "QoS training", ...
    name: str  # Slurm's, such as GrpTRES or MaxJobsPU
    resource: str  # such as gres/gpu, for the limits on resources
    value: int
    used: int | None  # None for a limit on single jobs


def read_standings(shell: Shell) -> dict[str, Standing]:
    """Every pending job's standing, by id."""
    columns = "--Format=" + ",".join(f"{column}:\x1f" for column in _STANDING)
    text = output(shell, "squeue", "--all", "--noheader", "--states=pending", columns)
    rows = (line.replace("(null)", "").split("\x1f") for line in text.split("\n"))
    return {
        row[0]: Standing(int(row[1]), epoch(row[2]), row[3], row[4])
        for row in rows
        if len(row) > len(_STANDING) and row[1].isdecimal()
    }


class Accounts:
    """One user's accounts and every QoS, from the controller, which also knows what is in use."""

    def __init__(self, text: str, user: str) -> None:
        default = re.search(r"\bDefAccount=([^\s(]+)", text)
        self.default = default[1] if default else ""
        self._user = user
        uid = re.search(rf"\bUserName={re.escape(user)}\((\d+)\)", text)
        self._uid = uid[1] if uid else user
        self._associations: dict[tuple[str, str, str], str] = {}
        self._qos: dict[str, str] = {}
        for record in re.split(r"^(?=ClusterName=|QOS=)", text, flags=re.MULTILINE):
            if head := _ASSOCIATION.match(record):
                self._associations[head[1], head[2], head[3]] = record
            elif head := re.match(r"QOS=([^\s(]+)", record):
                self._qos[head[1]] = record

    def lineage(self, account: str) -> list[str]:
        """An account and those above it, as far as the user may see them."""
        record = self._associations.get((account, "", ""), "")
        parent = re.search(r"ParentAccount=([^\s(]+)", record)
        return [account, *(self.lineage(parent[1]) if parent else ())]

    def limits(self, account: str, partition: str, *qos_names: str) -> list[Limit]:
        """The limits over the user's jobs there: each QoS's in turn, then the associations'."""
        user, associations = self._user, self._associations
        records: dict[str, str] = {}
        for qos in qos_names:
            records |= _qos_parts(self._qos.get(qos, ""), user, self._uid, account, qos)
        anywhere = associations.get((account, user, ""), "")
        own = associations.get((account, user, partition), anywhere)
        records[f"{user} in account {account}"] = own
        for name in self.lineage(account):
            records[f"account {name}"] = associations.get((name, "", ""), "")
        return [limit for owner, text in records.items() for limit in _limits(owner, text)]


def read_accounts(shell: Shell, user: str) -> Accounts:
    """A user's accounts. There are none without accounting, or for a user whom it does not know."""
    try:
        return Accounts(output(shell, "scontrol", "show", "assoc_mgr", f"users={user}"), user)
    except Refused:
        return Accounts("", user)


def refusal(shell: Shell, request: Request) -> str:
    """Why Slurm would refuse a request, or "" if it would take it. Nothing is submitted."""
    try:
        trial = ["sbatch", "--test-only", *to_arguments(request)]
        checked(shell.run(trial, stdin="#!/bin/sh\ntrue\n"))
    except Refused as error:
        lines = re.sub("sbatch: |error: |allocation failure: ", "", str(error)).splitlines()
        return "; ".join(lines)
    return ""


def _qos_parts(record: str, user: str, uid: str, account: str, qos: str) -> dict[str, str]:
    """A QoS's record holds its own limits, and then a part for each account and each user."""
    whole, _, rest = record.partition("Account Limits")
    per_account, _, per_user = rest.partition("User Limits")

    def part(text: str, name: str) -> str:
        # Slurm lists only those who have used the QoS since it started.
        match = re.search(rf"^ {{6}}{re.escape(name)}(\(\d+\))?\n(( {{8}}.*\n?)*)", text, re.M)
        return match[2] if match else ""

    return {
        f"QoS {qos}": whole,
        f"account {account} in QoS {qos}": part(per_account, account),
        f"{user} in QoS {qos}": part(per_user, user) or part(per_user, uid),  # before Slurm 23.02
    }


def _limits(owner: str, text: str) -> list[Limit]:
    limits = []
    for name, values in re.findall(r"\b((?:Grp|Max|MinTRES)\w+)=(\S+)", text):
        pairs = values if "TRES" in name else f"_={values}"
        for resource, value, used in _LIMIT.findall(pairs):
            in_use = int(used) if used else None
            limits.append(Limit(owner, name, resource.strip("_"), int(value), in_use))
    return limits

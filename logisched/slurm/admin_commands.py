"""The sacctmgr and scontrol commands that create or change what `admin` reads."""

from collections.abc import Iterable
from datetime import datetime

from logisched.slurm.admin import MARK, Association, Qos, Reservation
from logisched.slurm.hostlist import compress

Command = tuple[str, ...]

_SACCTMGR = ("sacctmgr", "--immediate")
_MARKED = f"Description={MARK}"
_LASTING_FLAGS = {"OVERLAP", "SPEC_NODES", "ALL_NODES"}  # Slurm takes no request to drop these


def put_qos(wanted: Qos, live: Qos | None) -> Command:
    """Create a QoS, or bring it in line. Its limits and flags are left alone."""
    settings = [
        f"Priority={wanted.priority}",
        f"PreemptMode={wanted.preempt_mode}",
        f"GraceTime={wanted.grace_seconds}",
    ]
    if wanted.preempts != (live.preempts if live else frozenset()):
        settings.append(f"Preempt={_list(wanted.preempts)}")
    if live is None:
        return (*_SACCTMGR, "add", "qos", f"Name={wanted.name}", _MARKED, *settings)
    return (*_SACCTMGR, "modify", "qos", "where", f"Name={wanted.name}", "set", *settings)


def put_account(cluster: str, wanted: Association, live: Association | None) -> Command:
    """Create an account, or bring it in line. Its other limits are left alone."""
    where = (f"Name={wanted.account}", f"Cluster={cluster}")
    old = live or Association(wanted.account)
    settings = [f"FairShare={wanted.share}"]
    ceilings = [
        f"{resource}={-1 if limit is None else limit}"
        for resource, limit, was in (
            ("cpu", wanted.max_cpus, old.max_cpus),
            ("gres/gpu", wanted.max_gpus, old.max_gpus),
        )
        if limit != was
    ]
    if ceilings:
        settings.append(f"GrpTRES={','.join(ceilings)}")
    if wanted.qos != old.qos:
        settings.append(f"QOS={_list(wanted.qos)}")
    if live is None:
        return (*_SACCTMGR, "add", "account", *where, _MARKED, *settings)
    return (*_SACCTMGR, "modify", "account", "where", *where, "set", *settings)


def add_users(cluster: str, account: str, users: Iterable[str]) -> Command:
    """Add users to an account. It becomes the default of those who had none."""
    where = (f"Name={_list(users)}", f"Account={account}", f"Cluster={cluster}")
    return (*_SACCTMGR, "add", "user", *where)


def set_user_qos(cluster: str, wanted: Association) -> Command:
    """Replace the QoS list of one association. The user's others stay as they are."""
    where = [f"Name={wanted.user}", f"Account={wanted.account}", f"Cluster={cluster}"]
    where.append(f"Partition={wanted.partition}")  # empty, it matches only the one with none
    return (*_SACCTMGR, "modify", "user", "where", *where, "set", f"QOS={_list(wanted.qos)}")


def put_reservation(wanted: Reservation, live: Reservation | None) -> Command:
    """Create a reservation, or change it in place, which keeps its jobs."""
    unwanted = live.flags - wanted.flags - _LASTING_FLAGS if live else ()
    # A minus holds for all the flags after it.
    flags = [*sorted(wanted.flags), *(f"-{flag.partition('=')[0]}" for flag in sorted(unwanted))]
    settings = [
        f"ReservationName={wanted.name}",
        f"EndTime={_time(wanted.end)}",
        f"Nodes={compress(sorted(wanted.nodes))}",
        f"Accounts={_list(wanted.accounts)}",
        f"Flags={','.join(flags)}",
        f"MaxStartDelay=0:{wanted.lend_seconds}",
    ]
    if live is None or live.start is not None:  # a start that has passed cannot be moved
        settings.append(f"StartTime={_time(wanted.start)}")
    if live and live.users:
        settings.append(f"Users-={_list(live.users)}")
    return ("scontrol", "update" if live else "create", *settings)


def delete_reservation(name: str) -> Command:
    """Delete a reservation. Slurm refuses while a job uses it, so this never ends one."""
    return ("scontrol", "delete", f"ReservationName={name}")


def retire_reservation(name: str) -> Command:
    """Stop a reservation from attracting further jobs."""
    return ("scontrol", "update", f"ReservationName={name}", "Flags-=MAGNETIC")


def _list(names: Iterable[str]) -> str:
    return ",".join(sorted(names))


def _time(moment: datetime | None) -> str:
    """Epoch seconds, which no time zone or repeated hour can change."""
    return "now" if moment is None else f"uts{int(moment.timestamp())}"

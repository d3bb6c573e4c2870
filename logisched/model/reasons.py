"""Slurm's pending reasons in plain words."""

import re
from typing import Literal, NamedTuple

Kind = Literal[
    "priority", "resources", "dependency", "deferred", "held", "reservation", "limit", "nodes",
    "impossible", "other",
]  # fmt: skip

HELD_STATES = ("REQUEUE_HOLD", "RESV_DEL_HOLD", "SPECIAL_EXIT")
"""What squeue prints in place of PENDING for some held jobs."""


class Reason(NamedTuple):
    """Why a job waits. `kind` has few values, so it is safe as a metric's label."""

    kind: Kind
    text: str

    @property
    def blocked(self) -> bool:
        """Whether waiting alone will never start the job."""
        return self.kind in ("held", "impossible")


# The first pattern that matches the start of a reason wins. Where Slurm has a sentence of its own
# for a reason, squeue prints that in place of the word.
_REASONS: list[tuple[str, Kind, str]] = [
    ("None$|$", "other", "the scheduler has not looked at it yet"),
    ("Priority", "priority", "jobs of higher priority are ahead of it"),
    ("Resources", "resources", "it is next, and waits for enough free nodes"),
    ("Nodes required for job are DOWN", "nodes", "its nodes are down, or promised to other work"),
    ("Licenses", "resources", "it waits for a licence"),
    ("DependencyNeverSatisfied", "impossible", "a job that it depends on ended the wrong way"),
    ("Dependency", "dependency", "it waits for the jobs that it depends on"),
    ("BeginTime", "deferred", "its begin time has not come, or it was just requeued"),
    ("JobArrayTaskLimit", "limit", "its array runs as many tasks as it may at once"),
    ("JobHeldUser", "held", "its owner holds it; `scontrol release` frees it"),
    ("JobHeldAdmin", "held", "an administrator holds it"),
    ("JobHoldMaxRequeue", "held", "it was requeued more often than MaxBatchRequeue allows"),
    (".*(requeued.held|held.state|special exit)", "held",
     "it is held after a failed launch or a requeue"),
    ("Reservation(Deleted|Invalid| .* (was deleted|is invalid))", "held",
     "its reservation has ended or was deleted"),
    ("Reservation", "reservation", "its reservation has not begun, or is full"),
    ("ReqNodeNotAvail.*[Rr]eserved", "reservation", "it would run into a reservation"),
    ("ReqNodeNotAvail|NodeDown", "nodes", "nodes that it needs are down, drained or reserved"),
    ("PartitionTimeLimit", "impossible", "its time limit is above its partition's maximum"),
    ("PartitionNodeLimit", "impossible", "its node count is outside what its partition allows"),
    ("PartitionConfig|BadConstraints", "impossible", "no nodes in its partition can satisfy it"),
    ("Partition(Down|Inactive)", "nodes", "its partition is not starting jobs"),
    ("Invalid(Account|QOS)|(Account|QOS)NotAllowed", "impossible", "its account or QoS is barred"),
    (".* permitted to use this partition", "impossible",
     "its partition does not admit its QoS, account or user"),
    (r"(QOS|Assoc)Max\w*Per(Job|Node)|QOSMin|MaxMemPerLimit", "impossible",
     "its size or time is outside what its QoS or account allows one job"),
    (r"AssocGrp|Max\w*PerAccount", "limit", "its team is at its ceiling"),
    ("QOSGrp", "limit", "its class is at its ceiling"),
    (r"QOS|Assoc|AccountingPolicy|Max\w*PerUser", "limit",
     "its user is at a limit of its QoS or account"),
    ("LostByController", "other", "the controller has lost it; waiting for it sends it again"),
    ("Prolog|Cleaning", "other", "its nodes are being prepared"),
]  # fmt: skip


def explain_reason(reason: str) -> Reason:
    """Put one of Slurm's pending reasons into plain words."""
    for pattern, kind, text in _REASONS:
        if re.match(pattern, reason):
            return Reason(kind, text)
    return Reason("other", f"Slurm says: {reason}")

"""Which of the job classes' promises a cluster cannot keep, and what to ask its administrator."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from logisched.model.classes import JobClass
from logisched.model.site import Site
from logisched.model.units import format_duration, minutes, seconds
from logisched.policy.access import Place, UserView, promised_tier, tier_name
from logisched.policy.layout import home_partitions
from logisched.policy.timing import preemption_delay

_FEW_REQUEUES = 100
_SLURM_DEFAULT_REQUEUES = 5
_SLURM_DEFAULT_CREDENTIAL_SECONDS = 120


@dataclass(frozen=True)
class Finding:
    """A promise that is `broken`, or a `note` on something that works less well than it could."""

    level: Literal["broken", "note"]
    subject: str  # a class's name, or "cluster"
    problem: str
    ask: str  # what to ask the administrator for


def examine(site: Site, view: UserView) -> list[Finding]:
    """Hold a config's classes against a live cluster. This only reads."""
    findings, accepted = [], []
    for job in site.job_classes().values():
        checks = _ClassChecks(site, view, job)
        if refused := checks.refused():
            findings.append(refused)
        else:
            accepted.append(checks)
    for checks in accepted:
        findings += checks.resources()
        findings += checks.urgency(accepted)
        findings += checks.as_a_victim()
    findings += _cluster_findings(view, accepted)
    return sorted(findings, key=lambda finding: finding.level)


class _ClassChecks:
    def __init__(self, site: Site, view: UserView, job: JobClass) -> None:
        self.view, self.job = view, job
        self.tier, self.tier_name = promised_tier(site, job), tier_name(site, job)
        self.place = view.place_of(job, next(iter(home_partitions(job)), None))
        # With GPUs it runs elsewhere, where it meets other classes.
        self.places = [self.place, view.place_of(job, job.gpu_partition or self.place.partition)]

    def refused(self) -> Finding | None:
        view, place = self.view, self.place
        if place.partition not in view.partitions:
            cause = f"there is no partition {place.partition or 'by default'}"
        elif self.job.qos and place.qos not in view.qos:
            cause = f"there is no QoS {place.qos}"
        elif self.job.gpus and not view.has_gpus(place.partition):
            cause = f"partition {place.partition} has no GPUs"
        elif not view.has_node_for(place.partition, self.job.gpu_type, *self.job.features):
            cause = f"no node in partition {place.partition} has its features and GPU type"
        elif self.job.reservation and self.job.reservation not in view.reservations:
            cause = f"there is no reservation {self.job.reservation}"
        elif not (cause := view.refusal(place, min(self.job.gpus, 1))):
            return None
        gpus = " with GPUs" if self.job.gpus else ""
        return self._broken(
            f"Its jobs are refused: {cause}. `logisched init` picks among the places you have.",
            f"access for {view.user} to a partition{gpus} and a QoS for this class",
        )

    def resources(self) -> Iterator[Finding]:
        job, place = self.job, self.place
        limit, shortest = self.view.time_limit(place), job.min_time or job.time
        if limit and shortest and minutes(shortest) > limit:
            yield self._broken(
                f"Its time of {format_duration(seconds(shortest))} is above the "
                f"{format_duration(60 * limit)} that {place} allows. Lower `time` in the config.",
                f"a time limit of {minutes(shortest)} minutes in {place}",
            )
        topology = self.view.topology
        in_blocks = {n for block in topology.blocks.values() for n in block} if topology else set()
        names = {node.name for node in self.view.nodes(place)}
        if names & in_blocks and names - in_blocks:
            yield self._broken(
                f"Partition {place.partition} mixes nodes inside and outside blocks, so Slurm "
                f"passes over the {len(names - in_blocks)} outside.",
                "a partition of their own for the nodes that are in no block",
            )
        if job.segment and len(names) > 1 and not names & in_blocks:
            yield self._note(
                "Its nodes are in no block, so its jobs get no segment and may span any racks.",
                "TopologyPlugin=topology/block with one block per rack (Slurm 24.05 or later)",
            )

    def urgency(self, classes: list["_ClassChecks"]) -> Iterator[Finding]:
        if not self.tier.preempts:
            return
        view, place = self.view, self.place
        rivals = [
            (other, theirs)
            for other in classes
            for theirs in dict.fromkeys(other.places)
            if other.tier_name in self.tier.preempts and view.share_nodes(place, theirs)
        ]
        unmoved = [other for other, theirs in rivals if not view.preempts(place, theirs)]
        victims = view.victims(place)
        if unmoved or not victims:
            yield self._broken(
                f"It cannot preempt {_names(unmoved) or 'any job'}, so on full nodes it waits "
                "until a job ends.",
                "PreemptType=preempt/qos, PreemptMode=REQUEUE, and a QoS for this class whose "
                "Preempt= lists the QoS of batch work",
            )
        if level := [
            other
            for other, theirs in rivals
            if other in unmoved and self._standing(place) <= other._standing(theirs)
        ]:
            yield self._broken(
                f"It has no priority over {_names(level)} in the queue.",
                "PriorityType=priority/multifactor with a large PriorityWeightQOS, and a QoS of "
                "higher priority for this class",
            )
        if victims and self.job.service_level:
            yield from self._preemption_time(victims, seconds(self.job.service_level))
        if victims and not unmoved:
            yield from self._plain_jobs()

    def _plain_jobs(self) -> Iterator[Finding]:
        view = self.view
        plain = (view.place_of(JobClass(), partition) for partition in view.partitions)
        nearby = (other for other in plain if view.share_nodes(self.place, other))
        for other in nearby:
            if not view.barrier(other) and not view.preempts(self.place, other):
                yield self._note(
                    f"It cannot preempt plain sbatch jobs ({other}), so its promise holds only "
                    "while they leave it room.",
                    "the power to preempt them, partitions that keep them off its nodes, or "
                    "reserved nodes",
                )
                return

    def _preemption_time(self, victims: list[Place], promised: float) -> Iterator[Finding]:
        view, kill_wait = self.view, int(self.view.config["KillWait"])

        def delay_of(victim: Place) -> int:
            notice = preemption_delay(view.grace_seconds(victim), kill_wait)
            return view.exempt_seconds(victim) + notice

        slowest = max(victims, key=delay_of)
        delay, grace = delay_of(slowest), view.grace_seconds(slowest)
        if delay > promised / 4:
            yield (self._broken if delay >= promised else self._note)(
                f"Preempting can take {delay} s of its {promised:g} s (GraceTime {grace} s, "
                f"KillWait {kill_wait} s, PreemptExemptTime {view.exempt_seconds(slowest)} s).",
                f"a short KillWait, and no GraceTime or PreemptExemptTime for {slowest}",
            )

    def as_a_victim(self) -> Iterator[Finding]:
        view, place = self.view, self.place
        if not view.is_preemptible(place):
            return
        if not self.job.requeue:
            yield self._broken(
                f"Other jobs can preempt it in {place}.", "a QoS that no other may preempt"
            )
        elif view.preempt_mode(place) == "cancel":
            yield self._broken(
                "Preemption cancels it, where it should be requeued.",
                f"PreemptMode=REQUEUE for {place}",
            )
        if self.tier.grace_seconds and not view.grace_seconds(place):
            yield self._note(
                f"It has only KillWait's {view.config['KillWait']} s to save when preempted.",
                f"GraceTime={self.tier.grace_seconds} for {place}",
            )

    def _standing(self, place: Place) -> tuple[int, int]:
        tier, score = self.view.rank(place)
        return tier, score - (self.job.nice or 0)

    def _broken(self, problem: str, ask: str) -> Finding:
        return Finding("broken", self.job.label, problem, ask)

    def _note(self, problem: str, ask: str) -> Finding:
        return Finding("note", self.job.label, problem, ask)


def _names(classes: list[_ClassChecks]) -> str:
    return ", ".join(dict.fromkeys(each.job.label for each in classes))


def _cluster_findings(view: UserView, classes: list[_ClassChecks]) -> Iterator[Finding]:
    if any(each.job.requeue and view.is_preemptible(each.place) for each in classes):
        yield from _requeue_findings(view.config)
    config = view.config
    has_gpus = any(node.gpus for node in view.all_nodes)
    counted = config.get("AccountingStorageTRES", "").split(",")
    notes = [
        (
            not view.has_accounting,
            "It has no accounting: there are no QoS or team ceilings, and reports know only the "
            "jobs that the exporter saw.",
            "slurmdbd, with AccountingStorageType=accounting_storage/slurmdbd",
        ),
        (
            view.has_accounting and has_gpus and "gres/gpu" not in counted,
            "GPUs are not accounted for, so history has no GPU hours and no ceiling holds them.",
            "AccountingStorageTRES=gres/gpu",
        ),
        (
            not re.search(r"\bbatch_sched_delay=0\b", config.get("SchedulerParameters", "")),
            "A batch job can wait some seconds to start, even on idle nodes.",
            "batch_sched_delay=0 in SchedulerParameters",
        ),
        (
            config.get("SchedulerType") != "sched/backfill",
            "It does not backfill, so fill work cannot use the gaps before large jobs.",
            "SchedulerType=sched/backfill",
        ),
        (
            "jobs" in config.get("PrivateData", ""),
            "It hides other users' jobs, so metrics and `why` count only yours.",
            "operator rights for the user who runs the exporter",
        ),
    ]
    yield from (Finding("note", "cluster", problem, ask) for found, problem, ask in notes if found)


def _requeue_findings(config: dict[str, str]) -> Iterator[Finding]:
    requeues = int(config.get("MaxBatchRequeue") or _SLURM_DEFAULT_REQUEUES)
    if requeues < _FEW_REQUEUES:
        yield Finding(
            "broken",
            "cluster",
            f"A job that saves and exits when preempted is held after {requeues} preemptions.",
            "MaxBatchRequeue=10000 (Slurm 23.02 or later)",
        )
    # From Slurm 25.11, requeue_delay comes first.
    lists = f"{config.get('SchedulerParameters')},{config.get('AuthInfo')}"
    stated = re.search(r"(?:requeue_delay|cred_expire)=(\d+)", lists)
    if (wait := int(stated[1]) if stated else _SLURM_DEFAULT_CREDENTIAL_SECONDS) > 60:
        yield Finding(
            "note",
            "cluster",
            f"A preempted job waits {wait} s before it may start again.",
            "AuthInfo=cred_expire=10",
        )

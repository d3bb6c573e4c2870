"""Policies that no cluster could keep, refused with the reason."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import cache
from itertools import product, starmap

from logisched.model.errors import ConfigError
from logisched.model.units import format_duration, minutes, seconds
from logisched.policy import timing
from logisched.policy.bookings import bookings
from logisched.policy.layout import Layout, account_of, all_partitions, tier_of
from logisched.slurm.hostlist import compress

_YEAR = timedelta(days=366)


def refuse_contradictions(layout: Layout, now: datetime) -> None:
    """Raise a `ConfigError` that lists every contradiction, if there is one."""
    checks = (_nodes, _partitions, _tiers, _classes, _promises, _reserved_classes)
    reasons = [reason for check in checks for reason in check(layout)]
    if not reasons:
        try:
            bookings(layout, now, _YEAR)  # so that peak season's clash is found in spring
        except ConfigError as error:
            reasons.append(str(error))
    if reasons:
        lines = "".join(f"\n- {reason}" for reason in dict.fromkeys(reasons))
        raise ConfigError(f"This policy cannot be kept:{lines}")


def _nodes(layout: Layout) -> Iterator[str]:
    if not layout.partitions:
        yield "it has no nodes: set racks or cpu_nodes under [policy]"
    counts = Counter(layout.pools["gpu"] + layout.pools["cpu"])
    if repeated := [node for node, count in counts.items() if count > 1]:
        yield f"racks and cpu_nodes list {compress(repeated)} more than once"


def _partitions(layout: Layout) -> Iterator[str]:
    partitions = layout.policy.partitions
    racked = set(layout.pools["gpu"])
    for name, nodes in layout.partitions.items():
        partition = partitions[name]
        if name.upper() == "DEFAULT":
            yield f"a partition cannot be called {name}, which slurm.conf keeps for itself"
        if not racked.isdisjoint(nodes) and not racked.issuperset(nodes):
            yield f"partition {name} mixes nodes in racks with others, which Slurm would leave idle"
        longest, usual = partition.max_time, partition.default_time
        if longest and usual and minutes(usual) > minutes(longest):
            yield f"partition {name} has a default_time longer than its max_time"
    if len(defaults := [name for name in partitions if partitions[name].default]) > 1:
        yield f"only one partition can be the default, not {' and '.join(defaults)}"


def _tiers(layout: Layout) -> Iterator[str]:
    policy = layout.policy
    mentions = {f"tier {name}": tier.preempts for name, tier in policy.tiers.items()}
    mentions |= {f"partition {name}": one.tiers for name, one in policy.partitions.items()}
    mentions |= {f"team {name}": team.tiers or () for name, team in policy.teams.items()}
    for owner, names in mentions.items():
        for name in sorted(set(names) - set(policy.tiers)):
            yield f"{owner} names {name}, which is not a tier ({', '.join(policy.tiers)})"
    for name, tier in policy.tiers.items():
        for victim in tier.preempts:
            if victim in policy.tiers and policy.tiers[victim].priority >= tier.priority:
                yield f"tier {name} preempts {victim}, so it needs a higher priority than {victim}"
    if "root" in policy.teams:
        yield "a team cannot be called root, which is the account above all others"


def _classes(layout: Layout) -> Iterator[str]:
    policy = layout.policy
    for label, job in layout.classes.items():
        tier = tier_of(job)
        if tier and tier not in policy.tiers:
            yield f"class {label} has qos {tier}, which is not a tier: add [policy.tiers.{tier}]"
        for name in all_partitions(job):
            if (partition := policy.partitions.get(name)) is None:
                yield f"class {label} runs in partition {name}, which the policy does not define"
                continue
            if partition.tiers and tier not in partition.tiers:
                yield f"class {label} runs in partition {name}, which does not admit its tier"
            shortest = job.min_time or job.time
            if shortest and partition.max_time and minutes(shortest) > minutes(partition.max_time):
                yield f"class {label} asks for more time than the max_time of partition {name}"
        if team := policy.teams.get(account_of(job)):
            if tier and team.tiers and tier not in team.tiers:
                yield f"class {label} runs as team {job.account}, which may not use tier {tier}"
            needs = ((job.gpus, team.max_gpus), (job.cpus or 1, team.max_cpus))
            if any(ceiling is not None and need > ceiling for need, ceiling in needs):
                yield f"one job of class {label} is more than the ceiling of team {job.account}"


def _promises(layout: Layout) -> Iterator[str]:
    tiers, kill_wait = layout.policy.tiers, timing.kill_wait(layout)
    places: dict[str, set[str]] = defaultdict(set)
    for job in layout.classes.values():
        places[tier_of(job)].update(all_partitions(job))
    nodes = cache(lambda partition: set(layout.partitions.get(partition, ())))
    meet = cache(lambda one, other: not nodes(one).isdisjoint(nodes(other)))
    for label, job in layout.classes.items():
        if not job.service_level or tier_of(job) not in tiers:
            continue
        promise = seconds(job.service_level)
        for victim in tiers[tier_of(job)].preempts:
            # A tier whose classes all run on other nodes is never in its way.
            pairs = product(all_partitions(job), places[victim] or layout.partitions)
            if victim not in tiers or not any(starmap(meet, pairs)):
                continue
            grace = tiers[victim].grace_seconds
            if (delay := timing.preemption_delay(grace, kill_wait)) >= promise:
                steps = f"{grace}s of grace, {timing.GRACE_TICK}s until Slurm notices, and "
                yield (
                    f"class {label} promises a result within {format_duration(promise)}, but "
                    f"preempting {victim} can take {delay}s ({steps if grace else ''}"
                    f"a kill_wait of {kill_wait}s): shorten that, or lengthen the service_level"
                )


def _reserved_classes(layout: Layout) -> Iterator[str]:
    """Slurm admits jobs to a reservation by account, so the account must mean the class."""
    policy = layout.policy
    for name in sorted(set(policy.guarantees) & set(policy.windows)):
        yield f"{name} is the name of both a guarantee and a window"
    for name, rule in layout.rules.items():
        for label in rule.classes:
            if label not in layout.classes:
                yield f"{name} is for {label}, which is not a class ({', '.join(layout.classes)})"
            elif not (account := account_of(layout.classes[label])):
                yield (
                    f"{name} is for {label}, and Slurm reserves nodes by account: set "
                    f'account = "{label}" under [classes.{label}], and add [policy.teams.{label}]'
                )
            elif account not in policy.teams:
                yield f"{name} is for account {account}: add [policy.teams.{account}]"
            else:
                for other, job in layout.classes.items():
                    if account_of(job) == account and other not in rule.classes:
                        yield (
                            f"{name} is for {label}, but {other} has the same account and would "
                            f"take its nodes: give {other} another account, or list it too"
                        )

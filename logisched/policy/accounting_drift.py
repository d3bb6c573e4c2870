"""How the accounting database differs from the policy's tiers and teams."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from logisched.model.errors import ConfigError
from logisched.model.policy import Policy, Team
from logisched.policy.changes import Change, Plan, differences
from logisched.policy.layout import Layout, account_of
from logisched.slurm import admin_commands as commands
from logisched.slurm.admin import Association, Qos, Setup

_USERS_AT_ONCE = 400  # they share one argument, which Linux limits to 128 KiB


def plan_accounting(layout: Layout, setup: Setup) -> Plan:
    """Add and change, but never delete: Slurm cancels the jobs of a deleted QoS or association."""
    policy = layout.policy
    plan = Plan(list(_tiers(policy, setup)))
    accounts = {one.account: one for one in setup.associations if not one.user}
    users = defaultdict(list)
    for one in setup.associations:
        if one.user:
            users[one.account].append(one)
    for name in _ordinary_teams_first(layout):
        _plan_account(plan, policy, name, accounts, setup)
        _plan_members(plan, policy, name, users[name], setup)
    if not policy.teams:
        plan.warnings.append(
            "The policy has no teams, so it gives nobody its tiers. Add [policy.teams.NAME], "
            "unless you grant QoS by other means."
        )
    return plan


def _tiers(policy: Policy, setup: Setup) -> Iterator[Change]:
    # From the bottom up, each victim exists before its preemptor and no step makes a loop.
    for name, tier in sorted(policy.tiers.items(), key=lambda item: item[1].priority):
        live = setup.qos.get(name)
        old = live or Qos(name)
        wanted = replace(
            old,
            priority=tier.priority,
            preempts=frozenset(tier.preempts),
            preempt_mode="requeue",
            grace_seconds=tier.grace_seconds,
        )
        if wanted == live:
            continue
        detail = differences(old, wanted)
        if live and not (live.ours or policy.states_tier(name)):
            raise ConfigError(
                f"The cluster has a QoS {name} that logisched did not make, and the built-in tier "
                f"of that name would change it ({detail}). To hand it over, add "
                f"[policy.tiers.{name}] to the config, with the values that it should have."
            )
        command = commands.put_qos(wanted, live)
        yield Change("change" if live else "add", "tier", name, detail, command)


def _ordinary_teams_first(layout: Layout) -> list[str]:
    """A user's first account is their default, which should not be one that holds reservations."""
    rules = layout.rules.values()
    reserved = {account_of(layout.classes[label]) for rule in rules for label in rule.classes}
    return sorted(layout.policy.teams, key=lambda name: name in reserved)


def _plan_account(
    plan: Plan, policy: Policy, name: str, accounts: dict[str, Association], setup: Setup
) -> None:
    team, live, root = policy.teams[name], accounts.get(name), accounts.get("root")
    old = live or Association(name, qos=root.qos if root else frozenset())
    terms: dict[str, Any] = {
        "share": str(team.share),
        "max_gpus": team.max_gpus,
        "max_cpus": team.max_cpus,
    }
    if live and name not in setup.our_accounts:  # somebody else's terms yield only to stated ones
        terms = {term: value for term, value in terms.items() if term in team.model_fields_set}
    wanted = replace(old, qos=_with_tiers(old.qos, policy, team), **terms)
    counted = setup.config.get("AccountingStorageTRES", "").split(",")
    if team.max_gpus is not None and "gres/gpu" not in counted:
        wanted = replace(wanted, max_gpus=old.max_gpus)
        plan.warnings.append(
            f"The GPU ceiling of {name} cannot be set until Slurm counts GPUs. "
            "Install the fragments, then apply again."
        )
    if wanted != live:
        command = commands.put_account(setup.config["ClusterName"], wanted, live)
        detail = differences(old, wanted)
        plan.changes.append(Change("change" if live else "add", "team", name, detail, command))


def _plan_members(
    plan: Plan, policy: Policy, name: str, users: list[Association], setup: Setup
) -> None:
    team, cluster = policy.teams[name], setup.config["ClusterName"]
    # The database folds user names to lower case, unless it is told to preserve them.
    members = {user.lower(): user for user in team.members}
    known = {one.user.lower() for one in users}
    missing = [user for folded, user in members.items() if folded not in known]
    for first in range(0, len(missing), _USERS_AT_ONCE):
        some = missing[first : first + _USERS_AT_ONCE]
        command = commands.add_users(cluster, name, some)
        plan.changes.append(Change("add", "member", name, ", ".join(some), command))
    for user in users:
        # The others follow the account.
        has_own_list = (name, user.user, user.partition) in setup.own_qos_lists
        wanted = replace(user, qos=_with_tiers(user.qos, policy, team))
        if user.user.lower() in members and has_own_list and wanted != user:
            where = user.partition and f" in partition {user.partition}"
            detail = f"{user.user}{where}: {differences(user, wanted)}"
            command = commands.set_user_qos(cluster, wanted)
            plan.changes.append(Change("change", "member", name, detail, command))
    if members and (unlisted := sorted(known - members.keys())):
        plan.warnings.append(
            f"Account {name} also has {', '.join(unlisted)}, whom the file does not list. "
            "Removing a user cancels their jobs, so that is left to you."
        )


def _with_tiers(qos: frozenset[str], policy: Policy, team: Team) -> frozenset[str]:
    """A QoS list with exactly the team's tiers, and every QoS that the policy does not manage."""
    return qos.difference(policy.tiers).union(team.tiers or policy.tiers)

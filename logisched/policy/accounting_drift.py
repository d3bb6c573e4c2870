"""How the accounting database differs from the policy's tiers and teams."""

from collections.abc import Iterator
from dataclasses import replace

from logisched.model.policy import Policy, Team
from logisched.policy.changes import Change, Plan, differences
from logisched.policy.layout import Layout, account_of
from logisched.slurm import admin_commands as commands
from logisched.slurm.admin import Association, Qos, Setup


def plan_accounting(layout: Layout, setup: Setup) -> Plan:
    """Add and change, but never delete: Slurm cancels the jobs of a deleted QoS or association."""
    plan = Plan(list(_tiers(layout.policy, setup)))
    for name in _ordinary_teams_first(layout):
        _plan_account(plan, layout.policy, name, setup)
        _plan_members(plan, layout.policy, name, setup)
    if not layout.policy.teams:
        plan.warnings.append(
            "The policy has no teams, so it gives nobody its tiers. Add [policy.teams.NAME], "
            "unless you grant QoS by other means."
        )
    return plan


def _tiers(policy: Policy, setup: Setup) -> Iterator[Change]:
    # From the bottom up, each victim exists before its preemptor and no step makes a loop.
    for name, tier in sorted(policy.tiers.items(), key=lambda item: item[1].priority):
        wanted = Qos(name, tier.priority, frozenset(tier.preempts), "requeue", tier.grace_seconds)
        if wanted != (live := setup.qos.get(name)):
            detail = differences(live or Qos(name), wanted)
            command = commands.put_qos(wanted, live)
            yield Change("change" if live else "add", "tier", name, detail, command)


def _ordinary_teams_first(layout: Layout) -> list[str]:
    """A user's first account is their default, which should not be one that holds reservations."""
    rules = (layout.policy.guarantees | layout.policy.windows).values()
    reserved = {account_of(layout.classes[label]) for rule in rules for label in rule.classes}
    return sorted(layout.policy.teams, key=lambda name: name in reserved)


def _plan_account(plan: Plan, policy: Policy, name: str, setup: Setup) -> None:
    team, live = policy.teams[name], _account(setup, name)
    root = _account(setup, "root")
    old = live or Association(name, qos=root.qos if root else frozenset())
    wanted = replace(
        old,
        share=str(team.share),
        max_gpus=team.max_gpus,
        max_cpus=team.max_cpus,
        qos=_with_tiers(old.qos, policy, team),
    )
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


def _plan_members(plan: Plan, policy: Policy, name: str, setup: Setup) -> None:
    team, account, cluster = policy.teams[name], _account(setup, name), setup.config["ClusterName"]
    # The database folds user names to lower case, unless it is told to preserve them.
    members = {user.lower(): user for user in team.members}
    users = [one for one in setup.associations if one.account == name and one.user]
    known = {one.user.lower() for one in users}
    if missing := [user for folded, user in members.items() if folded not in known]:
        command = commands.add_users(cluster, name, missing)
        plan.changes.append(Change("add", "member", name, ", ".join(missing), command))
    for user in users:
        has_own_list = account and user.qos != account.qos  # the others follow the account
        wanted = replace(user, qos=_with_tiers(user.qos, policy, team))
        if user.user.lower() in members and has_own_list and wanted != user:
            detail = f"{user.user}: {differences(user, wanted)}"
            command = commands.set_user_qos(cluster, wanted)
            plan.changes.append(Change("change", "member", name, detail, command))
    if members and (unlisted := sorted(known - members.keys())):
        plan.warnings.append(
            f"Account {name} also has {', '.join(unlisted)}, whom the file does not list. "
            "Removing a user cancels their jobs, so that is left to you."
        )


def _account(setup: Setup, name: str) -> Association | None:
    return next((one for one in setup.associations if one.account == name and not one.user), None)


def _with_tiers(qos: frozenset[str], policy: Policy, team: Team) -> frozenset[str]:
    """A QoS list with exactly the team's tiers, and every QoS that the policy does not manage."""
    return qos.difference(policy.tiers).union(team.tiers or policy.tiers)

"""Render a site's policy, compare it with a live cluster, and apply it."""

from collections.abc import Callable
from datetime import UTC, datetime

from logisched.model.errors import ConfigError, Refused
from logisched.model.site import Site
from logisched.policy.accounting_drift import plan_accounting
from logisched.policy.changes import Change, Plan
from logisched.policy.config_drift import config_changes
from logisched.policy.contradictions import refuse_contradictions
from logisched.policy.fragments import fragments, settings
from logisched.policy.layout import Layout
from logisched.policy.reservation_drift import plan_reservations
from logisched.slurm import admin
from logisched.slurm.shell import Shell, failure

_ERRORS_SHOWN = 5


def render(site: Site) -> dict[str, str]:
    """The slurm.conf and topology fragments, by file name. This needs no cluster."""
    return fragments(_checked_layout(site, datetime.now(UTC)))


def plan(site: Site, shell: Shell, now: datetime | None = None) -> Plan:
    """How the cluster differs from the policy. This only reads."""
    now = now or datetime.now(UTC)
    layout = _checked_layout(site, now)
    setup = admin.read_setup(shell)
    if not admin.has_accounting(setup.config):
        raise ConfigError(
            "This cluster has no accounting database, where tiers and teams are kept. "
            "Set up slurmdbd first; `logisched doctor` says what works without it."
        )
    return _compare(layout, setup, now)


def first_plan(site: Site, cluster: str) -> Plan:
    """The plan for a cluster that is yet to start, with the fragments and an empty database."""
    now = datetime.now(UTC)
    layout = _checked_layout(site, now)
    root = admin.Association("root", qos=frozenset({"normal"}))
    config = settings(layout) | {"ClusterName": cluster}
    setup = admin.Setup(config, qos={"normal": admin.Qos("normal")}, associations=[root])
    return Plan(_compare(layout, setup, now).runnable)


def apply(approved: Plan, shell: Shell, on_done: Callable[[Change], None] | None = None) -> None:
    """Run a plan's commands. Each stands alone, so after any failure, plan and apply again."""
    refusals = []
    for change in approved.runnable:
        reply = shell.run(change.command)
        if reply.code:
            error = failure(
                f"Could not {change}. {' '.join((reply.stderr + reply.stdout).split())}"
            )
            # One date that clashes, with maintenance say, should not cost all the others.
            if change.kind != "reservation" or not isinstance(error, Refused):
                raise error
            refusals.append(str(error))
        elif on_done:
            on_done(change)
    if refusals:
        heading = f"Slurm refused {len(refusals)} of {len(approved.runnable)} changes:"
        raise Refused("\n".join([heading, *refusals[:_ERRORS_SHOWN]]))


def _compare(layout: Layout, setup: admin.Setup, now: datetime) -> Plan:
    accounting = plan_accounting(layout, setup)
    reservations = plan_reservations(layout, setup, now)
    return Plan(
        [*config_changes(layout, setup), *accounting.changes, *reservations.changes],
        accounting.warnings + reservations.warnings,
    )


def _checked_layout(site: Site, now: datetime) -> Layout:
    layout = Layout(site)
    refuse_contradictions(layout, now)
    return layout

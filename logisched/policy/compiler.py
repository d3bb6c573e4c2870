"""Render a site's policy, compare it with a live cluster, and apply it."""

from collections.abc import Callable
from datetime import UTC, datetime

from logisched.model.errors import ConfigError, Refused, SlurmError, Unsupported
from logisched.model.site import Site
from logisched.policy.accounting_drift import plan_accounting
from logisched.policy.changes import Change, Plan
from logisched.policy.config_drift import config_changes
from logisched.policy.contradictions import refuse_contradictions
from logisched.policy.fragments import fragments, settings
from logisched.policy.layout import Layout
from logisched.policy.reservation_drift import plan_reservations
from logisched.slurm import admin
from logisched.slurm.hostlist import compress
from logisched.slurm.shell import Shell, checked

_ERRORS_SHOWN = 5
_OLDEST_SLURM = "24.05"


def render(site: Site) -> dict[str, str]:
    """The slurm.conf and topology fragments, by file name. This needs no cluster."""
    return fragments(_checked_layout(site, datetime.now(UTC)))


def plan(site: Site, shell: Shell, now: datetime | None = None) -> Plan:
    """How the cluster differs from the policy. This only reads."""
    now = now or datetime.now(UTC)
    layout = _checked_layout(site, now)
    config = admin.read_config(shell)
    if (release := config["SLURM_VERSION"]) < _OLDEST_SLURM:
        raise Unsupported(
            f"A policy needs Slurm {_OLDEST_SLURM} or later, and this is {release}, which would "
            "not start with the fragments. `logisched init` and `doctor` work here."
        )
    if not admin.has_accounting(config):
        raise ConfigError(
            "This cluster has no accounting database, where tiers and teams are kept. "
            "Set up slurmdbd first; `logisched doctor` says what works without it."
        )
    found = _compare(layout, admin.read_setup(shell, config), now)
    if found.needs_fragments:
        known = admin.read_node_names(shell)
        if unknown := [node for node in layout.nodes_of(*layout.partitions) if node not in known]:
            found.warnings.append(
                f"The cluster has no nodes {compress(unknown)}. Add them to slurm.conf or correct "
                "the policy: slurmctld would not start with the fragments."
            )
    return found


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
    changes, made, refusals = approved.runnable, 0, []
    try:
        for change in changes:
            try:
                _make(change, shell)
            except Refused as error:
                # One date that clashes, with maintenance say, should not cost all the others.
                if change.kind != "reservation":
                    raise
                refusals.append(str(error))
                continue
            made += 1
            if on_done:
                on_done(change)
        if refusals:
            heading = f"Slurm refused {len(refusals)} of {len(changes)} changes:"
            raise Refused("\n".join([heading, *refusals[:_ERRORS_SHOWN]]))
    except BaseException as error:
        error.add_note(
            f"Made {made} of {len(changes)} changes. `logisched policy plan` shows what is left, "
            "and `apply` goes on from there."
        )
        raise


def _make(change: Change, shell: Shell) -> None:
    try:
        reply = shell.run(change.command)
        # sacctmgr gives some of its reasons on stdout.
        checked(reply._replace(stderr=" ".join(f"{reply.stderr} {reply.stdout}".split())))
    except SlurmError as error:
        raise type(error)(f"Could not {change}. {error}") from None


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

"""Policy as code: from logisched.toml to partitions, QoS, quotas and reservations."""

from logisched.policy.changes import Change, Plan
from logisched.policy.compiler import apply, first_plan, plan, render
from logisched.policy.files import save

__all__ = ["Change", "Plan", "apply", "first_plan", "plan", "render", "save"]

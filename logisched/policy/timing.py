"""How quickly the scheduler must act, and how long a preemption can take."""

import math

from logisched.model.policy import LEAST_KILL_WAIT
from logisched.model.units import seconds
from logisched.policy.layout import Layout

GRACE_TICK = 30  # slurmctld notices the end of a grace time only this often
_SLURM_DEFAULT = 30  # of both KillWait and bf_interval
_SHARE_FOR_STARTING = 1 / 20  # of a service level; the rest belongs to the work


def preemption_delay(grace_seconds: int, kill_wait: int) -> int:
    """The longest that a victim who ignores SIGTERM can hold its nodes, in seconds."""
    return max(kill_wait, LEAST_KILL_WAIT) + (grace_seconds + GRACE_TICK if grace_seconds else 0)


def scheduling_interval(layout: Layout) -> int:
    """Seconds between scheduling passes: what the tightest service level can spare for a start."""
    levels = [seconds(job.service_level) for job in layout.classes.values() if job.service_level]
    return max(1, int(min([_SLURM_DEFAULT, *(level * _SHARE_FOR_STARTING for level in levels)])))


def kill_wait(layout: Layout) -> int:
    """Seconds from SIGTERM to SIGKILL. Unless the file says, it is as short as a start must be."""
    if layout.policy.kill_wait is not None:
        return math.ceil(layout.policy.kill_wait.total_seconds())
    return max(scheduling_interval(layout), LEAST_KILL_WAIT)

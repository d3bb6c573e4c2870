"""Plans real-time services and batch jobs together on one pool of GPUs."""

from logisched.planning.allocation.checker import violations
from logisched.planning.allocation.plan import Placement, Plan, Score
from logisched.planning.allocation.planner import Allocation, allocate, baselines, upper_bound
from logisched.planning.allocation.scenario import BatchJob, Block, Scenario, Service, load_scenario

__all__ = [
    "Allocation",
    "BatchJob",
    "Block",
    "Placement",
    "Plan",
    "Scenario",
    "Score",
    "Service",
    "allocate",
    "baselines",
    "load_scenario",
    "upper_bound",
    "violations",
]

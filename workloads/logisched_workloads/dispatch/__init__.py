"""Plan and re-plan vehicle routes, inside the Dispatch class's deadline."""

from logisched import extra

with extra("dispatch"):
    from logisched_workloads.dispatch.clock import read_clock, show_clock
    from logisched_workloads.dispatch.csv_files import read_csv
    from logisched_workloads.dispatch.plan import Plan, Route, Visit
    from logisched_workloads.dispatch.problem import Place, Problem, Stop, Vehicle, example
    from logisched_workloads.dispatch.progress import Progress
    from logisched_workloads.dispatch.replanning import optimize
    from logisched_workloads.dispatch.vrplib_files import read_vrplib

__all__ = [
    "Place",
    "Plan",
    "Problem",
    "Progress",
    "Route",
    "Stop",
    "Vehicle",
    "Visit",
    "example",
    "optimize",
    "read_clock",
    "read_csv",
    "read_vrplib",
    "show_clock",
]

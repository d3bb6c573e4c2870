"""An event simulation of Slurm under a site's config. See docs/simulation.md."""

from logisched.planning.simulation.outcome import Outcome, Summary
from logisched.planning.simulation.run import POLICIES, mixed_load, policies_named, simulate
from logisched.planning.simulation.scenario import Scenario
from logisched.planning.simulation.what_if import WhatIf

__all__ = [
    "POLICIES",
    "Outcome",
    "Scenario",
    "Summary",
    "WhatIf",
    "mixed_load",
    "policies_named",
    "simulate",
]

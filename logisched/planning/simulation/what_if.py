"""Changes to try against a scenario and its load."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from logisched.model.errors import InputError
from logisched.model.site import Site
from logisched.planning.load import LoadJob, scale_peak
from logisched.planning.simulation.scenario import Scenario

MAX_PEAK = 20


@dataclass(frozen=True)
class WhatIf:
    """What differs. The jobs stay the same, but for the copies that `peak` adds."""

    add_racks: int = 0
    peak: float = 1
    """A factor on the arrivals in the four busiest hours of the day."""
    quotas: Mapping[str, int] = field(default_factory=dict)
    """GPU ceilings, by team."""
    site: Site | None = None
    """Another config, on the same racks."""

    def apply(self, scenario: Scenario, load: Sequence[LoadJob]) -> tuple[Scenario, list[LoadJob]]:
        """The scenario and the load as they would then be."""
        if not 0 <= self.peak <= MAX_PEAK:
            raise InputError(f"the peak's factor must be from 0 to {MAX_PEAK}")
        scenario = replace(scenario, site=self.site or scenario.site, topology=scenario.racks)
        if self.add_racks:
            # Without this, each new rack would bring the CPU node that is assumed beside it.
            scenario = replace(scenario, cpu_nodes=scenario.assumed_cpu_nodes)
            scenario = scenario.with_racks(len(scenario.racks.blocks) + self.add_racks)
        teams = {job.team for job in load if job.team}
        for team, gpus in self.quotas.items():
            if team.lower() not in teams:
                known = ", ".join(sorted(teams)[:20]) or "none"
                raise InputError(f"No job of the load is team {team!r}'s. Its teams are: {known}")
            scenario = scenario.with_quota(team.lower(), gpus)
        return scenario, scale_peak(load, self.peak, scenario.seed)

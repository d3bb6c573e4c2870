"""Racks as they are, and a cluster as it might be."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from logisched_cli.output import AsJson, Backend, Cluster, print_json, print_table, progress, say

if TYPE_CHECKING:
    from logisched.planning.simulation import Summary
    from logisched.planning.simulation.outcome import Waits

app = typer.Typer()

_DEFAULT_RACKS = 16
_MARKS = {"busy": "#", "free": ".", "kept": "~", "dead": "x"}
_LEGEND = "# busy   . free   ~ idle, but kept for other jobs   x dead"
_POLICIES = {
    "blind": "ignores racks, so it is the ceiling of occupancy",
    "none": "no segments, so Slurm uses the fewest racks",
    "fixed": "a segment chosen from the job's size",
    "adaptive": "a smaller segment, where that starts the job",
}

TopologyFile = Annotated[
    Path | None, typer.Option("--topology", help="Racks from a topology.conf or topology.yaml.")
]


def _option(text: str, **settings: Any) -> Any:
    return typer.Option(help=text, **settings)


@app.command()
def racks(
    topology: TopologyFile = None,
    as_json: AsJson = False,
    cluster: Cluster = None,
    backend: Backend = None,
) -> None:
    """Draw each rack's nodes, and say what fits now."""
    from logisched import Client
    from logisched.planning.racks import survey_racks
    from logisched.slurm.topology import read_topology

    with Client(cluster=cluster, backend=backend) as client:
        blocks = read_topology(topology) if topology else client.backend.topology()
        survey = survey_racks(blocks, client.backend.nodes())
    if as_json:
        return print_json(asdict(survey))
    rows = []
    for name, nodes in survey.racks.items():
        counts = Counter(nodes.values())
        picture = "".join(_MARKS[state] for state in nodes.values())
        rows.append([name, picture, *(counts[state] for state in _MARKS)])
    print_table(["Rack", "Nodes", *map(str.title, _MARKS)], rows)
    typer.echo(f"{_LEGEND}\n")
    return print_table(["Segment", "Nodes that a job could get now"], survey.fits.items())


@app.command()
def simulate(
    trace: Annotated[
        Path | None, typer.Argument(help="A sacct dump, an SWF file or a CSV; else a seeded mix.")
    ] = None,
    policy: Annotated[
        list[str] | None,
        _option("blind, none, fixed or adaptive. Repeat it; the default is all.", metavar="NAME"),
    ] = None,
    racks: Annotated[int | None, _option("By default the config's, or 16 of 18 nodes.")] = None,
    topology: TopologyFile = None,
    mix: Annotated[str, _option("logistics, philly or large.")] = "logistics",
    days: Annotated[float | None, _option("By default 7, or up to a trace's last job.")] = None,
    jobs: Annotated[int | None, _option("By default 50 for each rack and day.", min=1)] = None,
    load: Annotated[float, _option("What the mix asks for, over what the cluster has.")] = 1.1,
    seed: Annotated[int, _option("Of the mix and of the failures.")] = 0,
    columns: Annotated[
        str | None, _option("sacct's field names, for a dump with no header.")
    ] = None,
    gpus_per_node: Annotated[int, _option("In the racks.", min=1, max=1024)] = 4,
    cpu_nodes: Annotated[
        int | None, _option("By default the config's, or one a rack.", min=0)
    ] = None,
    cpus_per_node: Annotated[int, _option("In the CPU nodes.", min=1, max=1024)] = 64,
    down: Annotated[float, _option("The share of nodes that are dead, on average.")] = 0.02,
    slowdown: Annotated[float, _option("The share of its speed that a split job loses.")] = 0.3,
    add_racks: Annotated[int, _option("What if there were this many more?")] = 0,
    peak: Annotated[float, _option("What if the peak hours had this many times the jobs?")] = 1,
    quota: Annotated[
        list[str] | None, _option("What if a team had this ceiling?", metavar="TEAM=GPUS")
    ] = None,
    try_config: Annotated[Path | None, _option("What if this were the config?")] = None,
    html: Annotated[
        Path | None, _option("Write the monitor's report of the last run here.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Try segment policies and changes to the cluster, side by side."""
    from logisched.config import load_site
    from logisched.model.cluster import Topology
    from logisched.planning import simulation
    from logisched.planning.load import DAY
    from logisched.planning.traces import read_trace
    from logisched.slurm.topology import read_topology
    from logisched.user_files import check_writable, write_file

    if html:  # before the long part
        from logisched.monitor import render_html

        check_writable(html)
        if any(path and path.resolve() == html.resolve() for path in (trace, topology, try_config)):
            raise typer.BadParameter("it would replace an input file", param_hint="--html")
    policies = simulation.policies_named(policy or simulation.POLICIES)
    change = simulation.WhatIf(
        add_racks, peak, _quotas(quota or []), load_site(try_config) if try_config else None
    )
    scenario = simulation.Scenario(
        site=load_site(),
        topology=read_topology(topology) if topology else Topology(),
        gpus_per_node=gpus_per_node,
        cpu_nodes=cpu_nodes,
        cpus_per_node=cpus_per_node,
        down_share=down,
        split_slowdown=slowdown,
        seed=seed,
    )
    if racks is not None or not scenario.racks.blocks:
        scenario = scenario.with_racks(_DEFAULT_RACKS if racks is None else racks)
    seconds = None if days is None else days * DAY

    with progress("Preparing the load") as update:
        if trace:
            arrivals, skipped = read_trace(
                trace, scenario.site, columns.split(",") if columns else None
            )
            arrivals = sorted(arrivals, key=lambda job: job.submit)[:jobs]
            arrivals = [job for job in arrivals if seconds is None or job.submit <= seconds]
            if skipped:
                say(f"Left out {skipped:,} jobs that never ran to an end.")
        else:
            seconds = 7 * DAY if seconds is None else seconds
            arrivals = simulation.mixed_load(scenario, mix, jobs, seconds, load)
        cases = {"": (scenario, arrivals)}
        if change != simulation.WhatIf():
            cases[", what if"] = change.apply(scenario, arrivals)
        summaries = {}
        for name in policies:
            for suffix, case in cases.items():
                update(f"Simulating {len(case[1]):,} jobs: {name}{suffix}")
                outcome = simulation.simulate(*case, name, seconds)
                summaries[name + suffix] = outcome.summary()
    if as_json:
        runs = {name: asdict(summary) for name, summary in summaries.items()}
        # The first run's figures are also at the top, where a caller with one policy looks.
        print_json({"version": 1, **runs[policies[0]], "policy": policies[0], "runs": runs})
    else:
        _show(summaries, len(scenario.racks.blocks), slowdown)
        typer.echo("".join(f"\n{name}: {_POLICIES[name]}" for name in policies))
    if html:
        page = render_html(outcome.report(), f"Simulation: {list(summaries)[-1]}")
        write_file(html, page.encode())
        say(f"Wrote {html}")


def _quotas(settings: list[str]) -> dict[str, int]:
    quotas = {}
    for setting in settings:
        team, _, gpus = (part.strip() for part in setting.partition("="))
        if not gpus.isdecimal() or len(gpus) > 9:
            raise typer.BadParameter(f"{setting!r} is not like research=64", param_hint="--quota")
        quotas[team] = int(gpus)
    return quotas


def _show(summaries: dict[str, "Summary"], racks: int, slowdown: float) -> None:
    runs = list(summaries.values())
    rows = [
        ["Occupancy of working GPUs", *(f"{run.occupancy:.1%}" for run in runs)],
        ["Occupancy of working nodes", *(f"{run.node_occupancy:.1%}" for run in runs)],
        ["Useful throughput", *(f"{run.useful_throughput:.1%}" for run in runs)],
        ["Occupancy of CPU nodes", *(f"{run.cpu_occupancy:.1%}" for run in runs)],
        ["Multi-node starts split", *(f"{run.split_share:.1%}" for run in runs)],
        ["Jobs", *(f"{run.jobs:,}" for run in runs)],
        ["Jobs that cannot run", *(f"{run.refused:,}" for run in runs)],
        ["Preemptions", *(f"{run.preemptions:,}" for run in runs)],
        ["Ended by a dead node", *(f"{run.node_failures:,}" for run in runs)],
        *_wait_rows("size", [run.waits_by_size for run in runs]),
        *_wait_rows("class", [run.waits_by_class for run in runs]),
    ]
    title = (
        f"{racks} racks, assuming that a job split across racks loses {slowdown:.0%} of its speed"
    )
    print_table([" ", *summaries], rows, title)


def _wait_rows(by: str, runs: list[dict[str, "Waits"]]) -> Iterator[list[str]]:
    from logisched.model.units import format_duration

    yield [f"Wait by {by}, P50 / P95", *(" " for _ in runs)]
    for group in dict.fromkeys(group for run in runs for group in run):
        cells = (
            f"{format_duration(round(own.p50))} / {format_duration(round(own.p95))}" if own else ""
            for own in (run.get(group) for run in runs)
        )
        yield [f"  {group}", *cells]

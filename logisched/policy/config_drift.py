"""How the running controller differs from the rendered fragments."""

from collections.abc import Iterator

from logisched.model.cluster import Topology
from logisched.policy import fragments
from logisched.policy.changes import Change
from logisched.policy.layout import Layout
from logisched.slurm.admin import Setup
from logisched.slurm.hostlist import compress, expand

_LISTS = (
    "AccountingStorageEnforce", "AccountingStorageTRES", "AccountingStoreFlags", "AuthInfo",
    "PreemptParameters", "SchedulerParameters",
)  # fmt: skip
# What scontrol shows of a list that a site has not set.
_UNSET = ("", "none", "cpu", "mem", "energy", "node", "billing", "fs/disk", "vmem", "pages")


def config_changes(layout: Layout, setup: Setup) -> Iterator[Change]:
    """Differences that only an administrator who installs the fragments can remove."""
    yield from _settings(layout, setup.config)
    yield from _partitions(layout, setup.partitions)
    if layout.racks:
        yield from _blocks(layout, setup.topology)


def _settings(layout: Layout, config: dict[str, str]) -> Iterator[Change]:
    for name, wanted in fragments.settings(layout).items():
        live = config.get(name, "")
        if not _items(wanted) <= _items(live):  # a site may add parameters of its own to a list
            yield Change(
                "change", "setting", name, f"{live or 'none'} -> {_merged(name, live, wanted)}"
            )
    victims = config.get("PreemptParameters", "")
    if layout.policy.preempt_first != "youngest" and "youngest_first" in _items(victims):
        yield Change("change", "setting", "PreemptParameters", "drop youngest_first")


def _merged(name: str, live: str, wanted: str) -> str:
    """A setting's new value. The fragment replaces a whole list, munge's socket and all."""
    ours = {"youngest_first", *(item.partition("=")[0].lower() for item in wanted.split(","))}
    theirs = [item for item in live.split(",") if item.partition("=")[0].lower() not in ours]
    if name not in _LISTS or not (kept := [item for item in theirs if item.lower() not in _UNSET]):
        return wanted
    return f"{','.join([*kept, wanted])} (write this below the Include, or the rest is lost)"


def _partitions(layout: Layout, partitions: dict[str, dict[str, str]]) -> Iterator[Change]:
    for name, wanted in fragments.partition_settings(layout).items():
        if (live := partitions.get(name)) is None:
            yield Change("add", "partition", name, wanted["Nodes"])
        elif details := [
            f"{key} {live.get(key) or 'none'} -> {value}"
            for key, value in ({"State": "UP", "DefaultTime": "NONE"} | wanted).items()
            if _items(live.get(key, "")) != _items(value)
        ]:
            yield Change("change", "partition", name, "; ".join(details))


def _blocks(layout: Layout, topology: Topology | None) -> Iterator[Change]:
    blocks = topology.blocks if topology else {}
    for name in sorted(blocks.keys() - layout.racks.keys()):
        yield Change("remove", "topology", name)
    for name, nodes in layout.racks.items():
        if name not in blocks:
            yield Change("add", "topology", name, compress(nodes))
        elif set(blocks[name]) != set(nodes):
            detail = f"{compress(blocks[name])} -> {compress(nodes)}"
            yield Change("change", "topology", name, detail)
    if topology and topology.block_size != (size := fragments.block_size(layout)):
        yield Change("change", "topology", "BlockSizes", f"{topology.block_size} -> {size}")


def _items(value: str) -> set[str]:
    """A list, of nodes or of anything else, without regard to order or case."""
    return set(expand(value.lower()))

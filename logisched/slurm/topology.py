"""Blocks, read from `scontrol show topology`, topology.conf or topology.yaml."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from logisched.model.cluster import Topology
from logisched.model.errors import InputError, extra
from logisched.slurm.hostlist import MAX_NAMES, expand
from logisched.user_files import read_bytes

MAX_FILE_BYTES = 4 * 2**20

_SETTING = re.compile(r'(?<!\S)(\w+)\s*=\s*("[^"]*"|(?!\w+=)[^\s,]*(?:,\s*(?!\w+=)[^\s,]+)*)')
_YAML = re.compile(r"^[ \t\[{\"-]*topology\"? *:", re.MULTILINE)
_KEYS = {"blockname", "blocksizes", "switchname", "switches", "ringname", "nodes", "linkspeed"}
_KEYS |= {"aggregatedblock", "blockindex", "blocksize", "level"}  # as scontrol prints them


@dataclass
class _Layout:
    """Named node lists, as a file states them."""

    blocks: list[tuple[str, str]] = field(default_factory=list)
    leaf_switches: list[tuple[str, str]] = field(default_factory=list)
    block_size: str | None = None


def parse_topology(text: str) -> Topology:
    """The base blocks that scontrol prints. Other kinds of topology have none."""
    layout = _parse_settings(text, strict=False)  # a later release may print more
    return _topology(layout.blocks, layout.block_size) if layout.blocks else Topology()


def read_topology(path: Path) -> Topology:
    """The racks in a file: its blocks or, in a tree topology, its leaf switches."""
    data = read_bytes(path, MAX_FILE_BYTES)
    try:
        text = "\n".join(data.decode("utf-8-sig").splitlines())
        layout = _parse_yaml(text) if _YAML.search(text) else _parse_settings(text, strict=True)
        if not any(nodes for _, nodes in layout.blocks or layout.leaf_switches):
            raise InputError("it names no block or leaf switch with nodes")
        if layout.blocks:
            return _topology(layout.blocks, layout.block_size)
        racks = _topology(layout.leaf_switches, None).blocks
        return Topology(racks, max(map(len, racks.values())))
    except UnicodeDecodeError as error:
        raise InputError(f"cannot read {path}: it is not UTF-8 text") from error
    except InputError as error:
        raise InputError(f"cannot read {path}: {error}") from error


def _parse_settings(text: str, *, strict: bool) -> _Layout:
    layout = _Layout()
    lines = "\n".join(line.partition("#")[0].rstrip() for line in text.splitlines())
    for line in lines.replace("\\\n", "").splitlines():
        settings = {key.lower(): value.strip('"') for key, value in _SETTING.findall(line)}
        if strict and (_SETTING.sub("", line).strip() or not settings.keys() <= _KEYS):
            raise InputError(f"{line.strip()[:80]!r} is not like BlockName=r1 Nodes=n[1-18]")
        if "blockname" in settings:
            layout.blocks.append((settings["blockname"], settings.get("nodes", "")))
            layout.block_size = settings.get("blocksize", layout.block_size)
        elif "switchname" in settings and "switches" not in settings:
            layout.leaf_switches.append((settings["switchname"], settings.get("nodes", "")))
        elif strict and settings.keys() == {"nodes"}:
            raise InputError(f"{line.strip()[:80]!r} must be on the line of its block or switch")
        if "blocksizes" in settings:
            layout.block_size = settings["blocksizes"].partition(",")[0]
    return layout


def _parse_yaml(text: str) -> _Layout:
    with extra("planning"):
        import yaml
    try:
        # All values stay text, as in Slurm, and no merge key can blow a small file up.
        topologies = yaml.load(text, yaml.BaseLoader)
        # Partitions choose among several topologies; the racks are in the one with blocks.
        chosen = max(topologies, key=lambda one: ("block" in one, _is_default(one)))
        block, tree = chosen.get("block", {}), chosen.get("tree", {})
        return _Layout(
            [_yaml_entry(one, "block") for one in block.get("blocks", [])],
            [_yaml_entry(one, "switch") for one in tree.get("switches", []) if "nodes" in one],
            _first_size(block.get("block_sizes") or []),
        )
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"it is not valid YAML: {' '.join(str(error).split())}") from error
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            "topology.yaml must be a list of topologies, whose blocks each have `block` and `nodes`"
        ) from error


def _is_default(topology: dict[str, str]) -> bool:
    return topology.get("cluster_default", "").lower() in ("true", "yes")


def _first_size(sizes: str | list[str]) -> str | None:
    listed = sizes if isinstance(sizes, str) else ",".join(sizes)
    return listed.partition(",")[0] or None


def _yaml_entry(entry: dict[str, object], kind: str) -> tuple[str, str]:
    name, nodes = entry[kind], entry.get("nodes", "")
    if entry.keys() - {kind, "nodes", "children"}:
        raise KeyError(kind)
    if not isinstance(name, str) or not isinstance(nodes, str):
        raise TypeError(kind)
    return name, nodes


def _topology(entries: list[tuple[str, str]], block_size: str | None) -> Topology:
    blocks: dict[str, tuple[str, ...]] = {}
    seen: set[str] = set()
    for name, hostlist in entries:
        if len(name.split()) != 1:
            raise InputError(f"a block's name must be one word, not {name[:80]!r}")
        if name in blocks:
            raise InputError(f"block {name} is defined twice")
        blocks[name] = tuple(dict.fromkeys(expand(hostlist)))
        if repeated := seen.intersection(blocks[name]):
            raise InputError(f"node {min(repeated)} is in two blocks")
        seen.update(blocks[name])
        if len(seen) > MAX_NAMES:
            raise InputError(f"a topology may have at most {MAX_NAMES:,} nodes")
    if block_size is None:  # Slurm then takes the size of the first block that has nodes
        block_size = str(next((len(nodes) for nodes in blocks.values() if nodes), 0))
    if not block_size.isdecimal() or len(block_size) > 5 or not int(block_size):
        raise InputError(f"the block size must be from 1 to 99999, not {block_size[:20]!r}")
    return Topology(blocks=blocks, block_size=int(block_size))

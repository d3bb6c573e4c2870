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
_YAML = re.compile(r"^[\s\[{\"-]*topology\"?\s*:", re.MULTILINE)


@dataclass
class _Layout:
    """Named node lists, as a file states them."""

    blocks: list[tuple[str, str]] = field(default_factory=list)
    leaf_switches: list[tuple[str, str]] = field(default_factory=list)
    block_size: str | None = None


def parse_topology(text: str) -> Topology:
    """The base blocks in any of the three formats. Other kinds of topology have none."""
    layout = _parse(text)
    return _topology(layout.blocks, layout.block_size) if layout.blocks else Topology()


def read_topology(path: Path) -> Topology:
    """The racks in a file: its blocks or, in a tree topology, its leaf switches."""
    data = read_bytes(path, MAX_FILE_BYTES)
    try:
        layout = _parse(data.decode("utf-8-sig"))
        if not layout.blocks and not layout.leaf_switches:
            raise InputError("it names no block or leaf switch with nodes")
        return _topology(layout.blocks or layout.leaf_switches, layout.block_size)
    except UnicodeDecodeError as error:
        raise InputError(f"cannot read {path}: it is not UTF-8 text") from error
    except InputError as error:
        raise InputError(f"cannot read {path}: {error}") from error


def _parse(text: str) -> _Layout:
    return _parse_yaml(text) if _YAML.search(text) else _parse_settings(text)


def _parse_settings(text: str) -> _Layout:
    layout = _Layout()
    lines = "\n".join(line.partition("#")[0].rstrip() for line in text.splitlines())
    for line in lines.replace("\\\n", "").splitlines():
        settings = {key.lower(): value.strip('"') for key, value in _SETTING.findall(line)}
        if "blockname" in settings:
            if _SETTING.sub("", line).strip() or len(settings["blockname"].split()) != 1:
                raise InputError(f"{line.strip()[:80]!r} is not like BlockName=r1 Nodes=n[1-18]")
            layout.blocks.append((settings["blockname"], settings.get("nodes", "")))
            layout.block_size = settings.get("blocksize", layout.block_size)
        elif "blocksizes" in settings:
            layout.block_size = settings["blocksizes"].partition(",")[0]
        elif "switchname" in settings and "switches" not in settings:
            layout.leaf_switches.append((settings["switchname"], settings.get("nodes", "")))
    return layout


def _parse_yaml(text: str) -> _Layout:
    with extra("planning"):
        import yaml
    try:
        topologies = yaml.safe_load(text)
        # Partitions choose among several topologies; the racks are in the one with blocks.
        chosen = max(topologies, key=lambda one: ("block" in one, bool(one.get("cluster_default"))))
        block, tree = chosen.get("block", {}), chosen.get("tree", {})
        return _Layout(
            [_yaml_entry(one, "block") for one in block.get("blocks", [])],
            [_yaml_entry(one, "switch") for one in tree.get("switches", []) if "nodes" in one],
            next((str(size) for size in block.get("block_sizes", [])), None),
        )
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"the topology is not valid YAML: {error}") from error
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            "topology.yaml must be a list of topologies, whose blocks each have `block` and `nodes`"
        ) from error


def _yaml_entry(entry: dict[str, object], kind: str) -> tuple[str, str]:
    name, nodes = entry[kind], entry.get("nodes") or ""
    if not isinstance(name, str | int) or not isinstance(nodes, str):
        raise TypeError(kind)
    return str(name), nodes


def _topology(entries: list[tuple[str, str]], block_size: str | None) -> Topology:
    blocks: dict[str, tuple[str, ...]] = {}
    seen: set[str] = set()
    for name, hostlist in entries:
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

import pytest
from hypothesis import given
from hypothesis import strategies as st

from logisched.model.cluster import Topology
from logisched.model.errors import InputError
from logisched.slurm.hostlist import compress, expand
from logisched.slurm.topology import parse_topology, read_topology

TWO_RACKS = Topology({"r1": ("n01", "n02", "n03"), "r2": ("n04", "n05", "n09")}, 2)
SPELLINGS = {
    "conf": "BlockName=r1 Nodes=n[01-03]\nBlockName=r2 Nodes=n[04-05],n09\nBlockSizes=2,4\n",
    "untidy conf": (
        "\ufeff# racks\r\nblocksizes = 2\r\n\r\n  BLOCKNAME=r1\tnodes=n[01-03] # first\r\n"
        'BlockName=r2 \\\r\n  Nodes="n[04,05,09]"'
    ),
    "scontrol": (
        "BlockName=r1 BlockIndex=0 Nodes=n[01-03] BlockSize=2\n"
        "BlockName=r2 BlockIndex=1 Nodes=n[04-05,09] BlockSize=2\n"
        "AggregatedBlock=r[1-2] BlockIndex=2 Nodes=n[01-05,09] BlockSize=4\n"
    ),
    "yaml": """---
- topology: network
  cluster_default: true
  flat: true
- topology: racks
  block:
    block_sizes: [2, 4]
    blocks:
      - block: r1
        nodes: n[01-03]
      - block: r2
        nodes: n[04-05,09]
""",
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_same_blocks(spelling, tmp_path):
    (path := tmp_path / "topology").write_bytes(SPELLINGS[spelling].encode())
    assert read_topology(path) == TWO_RACKS


def test_the_block_size_defaults_to_the_first_block_with_nodes():
    assert parse_topology("BlockName=spare\nBlockName=r1 Nodes=n[1-3]").block_size == 3


@pytest.mark.parametrize("text", ["", "SwitchName=s1 Level=0 LinkSpeed=1 Nodes=n[1-2]"])
def test_a_cluster_without_blocks_has_none(text):
    assert parse_topology(text) == Topology()


@pytest.mark.parametrize(
    ("name", "racks", "nodes", "block_size"),
    [
        ("block_topology.txt", 4, 18, 1),
        ("expected.slinky-dra-block.conf", 12, 8, 8),
        ("expected.slinky-oci-sim-tree.conf", 12, 8, 8),
    ],
)
def test_real_files(shared_data, name, racks, nodes, block_size):
    topology = read_topology(shared_data / "topology" / name)
    assert [len(block) for block in topology.blocks.values()] == [nodes] * racks
    assert topology.block_size == block_size


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("BlockName=rack 1 Nodes=n1", "is not like"),
        ("# empty", "names no block"),
        ("BlockName=a Nodes=n1\nInclude more.conf", "'Include more.conf' is not like"),
        ("BlockName=a Nodes=n1\nBlockName=b Node=n2", "Node=n2' is not like"),
        ("BlockName=a Nodes=n1\nBlockName=b\n  Nodes=n2", "on the line of its block"),
        ("- topology: a\n  block: {blocks: [{block: a, node: n1}]}", "`block` and `nodes`"),
        ("BlockName=a Nodes=n1\nBlockName=a Nodes=n2", "defined twice"),
        ("BlockName=a Nodes=n1\nBlockName=b Nodes=n[1-2]", "n1 is in two blocks"),
        ("BlockName=a Nodes=n1\nBlockSizes=0", "block size"),
        ("BlockName=a Nodes=n[1-3", "brackets"),
        ("BlockName=a Nodes=n[3-1]", "rising range"),
        ("BlockName=a Nodes=n[1-99999999999]", "at most"),
        ("- topology: a\n  block: [", "not valid YAML"),
        ("- topology: a\n  block: {blocks: [7]}", "list of topologies"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(text, message, tmp_path):
    (path := tmp_path / "topology").write_text(text)
    with pytest.raises(InputError, match=message):
        read_topology(path)


def test_a_trees_racks_are_as_large_as_its_largest_leaf(tmp_path):
    (path := tmp_path / "tree").write_text("SwitchName=a Nodes=x1\nSwitchName=b Nodes=n[1-8]")
    assert read_topology(path).block_size == 8


def test_yaml_values_stay_text(tmp_path):
    text = "- topology: t\n  block: {block_sizes: 16, blocks: [{block: 010, nodes: no}]}"
    (path := tmp_path / "topology.yaml").write_text(text)
    assert read_topology(path) == Topology({"010": ("no",)}, 16)


def test_node_lists_keep_padding_and_multiply_ranges():
    assert expand("r[1-2]n[09-10],login") == ["r1n09", "r1n10", "r2n09", "r2n10", "login"]
    assert compress(["n08", "n09", "n10", "n12", "login"]) == "n[08-10,12],login"


@given(st.lists(st.from_regex(r"(a|b-)[0-9]{0,3}", fullmatch=True)))
def test_compressed_names_expand_to_themselves(names):
    assert expand(compress(names)) == names

import pytest

from logisched.slurm.nodes import is_usable, parse_gres, parse_nodes


@pytest.mark.parametrize(
    ("gres", "gpus"),
    [
        ("gpu:4", {"": 4}),
        ("gpu:a100:8(S:1,3,5,7)", {"a100": 8}),
        ("gpu:a:4,gpu:b:2", {"a": 4, "b": 2}),
        ("gpu:(null):3(IDX:0-2)", {"": 3}),
        ("gpu:1g.5gb:7(S:0),shard:a100:16,gpumem:80", {"1g.5gb": 7}),
        ("gpu:a100:0(IDX:N/A)", {}),
        ("(null)", {}),
    ],
)
def test_gres_spellings(gres, gpus):
    assert parse_gres(gres) == gpus


def test_capacity_that_cannot_be_used_is_not_idle():
    usable = ["idle", "mixed-", "ALLOCATED+COMPLETING", "idle~", "idle+cloud+powered_down"]
    unusable = ["idle*", "MIXED+DRAIN", "down", "draining@", "idle+not_responding", "maint"]
    assert [state for state in usable + unusable if is_usable(state)] == usable


def test_a_node_in_three_partitions_is_counted_once():
    name = "a-node-with-25-characters"
    line = (
        f"NodeName={name} CPUAlloc=2 CPUTot=8 AvailableFeatures=a,b Gres=gpu:4 GresUsed=gpu:1 "
        "OS=Linux 6.1 #1 SMP State=MIXED Partitions=compute,x,y Reason=it had Gres=gpu:8"
    )
    [node] = parse_nodes(f"Welcome to cluster 7\n{line}\nNodeName=in-no-partition State=IDLE\n")
    assert node.gpus == {"": 4}
    assert (node.name, node.partitions, node.features) == (name, ("compute", "x", "y"), ("a", "b"))
    assert (node.cpus_allocated, node.cpus, node.gpus_allocated) == (2, 8, {"": 1})


def test_a_real_site_has_its_known_gpus(shared_data):
    rows = map(str.split, (shared_data / "sinfo/sinfo_gres.txt").read_text().splitlines())
    lines = {row[0]: "NodeName={} Gres={} GresUsed={} State={} ".format(*row) for row in rows}
    nodes = parse_nodes("\n".join(f"{line}Partitions=p" for line in lines.values()))
    assert (len(nodes), sum(sum(node.gpus.values()) for node in nodes)) == (298, 664)

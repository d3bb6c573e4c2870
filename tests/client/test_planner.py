from dataclasses import dataclass

import pytest
from hypothesis import given
from hypothesis import strategies as st

from logisched import ConfigError, Dispatch, Fill, InputError, Training, Vision
from logisched.client.planner import plan
from logisched.model.cluster import ClusterFacts, Limits, Node, Topology
from logisched.model.site import Site
from logisched.slurm.options import to_options


@dataclass
class Racks:
    """Eight racks of 18 nodes with 4 GPUs each."""

    site = Site()
    release: tuple = (24, 11)
    blocks: bool = True
    qos: tuple = ("training", "vision", "fill")

    def facts(self, max_age=0):
        partitions = {"research": Limits(minutes=720), "production": Limits()}
        qos = {name: Limits(minutes=10080 if name == "long" else None) for name in self.qos}
        return ClusterFacts(self.release, partitions, qos)

    def nodes(self, max_age=0):
        return [
            Node(f"n{i}", ("research", "production"), gpus={kind: 4}, features=(f"gpumem-{size}g",))
            for i, (kind, size) in enumerate([("a100", 40), ("h100", 80)] * 72)
        ]

    def topology(self):
        racks = {f"r{r}": tuple(f"n{r * 18 + i}" for i in range(18)) for r in range(8)}
        return Topology(racks, 18) if self.blocks else Topology()


def options(spec, **cluster):
    return to_options(plan(spec, Racks(**cluster), 0))


@pytest.mark.parametrize(
    ("gpus", "nodes", "segment"),
    [(64, "16", "16"), (128, "32", "16"), (72, "18", "18"), (48, "12", "6"),
     (76, "19", None), (4, "1", None)],
)  # fmt: skip
def test_gpus_become_nodes_and_a_segment(gpus, nodes, segment):
    planned = options(Training(gpus=gpus))
    assert (planned["nodes"], planned.get("segment"), planned["gres"]) == (nodes, segment, "gpu:4")


@given(st.integers(2, 576))
def test_no_node_is_added_and_every_segment_is_legal(gpus):
    request = plan(Training(gpus=gpus), Racks(), 0)
    assert (request.gpus, request.nodes) == (gpus, -(-gpus // 4))
    assert request.segment is None or (
        request.nodes % request.segment == 0 and request.segment <= 18
    )


@pytest.mark.parametrize("cluster", [{"blocks": False}, {"release": (22, 5)}])
def test_a_segment_is_left_out_where_it_means_nothing(cluster):
    assert "segment" not in options(Training(gpus=64), **cluster)


def test_nodes_alone_means_all_their_gpus():
    assert options(Training(nodes=4))["gres"] == "gpu:4"


def test_gpu_memory_picks_the_features_that_have_enough():
    assert options(Vision(gpu_memory="48GB"))["constraint"] == "gpumem-80g"
    assert options(Vision(gpu_memory="24GB"))["constraint"] == "(gpumem-40g|gpumem-80g)"
    with pytest.raises(InputError, match="gpumem-80g"):
        options(Vision(gpu_memory="96GB"))


def test_fill_is_flexible_and_goes_where_its_gpus_are():
    planned = options(Fill(gpus=1))
    assert (planned["partition"], planned["time"], planned["time-min"]) == ("research", "240", "10")


def test_a_default_time_bends_to_the_partition_and_a_stated_one_does_not():
    assert options(Training())["time"] == "720"
    with pytest.raises(InputError, match="allows 720"):
        options(Training(time="13h"))


def test_a_long_job_may_count_on_one_of_its_partitions_or_on_its_qos():
    assert options(Training(time="13h", partition="research,production"))["time"] == "780"
    assert options(Training(time="7d", qos="long"), qos=["long"])["time"] == "10080"
    with pytest.raises(InputError, match="partition or QoS allows"):
        options(Training(time="8d", qos="long"), qos=["long"])


def test_a_missing_partition_or_qos_says_what_to_do():
    with pytest.raises(ConfigError, match=r"partition 'production-cpu'.*logisched init"):
        options(Dispatch())
    with pytest.raises(ConfigError, match='qos = ""'):
        options(Training(), qos=())
    assert "qos" not in options(Training(qos=""), qos=())

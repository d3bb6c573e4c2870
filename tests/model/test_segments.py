import pytest
from hypothesis import given
from hypothesis import strategies as st

from logisched.model.blocks import FreeBlocks, legal_segments
from logisched.model.cluster import Node, Topology
from logisched.model.errors import InputError, Unsupported
from logisched.model.segments import (
    adaptive_segment,
    check_placement,
    choose_segment,
    free_and_working,
    smaller_segment,
)

TOPOLOGY = Topology({"r1": ("a1", "a2", "a3", "a4"), "r2": ("b1", "b2", "b3", "b4")}, 4)
HEALTHY = FreeBlocks([18] * 8, 18)


def racks(*free):
    return FreeBlocks(free, 18)


@pytest.mark.parametrize(
    ("nodes", "free", "minimum", "size"),
    [
        (8, [18], 1, 8),
        (8, [5, 4, 2], 1, 4),
        (8, [2, 2, 2, 2], 1, 2),
        (8, [2, 2, 2, 2], 4, 8),
        (8, [0, 0], 1, 8),
        (32, [15, 15, 15, 15], 1, 16),
        (12, [18], 10, 12),
        (19, [18, 18], 1, None),
    ],
)
def test_the_adaptive_rule_follows_fragmentation(nodes, free, minimum, size):
    assert adaptive_segment(nodes, racks(*free), HEALTHY, minimum).size == size


def test_dead_nodes_rule_out_a_segment_and_the_reason_says_so():
    choice = adaptive_segment(18, racks(0, 0), working=racks(17, 17))
    assert choice.size == 9
    assert "dead for 18" in choice.reason
    assert adaptive_segment(16, racks(0, 0), working=racks(15, 15)).size == 8


@given(st.integers(2, 128), st.lists(st.integers(0, 18), min_size=8, max_size=8), st.data())
def test_an_adaptive_segment_is_legal_and_never_below_the_minimum(nodes, free, data):
    minimum = data.draw(st.sampled_from(legal_segments(nodes, 18)))
    size = adaptive_segment(nodes, racks(*free), HEALTHY, minimum).size
    if size is None:
        assert minimum == 1
    else:
        assert size in legal_segments(nodes, 18)
        assert size >= minimum
    assert nodes % 16 or size == 16


@pytest.mark.parametrize(
    ("free", "minimum", "size"),
    [([4, 4], 1, 4), ([4, 4], 8, None), ([4, 3], 1, None), ([8, 4, 4], 1, None)],
)
def test_a_smaller_segment_is_offered_only_when_it_starts_the_job(free, minimum, size):
    choice = smaller_segment(8, 8, racks(*free), HEALTHY, minimum)
    assert (choice and choice.size) == size


def test_nodes_that_are_dead_busy_or_promised_are_not_free():
    nodes = [
        Node("a1"),
        Node("a2", state="idle+planned"),
        Node("a3", state="idle+reserved"),
        Node("a4", cpus_allocated=1),
        Node("b1", usable=False),
    ]
    free, working = free_and_working(TOPOLOGY, nodes)
    assert (free.free, working.free) == ([1, 0], [4, 0])
    assert free_and_working(TOPOLOGY, nodes, count_planned=True)[0].free == [2, 0]


@pytest.mark.parametrize(("topology", "release"), [(Topology(), (24, 11)), (TOPOLOGY, (23, 11))])
def test_there_is_no_segment_where_slurm_has_none(topology, release):
    assert choose_segment(4, 4, topology, release, list).size is None


@pytest.mark.parametrize(
    ("nodes", "rule", "minimum", "message"),
    [
        (8, 3, 1, "does not divide"),
        (8, 8, 1, "larger than this cluster's blocks"),
        (8, 2, 4, "below min_segment"),
        (6, "fixed", 4, "cannot be met"),
    ],
)
def test_an_impossible_segment_is_refused_with_its_cause(nodes, rule, minimum, message):
    with pytest.raises(InputError, match=message):
        choose_segment(nodes, rule, TOPOLOGY, (24, 11), list, minimum)


def test_later_releases_take_segments_above_the_block_size():
    assert choose_segment(8, 8, TOPOLOGY, (25, 11), list).size == 8


def test_a_placement_needs_blocks_and_its_release():
    check_placement("exclusive", TOPOLOGY, (24, 11))
    check_placement("spread", TOPOLOGY, (25, 11))
    with pytest.raises(Unsupported, match=r"25\.11 or later"):
        check_placement("consolidated", TOPOLOGY, (25, 5))
    with pytest.raises(Unsupported, match="block topology"):
        check_placement("exclusive", Topology(), (25, 11))

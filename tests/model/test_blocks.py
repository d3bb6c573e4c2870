from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from logisched.model.blocks import FreeBlocks, fixed_segment, legal_segments

free_counts = st.lists(st.integers(0, 18), min_size=1, max_size=12)


@pytest.mark.parametrize(
    ("nodes", "block_size", "segment"),
    [
        (16, 18, 16),
        (144, 18, 16),
        (18, 18, 18),
        (24, 18, 12),
        (17, 18, 17),
        (19, 18, None),
        (12, 18, 6),
        (8, 18, 8),
        (11, 18, None),
        (1, 18, None),
        (16, 4, 4),
        (6, 4, 3),
        (16, 1, None),
    ],
)
def test_the_fixed_rule(nodes, block_size, segment):
    assert fixed_segment(nodes, block_size) == segment


@pytest.mark.parametrize(
    ("free", "nodes", "segment", "placement"),
    [
        ([18, 5, 7, 5], 4, None, {3: 4}),
        ([3, 3, 3], 4, None, None),
        ([18, 9, 4, 18], 21, None, {3: 18, 2: 3}),
        ([10, 10, 10], 21, None, None),
        ([9, 18, 4], 12, 4, {2: 4, 0: 8}),
        ([15, 15, 15], 16, 16, None),
        ([18, 18], 10, 4, None),
    ],
)
def test_placement_takes_the_tightest_blocks(free, nodes, segment, placement):
    assert FreeBlocks(free, 18).place(nodes, segment) == placement


@given(free_counts, st.integers(1, 80), st.data())
def test_segments_are_placed_as_if_one_at_a_time(free, nodes, data):
    segment = data.draw(st.sampled_from(legal_segments(nodes, 18)))
    blocks, left, expected = FreeBlocks(free, 18), list(free), Counter()
    for _ in range(nodes // segment):
        fitting = [block for block, count in enumerate(left) if count >= segment]
        if not fitting:
            expected = None
            break
        tightest = min(reversed(fitting), key=left.__getitem__)
        left[tightest] -= segment
        expected[tightest] += segment

    assert blocks.place(nodes, segment) == expected
    assert blocks.fits(nodes, segment) == (expected is not None)
    assert blocks.usable(segment) == sum(count // segment * segment for count in free)


@given(free_counts, free_counts, st.integers(1, 60))
def test_a_changed_copy_acts_like_a_fresh_index_and_leaves_the_original(before, after, nodes):
    after = (after * len(before))[: len(before)]
    original = FreeBlocks(before, 18)
    changed = original.copy()
    for block, count in enumerate(after):
        changed.add(block, count - before[block])

    assert changed.place(nodes, None) == FreeBlocks(after, 18).place(nodes, None)
    assert original.place(nodes, None) == FreeBlocks(before, 18).place(nodes, None)

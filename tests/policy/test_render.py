import os
import re
import tomllib
from pathlib import Path

import pytest

from logisched import policy
from logisched.model.errors import InputError
from logisched.model.site import Site
from logisched.slurm.topology import parse_topology


def render(classes=None, **fields):
    return policy.render(Site(classes=classes or {}, policy={"cpu_nodes": "cpu[1-3]", **fields}))


@pytest.mark.parametrize(
    ("level", "kill_wait", "interval"),
    [("20s", 5, 1), ("90s", 5, 4), ("5m", 15, 15), ("1h", 30, 30)],
)
def test_the_scheduler_fits_the_tightest_service_level(level, kill_wait, interval):
    classes = {"dispatch": {"service_level": level}, "analytics": {"service_level": "8h"}}
    conf = render(classes)["logisched.conf"]
    assert f"KillWait={kill_wait}\n" in conf
    assert f"bf_interval={interval}," in conf


def test_racks_become_blocks_of_the_full_size():
    topology = parse_topology(render(racks={"a": "g[01-16]", "b": "g[17-34]"})["topology.conf"])
    assert topology.block_size == 18
    assert [len(nodes) for nodes in topology.blocks.values()] == [16, 18]


def test_a_site_without_gpus_gets_nothing_about_them():
    [conf] = render().values()
    assert "gpu" not in conf and "Topology" not in conf
    assert conf.count("PartitionName=") == 2


def test_backfill_can_be_turned_off():
    conf = render(backfill=False)["logisched.conf"]
    assert "sched/builtin" in conf and "bf_" not in conf


def test_saving_replaces_its_own_files(tmp_path):
    policy.save(render(), tmp_path)
    [path] = policy.save(render(kill_wait="7s"), tmp_path)
    assert "KillWait=7" in path.read_text()
    assert list(tmp_path.iterdir()) == [path]


def test_saving_never_replaces_a_file_that_a_person_wrote(tmp_path):
    theirs = tmp_path / "topology.conf"
    theirs.write_text("SwitchName=s0 Nodes=g1\n")
    with pytest.raises(InputError, match="not written by logisched"):
        policy.save(render(racks={"a": "g1"}), tmp_path)
    assert list(tmp_path.iterdir()) == [theirs]
    assert theirs.read_text() == "SwitchName=s0 Nodes=g1\n"


def test_only_victims_without_grace_are_killed_at_once_and_only_where_the_policy_has_nodes():
    managed = Site(policy={"cpu_nodes": "c1"}).policy
    assert [name for name in managed.tiers if managed.kills_at_once(name)] == ["analytics", "fill"]
    assert not Site().policy.kills_at_once("analytics")


def test_the_examples_in_the_manual_render():
    manual = (Path(__file__).parents[2] / "docs/policy.md").read_text()
    examples = re.findall(r"```toml\n(.*?)```", manual, re.DOTALL)
    assert examples
    for toml in examples:
        assert "Nodes=cpu[01-40]" in policy.render(Site(**tomllib.loads(toml)))["logisched.conf"]


def test_everybody_can_read_the_fragments_whatever_the_umask(tmp_path):
    before = os.umask(0o077)
    try:
        [path] = policy.save(render(), tmp_path)
    finally:
        os.umask(before)
    assert path.stat().st_mode & 0o777 == 0o644

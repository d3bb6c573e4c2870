import os
import tomllib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from logisched import ConfigError
from logisched.testing import Setup
from logisched.testing.configuration import configuration_files
from logisched.testing.lend import ID_COUNT, swap_table
from logisched.testing.sharing import is_shareable


def files_for(config):
    return configuration_files(Setup(config=config), "test", 1000)


def test_a_config_inherits_the_nodes_and_users_that_it_leaves_out():
    files = files_for('[classes.rush]\nbase = "dispatch"')
    config = tomllib.loads(files["/etc/logisched/logisched.toml"])
    assert config["classes"] == {"rush": {"base": "dispatch"}}
    assert "BlockName=rack2 Nodes=gpu[5-8]" in files["/etc/slurm/topology.conf"]


def test_a_sites_own_addresses_lead_to_the_mini_cluster():
    files = files_for('[cluster]\nbackend = "ssh"\nssh = { host = "production.invalid" }')
    cluster = tomllib.loads(files["/etc/logisched/logisched.toml"])["cluster"]
    assert (cluster["backend"], cluster["ssh"]) == ("ssh", {"host": "localhost"})


def test_a_config_may_come_through_a_pipe():
    reading, writing = os.pipe()
    with os.fdopen(reading), os.fdopen(writing, "w") as pipe:
        pipe.write('[classes.rush]\nbase = "dispatch"')
        pipe.close()
        files = files_for(Path(f"/dev/fd/{reading}"))
    assert "rush" in files["/etc/logisched/logisched.toml"]


def test_no_folder_that_the_clusters_daemons_write_to_is_shared():
    folders = ["/", "/users", "/users/ada", "/var", "/var/spool/slurm/a", "/var/lib/mysql", "/srv"]
    assert [each for each in folders if is_shareable(Path(each))] == ["/users/ada", "/srv"]


def test_the_nodes_are_those_that_the_policy_names():
    files = files_for('[policy]\nracks = { a = "x[1-2]", b = "y[1-2]" }\ncpu_nodes = "z1"')
    lines = files["/etc/slurm/slurm.conf"].splitlines()
    nodes = {line.split()[0]: line for line in lines if line.startswith("NodeName=")}
    assert list(nodes) == [f"NodeName={name}" for name in ("x1", "x2", "y1", "y2", "z1")]
    assert "gpumem-80g Gres=gpu:h100:4" in nodes["NodeName=y1"]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("[policy", "config: Expected"),
        ("policy = 3", "policy"),
        ('[policy]\nracks = { a = "g[1-4]" }\ncpu_nodes = "n[1-500]"', "holds 100"),
    ],
)
def test_a_config_that_cannot_work_is_refused(config, message):
    with pytest.raises(ConfigError, match=message):
        files_for(config)


@given(st.integers(0, 70_000), st.integers(0, 70_000))
def test_an_id_swap_maps_every_id_once(first, second):
    rows = [tuple(map(int, line.split())) for line in swap_table(first, second).splitlines()]
    assert (first, second, 1) in rows
    for side in (0, 1):
        covered = 0
        for row in sorted(rows, key=lambda row: row[side]):
            assert row[side] == covered
            covered += row[2]
        assert covered == ID_COUNT

import os
import subprocess
import sys

import pytest

from logisched import Analytics, Client, Dispatch
from logisched.client import moves
from logisched.testing import wait_until
from tests.client.helpers import append_line, recorded, running, shell

pytestmark = pytest.mark.login_node

HYBRID = """
default_cluster = "onprem"
[clusters.onprem]
[clusters.cloud]
backend = "ssh"
folder = "~/cloud-state"
python = "{python}"
ssh = {{ host = "localhost", setup = ["export SLURM_CONF={conf}"] }}
classes.dispatch = {{ partition = "cloud", qos = "" }}
"""


@pytest.fixture(scope="module")
def cloud():
    shell("minicluster add-cluster cloud")
    return shell("sudo grep -rl ^ClusterName=cloud /etc/slurm*")


@pytest.fixture
def full(client):
    """Every CPU node is taken by work that Dispatch cannot preempt."""
    return running(client.submit(Dispatch(nodes=3, cpus=8), ["sleep", "600"]))


def where(runs):
    return append_line(
        runs, os.environ["SLURM_CLUSTER_NAME"] + ":" + os.environ["SLURM_JOB_PARTITION"]
    )


def test_an_overflow_job_bursts_to_a_cluster_whose_ids_collide(cloud, full, tmp_path):
    (config := tmp_path / "hybrid.toml").write_text(
        HYBRID.format(python=sys.executable, conf=cloud)
    )
    spec = Dispatch(places=["production-cpu", "@cloud"], burst_after="1s", key="overflow")
    with Client(config=config) as client:
        job = client.submit(spec, where, tmp_path / "runs")
        assert job.result(180) == "cloud:cloud"
        assert job.slurm_id == full.id == "1"
        assert client.submit(spec, where, tmp_path / "runs").id == job.id == "2@onprem"
        child = client.submit(Dispatch(places=["@cloud"]), lambda parent: parent.result(), job)
        assert child.result(180) == "cloud:cloud"  # though it cannot reach the first cluster
    assert Client(config=config).job(job.id).result(60) == "cloud:cloud"
    assert shell("squeue -h -t all -j 2 -o %T") == "CANCELLED"
    assert ((tmp_path / "runs").read_text(), full.status().state) == ("cloud:cloud\n", "RUNNING")


def test_a_chain_stays_on_one_cluster(cloud, tmp_path):
    (config := tmp_path / "hybrid.toml").write_text(
        HYBRID.format(python=sys.executable, conf=cloud)
    )
    with Client(config=config) as client:
        parent = client.submit(Dispatch(places=["@cloud"], begin="1h"), ["true"])
        child = client.submit(Dispatch(after=[parent]), where, tmp_path / "runs")
        parent.release()
        assert child.result(180) == "cloud:cloud"


def test_a_job_bursts_to_another_partition_after_its_driver_has_gone(client, full):
    places = "places=['production-cpu', 'production']"
    argv = [
        "logisched",
        "submit",
        "dispatch",
        "--set",
        places,
        "--set",
        "burst_after=1s",
        "--",
        "true",
    ]
    job_id = subprocess.check_output(argv, text=True).strip()
    wait_until(lambda: shell("squeue -h -t completed -p production -n dispatch"))
    assert client.job(job_id).wait(60).partition == "production"


def test_later_calls_go_to_the_cluster_that_sbatch_names(client, cloud):
    spec = Dispatch(partition="", qos="", options={"clusters": "cloud"})
    job = running(client.submit(spec, ["sleep", "600"]))
    assert job.id.endswith("@cloud")
    Client().job(job.id).cancel()
    assert job.wait(120).state == "CANCELLED"


def test_a_replaced_job_keeps_its_handle_key_and_dependants(client, tmp_path):
    spec = Dispatch(begin="1h", key="replaced")
    job = client.submit(spec, append_line, tmp_path / "runs", "parent")
    child = client.submit(Dispatch(after=[job]), append_line, tmp_path / "runs", "child")
    elsewhere = Client().job(job.id)
    elsewhere.add_done_callback(print)
    assert job.replace(cpus=3)
    assert (recorded(job)["NumCPUs"], recorded(job)["JobState"]) == ("3", "PENDING")
    assert (
        client.submit(spec, append_line, tmp_path / "runs", "parent").slurm_id
        == job.slurm_id
        != job.id
    )
    job.release()
    assert (elsewhere.result(120), child.result(120)) == ("parent", "child")
    assert (tmp_path / "runs").read_text() == "parent\nchild\n"
    assert not job.replace(cpus=2)


@pytest.fixture
def half_replaced(client, monkeypatch):
    """A deferred job whose replacement's maker died before it could fence the old one."""

    def make(with_child):
        job = client.submit(Analytics(begin="1h"), abs, -1)
        child = with_child and client.submit(Analytics(after=[job]), abs, -2)
        with monkeypatch.context() as patch, pytest.raises(SystemExit):
            patch.setattr(moves, "_retire", sys.exit)
            job.replace(cpus=2)
        return client.job(job.id), child

    return make


def test_a_release_finishes_a_replacement_that_was_cut_short(half_replaced):
    job, child = half_replaced(with_child=True)
    job.release()
    assert (job.result(120), child.result(120), job.spec.cpus) == (1, 2, 2)


def test_a_cancelled_replacement_never_takes_a_jobs_place(half_replaced):
    job, _ = half_replaced(with_child=False)
    shell(f"scancel {job._submission.listing['job.1']}")
    assert job.replace(cpus=3)
    job.release()
    assert (job.result(120), recorded(job)["CPUs/Task"]) == (1, "3")

import json
import subprocess
from uuid import uuid4

import pytest

from benchmarks.placement import compare, lone_controller
from logisched import Client, Training
from logisched.model.errors import InputError, Unsupported
from logisched.model.states import State
from logisched.slurm.hostlist import expand
from logisched.testing import wait_until

pytestmark = pytest.mark.login_node


def run(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True)


def racks_of(job):
    nodes = expand(run("squeue", "-h", "-o%N", "-j", job.slurm_id).stdout)
    return sorted((int(name.removeprefix("gpu")) - 1) // 4 for name in nodes)


def running(job):
    wait_until(lambda: job.status().state == State.RUNNING, what=f"job {job.id} to start")
    return job


@pytest.fixture
def client():
    with Client() as client:
        yield client
    wait_until(lambda: all(node.free for node in cleared(client)), what="an empty cluster")


def cleared(client):
    run("scancel", "--me")
    return client.backend.nodes()


@pytest.fixture
def fragmented(client):
    """Two nodes free in each of the two racks of four."""
    for nodes in ("gpu[1-2]", "gpu[5-6]"):
        running(client.submit(Training(gpus=8, options={"nodelist": nodes}), ["sleep", "600"]))


def test_placement_matches_a_controller_of_5004_nodes():
    with lone_controller() as controller:
        cases = list(compare(controller, states=15))
    assert [case for case in cases if case.ours != case.slurms] == []
    assert {case.slurms is None for case in cases} == {True, False}


@pytest.mark.usefixtures("fragmented")
def test_an_adaptive_job_starts_on_fragmented_racks(client):
    spec = Training(gpus=16, segment="adaptive", min_segment=2)
    with pytest.raises(InputError, match="need min_segment"):
        client.plan(Training(gpus=16, segment="adaptive"))
    assert client.plan(spec).notes == ("segment 2: the largest that fits the 4 free nodes",)
    assert client.plan(spec.but(min_segment=4)).segment == 4
    assert racks_of(running(client.submit(spec, ["sleep", "600"]))) == [0, 0, 1, 1]


@pytest.mark.usefixtures("fragmented")
def test_racks_shows_busy_free_and_dead_nodes_and_what_fits():
    run("sudo", "scontrol", "update", "NodeName=gpu8", "State=DRAIN", "Reason=test")
    try:
        survey = json.loads(run("logisched", "racks", "--json").stdout)
        picture = run("logisched", "racks").stdout
    finally:
        run("sudo", "scontrol", "update", "NodeName=gpu8", "State=IDLE")
    assert list(survey["racks"]["rack2"].values()) == ["busy", "busy", "free", "dead"]
    assert survey["fits"] == {"4": 0, "2": 2, "1": 3}
    assert "##.x" in picture


@pytest.mark.usefixtures("fragmented")
def test_a_stuck_job_is_replaced_and_runs_once_with_its_key_and_dependant(client, tmp_path):
    runs = tmp_path / "runs"
    spec = Training(gpus=16, resegment=True, min_segment=2, burst_after="1h", key=uuid4().hex)
    command = ["sh", "-c", f'[ "$SLURM_PROCID" != 0 ] || echo parent >> {runs}']
    stuck = client.submit(spec, command)
    child = client.submit(Training(after=[stuck]), ["sh", "-c", f"echo child >> {runs}"])
    strict = client.submit(spec.but(key=None, min_segment=4, after=[child]), ["true"])
    first_id = stuck.slurm_id
    # Backfill now keeps the free nodes of one rack for the stuck job itself.
    wait_until(lambda: any("planned" in node.state for node in client.backend.nodes()))

    wait_until(stuck.resegment, what="a smaller segment")
    child.result(timeout=120)

    assert runs.read_text().split() == ["parent", "child"]
    assert stuck.slurm_id != first_id
    assert stuck.request.segment == 2
    assert client.submit(spec, command).id == stuck.id
    assert client.job(stuck.id).status().state == State.COMPLETED
    assert not strict.resegment()


def test_an_exclusive_job_keeps_others_off_its_rack(client):
    first = running(client.submit(Training(gpus=8, placement="exclusive"), ["sleep", "600"]))
    second = running(client.submit(Training(gpus=8), ["sleep", "600"]))
    assert racks_of(first) != racks_of(second)


@pytest.mark.parametrize(("placement", "racks"), [("spread", 2), ("consolidated", 1)])
def test_a_later_placement_is_honoured_or_refused(client, placement, racks):
    spec = Training(gpus=16, segment=2, placement=placement)
    if client.backend.facts().release >= (25, 11):
        assert len(set(racks_of(running(client.submit(spec, ["sleep", "600"]))))) == racks
    else:
        with pytest.raises(Unsupported, match=r"25\.11"):
            client.submit(spec, ["true"])

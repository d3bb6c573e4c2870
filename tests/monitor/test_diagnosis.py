from logisched.model.cluster import Node, Topology
from logisched.monitor import analyze
from logisched.monitor.capacity import Capacity
from tests.monitor.helpers import T0, gpu_node, job

RACKS = Topology({"r1": ("n0", "n1", "n2", "n3"), "r2": ("n4", "n5", "n6", "n7")}, block_size=4)


def report_on(taken=(), drained=(), reason="Resources", waited=3600):
    """A 3-node Vision job waits, while Training holds some nodes."""
    nodes = [gpu_node(f"n{n}", 4 * (n in taken), usable=n not in drained) for n in range(8)]
    nodes.append(Node("cpu", ("research-cpu",), cpus=1000))
    held = {"qos": "training", "partition": "research", "gpus": 4, "cpus": 4}
    wanted = {"qos": "vision", "partition": "production", "gpus": 12, "nodes": 3}
    records = [job(n, "RUNNING", start=0, **held) for n in taken]
    records.append(job(9, "PENDING", reason=reason, **wanted))
    return analyze(records, until=T0 + waited, nodes=nodes, topology=RACKS)


def test_high_utilization_points_to_policy_and_names_who_holds_the_nodes():
    [finding] = report_on(taken=range(8)).diagnosis
    assert (finding.job_class, finding.cause) == ("vision", "policy")
    assert "oldest pending job 1h" in finding.text
    assert "GPUs stood at 100% of capacity, 100% of that held by training" in finding.text
    assert "it waits behind less urgent work" in finding.text


def test_only_what_ran_during_the_waits_is_blamed():
    def full(number, qos, start, end, submit=None):
        return job(number, "COMPLETED", start if submit is None else submit, start, end, qos=qos)

    records = [
        *(full(1, "training", 0, 2000), full(2, "vision", 2000, 2001, submit=0)),
        full(3, "fill", 2001, 50_000),
        *(full(4, "training", 50_000, 52_000), full(5, "vision", 52_000, 52_001, submit=50_000)),
    ]
    [finding] = analyze(records).diagnosis
    assert "100% of that held by training" in finding.text


def test_scattered_free_nodes_point_to_fragmentation():
    report = report_on(taken=[0, 1, 4, 5])
    assert report.hardware.fragmentation.free_nodes == {"r1": 2, "r2": 2}
    assert report.hardware.fragmentation.usable_nodes == {1: 4, 2: 4, 4: 0}
    assert report.diagnosis[0].cause == "fragmentation"
    assert "4 nodes are free and a pending job needs 3" in report.diagnosis[0].text


def test_drained_nodes_are_not_idle_and_point_to_capacity():
    report = report_on(taken=[0, 1], drained=range(1, 7))
    assert report.hardware.resources["gpu"] == Capacity(allocated=8, idle=4, unusable=20)
    assert report.diagnosis[0].cause == "capacity"


def test_a_ceiling_is_not_blamed_on_the_nodes():
    assert report_on(reason="AssocGrpGRES").diagnosis[0].cause == "limit"


def test_short_waits_need_no_diagnosis():
    assert report_on(taken=range(8), waited=60).diagnosis == []


def test_gpus_that_no_job_accounts_for_are_still_counted():
    report = analyze([job(1, "RUNNING", start=0, gpus=0)], nodes=[gpu_node("n0", taken=3)])
    assert report.hardware.resources["gpu"].ratio == 0.75
    assert "gpu" not in report.utilization  # rather than a false zero

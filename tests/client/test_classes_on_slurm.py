import os
import signal
import subprocess
import sys
import time

import pytest

import logisched
from logisched import Analytics, Container, Dispatch, Eta, Fill, Training, Vision
from logisched.slurm.hostlist import expand
from logisched.testing import wait_until
from tests.client.helpers import jobs_named, recorded, running, shell

pytestmark = pytest.mark.login_node


def test_each_class_gets_its_partition_qos_and_place_in_line(client):
    expected = {
        Eta: "production",
        Dispatch: "production-cpu",
        Vision: "production",
        Training: "research",
        Analytics: "research-cpu",
        Fill: "research-cpu",
    }
    seen = [recorded(client.submit(cls(begin="1h"), ["true"])) for cls in expected]
    assert [job["Partition"] for job in seen] == list(expected.values())
    assert [job["QOS"] for job in seen] == [cls.__name__.lower() for cls in expected]
    assert [job["Requeue"] for job in seen] == list("000111")
    priorities = [int(job["Priority"]) for job in seen]
    assert priorities == sorted(set(priorities), reverse=True)


def test_a_segmented_job_lands_in_whole_segments(client):
    blocker = running(
        client.submit(Eta(options={"nodelist": "gpu1", "exclusive": True}), ["sleep", "600"])
    )
    job = running(client.submit(Training(gpus=24), ["sleep", "600"]))
    assert job.request.segment == 3
    nodes = expand(job.status().nodes)
    assert [sum(node < "gpu5" for node in nodes), len(nodes)] == [3, 6]
    assert not blocker.done()


def test_a_missing_qos_never_runs_silently(client):
    with pytest.raises(logisched.ConfigError, match="QoS 'urgent'"):
        client.submit(Dispatch(qos="urgent", name="no-qos"), ["true"])
    assert not jobs_named("no-qos")


def test_gpu_type_gpu_memory_and_features_choose_the_nodes(client):
    def node():
        return os.environ["SLURMD_NODENAME"]

    assert client.run(Vision(gpu_type="a100"), node) < "gpu5"
    assert client.run(Vision(gpu_memory="48GB"), node) >= "gpu5"
    assert client.run(Vision(gpu_memory="24GB"), node).startswith("gpu")
    assert client.run(Analytics(features=["himem"]), node) == "himem1"


def test_each_node_runs_a_rank_and_any_ranks_error_fails_the_job(client):
    def work(failing_rank):
        job = logisched.current()
        assert job.rank != failing_rank, "this rank fails"
        return job.rank, job.world_size, job.gpus

    assert client.submit(Training(gpus=8), work, None).result(120) == (0, 2, 4)
    with pytest.raises(AssertionError, match="this rank fails"):
        client.submit(Training(gpus=8), work, 1).result(120)


def test_a_heterogeneous_job_fails_with_any_component(client):
    spec = Analytics(requeue=False, components=[Analytics(cpus=2, requeue=False)])
    fine = client.submit(spec, ["sh", "-c", "echo rank $RANK"])
    broken = client.submit(spec, ["sh", "-c", "exit $RANK"])
    assert fine.wait(180).state == "COMPLETED", fine.logs()
    assert sorted(fine.logs().splitlines()) == ["rank 0", "rank 1"]
    assert jobs_named("analytics").count(f"{fine.id}+1") == 1
    assert broken.wait(180).state == "FAILED"


def test_dependencies_outlive_their_driver(client):
    parent = client.submit(Dispatch(begin="1h"), ["false"])
    with logisched.Client() as driver:
        ids = [
            driver.submit(Dispatch(**{kind: [parent]}), abs, -1).id
            for kind in ("after", "after_failure", "after_any")
        ]
    assert client.job(ids[1]).status().explanation == "it waits for the jobs that it depends on"
    parent.release()
    never, on_failure, always = map(client.job, ids)
    assert (on_failure.result(120), always.result(120)) == (1, 1)
    with pytest.raises(logisched.DependencyFailed, match="ended the wrong way"):
        never.result(120)


def test_run_uses_srun_only_for_plain_work(client):
    def is_batch_job():
        return "BatchFlag=1" in shell("scontrol show job $SLURM_JOB_ID")

    assert not client.run(Dispatch(), is_batch_job)
    assert client.run(Dispatch(key="quick"), is_batch_job)
    assert client.run(Analytics(), is_batch_job)


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_an_attached_run_ends_with_its_caller(ending):
    source = "import time, logisched as l; l.Client().run(l.Dispatch(name='tied'), time.sleep, 600)"
    heed_ctrl_c = "import signal as s; s.signal(s.SIGINT, s.default_int_handler); "
    with subprocess.Popen([sys.executable, "-c", heed_ctrl_c + source], process_group=0) as caller:
        wait_until(lambda: shell("squeue -h -n tied -t running"))
        os.killpg(caller.pid, ending)
    assert wait_until(lambda: not shell("squeue -h -n tied"))


def test_a_job_reads_its_deadline(client):
    before = time.time()
    deadline = client.run(Dispatch(), lambda: logisched.current().deadline)
    assert before + 89 < deadline < time.time() + 91


def test_containers_get_the_image_and_mounts(client, stand_in):
    # Neither runtime works inside an unprivileged container, so these stand-ins print their call.
    stand_in("apptainer", 'echo "$@"')
    stand_in("srun", 'echo "$@"')
    apptainer = Container(image="a b.sif", runtime="apptainer", mounts=["/data:/in"])
    jobs = [
        client.submit(Vision(container=box), ["work"]) for box in (apptainer, Container(image="pt"))
    ]
    assert [job.wait(120).state for job in jobs] == ["COMPLETED"] * 2
    assert jobs[0].logs().startswith("exec --nv --bind ")
    assert jobs[0].logs().endswith(",/data:/in -- a b.sif work\n")
    assert "--container-image=pt --container-mounts=" in jobs[1].logs()
    by_option = client.submit(Vision(container=apptainer, options={"gres": "gpu:2"}), ["work"])
    assert (by_option.wait(120).state, by_option.logs().split()[1]) == ("COMPLETED", "--nv")

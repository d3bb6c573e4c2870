import json
import os
import pty
import re
import signal
import subprocess
import time
from contextlib import suppress

import pytest

from logisched import Analytics, Client
from logisched.config import load_site
from logisched.monitor import Monitor, analyze_dump
from logisched.monitor.report import ONLY_OWN_JOBS
from logisched.slurm.connect import connect
from logisched.testing import wait_until
from tests.monitor.helpers import MANUAL, samples, sbatch, sh, tag, wait_for_state

SITE = """
PartitionName=third Nodes=gpu[1-8]
PartitionName=secret Nodes=cpu1 Hidden=YES
JobAcctGatherType=jobacct_gather/linux
"""
BACKENDS = ["sbatch", "rest"]
real_slurm = pytest.mark.login_node(slurm_conf=SITE)


def access(backend="sbatch"):
    return connect(load_site().connection().model_copy(update={"backend": backend}))


def report(backend="sbatch"):
    return Monitor(access(backend), load_site()).report()


def accounted(job_id, backend="sbatch"):
    def rows():
        records = access(backend).backend.accounting(time.time() - 900, time.time() + 1)
        return [record for record in records if record.id == job_id and record.end]

    return wait_until(rows, what=f"job {job_id} in accounting")[0]


@real_slurm
@pytest.mark.parametrize("backend", BACKENDS)
def test_nodes_and_pending_jobs_count_once_wherever_they_are_listed(backend):
    sbatch("-H -p research,third")
    sbatch("-H -p secret")
    sbatch("-H -p research-cpu --array 0-99%4")
    wait_for_state(sbatch("-p third --gres gpu:h100:3", "sleep 300"), "RUNNING")
    sh("sudo scontrol update NodeName=gpu1 State=DRAIN Reason=test")
    try:
        seen = report(backend)
    finally:
        sh("sudo scontrol update NodeName=gpu1 State=RESUME")
    pending = {
        name: figures.pending for name, figures in seen.partitions.items() if figures.pending
    }
    assert (seen.overall.pending, pending["secret"], pending["research-cpu"]) == (102, 1, 100)
    gpus = seen.hardware.resources["gpu"]
    assert (gpus.allocated, gpus.idle, gpus.unusable) == (3, 25, 4)
    assert seen.hardware.fragmentation.usable_nodes == {1: 6, 2: 4, 4: 0}
    assert (seen.gpu_types["h100"].running, seen.sees_all_jobs) == (1, True)


@real_slurm
@pytest.mark.parametrize("backend", BACKENDS)
def test_a_job_cancelled_while_pending_never_started(backend):
    job_id = sbatch("-H")
    sh(f"scancel {job_id}")
    [queued] = [job for job in access(backend).backend.queue(ended=True) if job.id == job_id]
    for job in (queued, accounted(job_id, backend)):
        assert (job.state, job.start, job.end is None) == ("CANCELLED", None, False)


@real_slurm
@pytest.mark.parametrize("backend", BACKENDS)
def test_a_cancelled_array_and_a_shrunken_job_count_once(backend):
    array = sbatch(f"-p third --comment {tag(backend, 'a')} -H --array 0-9%2")
    wide = sbatch(f"-p third --comment {tag(backend, 'b')} -N2", "sleep 300")
    wait_for_state(wide, "RUNNING")
    monitor = Monitor(access(backend), load_site())
    started = monitor.report().until
    wait_until(lambda: time.time() > started + 1)  # Slurm tells attempts apart by the second
    sh(f"scancel {array}; cd /tmp; scontrol update JobId={wide} NumNodes=1")
    sh(f"rm -f /tmp/slurm_job_{wide}_resize.*")
    monitor.refresh()
    wait_until(lambda: "RESIZING" in sh(f"sacct -DXnP -j {wide} -o State"))
    wait_until(lambda: "CANCELLED" in sh(f"sacct -XnP -j {array} -o State"))
    monitor.refresh()
    reading = monitor.refresh()
    figures = reading.report.classes[backend]
    assert (figures.cancelled, figures.running) == (10, 1)
    assert reading.totals["ended", backend, "cancelled"] == 10
    assert sum(n for key, n in reading.totals.items() if key[:2] == ("waits", backend)) == 1


@real_slurm
def test_odd_names_and_the_users_variables_change_nothing(monkeypatch):
    odd = r"""-J "$(printf 'a|b\nc\377')" --comment "$(printf '\n1|\037\036x')" """
    ids = [sbatch(options, "sleep 300") for options in ("", odd, "")]
    wait_for_state(ids[1], "RUNNING")  # so that it is in the next test's dumps too
    for name, value in {
        "SQUEUE_STATES": "CD",
        "SLURM_TIME_FORMAT": "relative",
        "TZ": "Asia/Tokyo",
    }.items():
        monkeypatch.setenv(name, value)
    queue = access().backend.queue()
    jobs = {job.id: job for job in queue if job.id in ids}
    assert (list(jobs), queue.skipped) == (ids, 0)
    assert (jobs[ids[1]].name, jobs[ids[1]].comment) == ("a|b\nc\ufffd", "\n1|\x1f\x1ex")
    assert abs(jobs[ids[2]].submit - time.time()) < 600


@real_slurm
def test_live_figures_agree_with_every_form_of_dump(tmp_path):
    sbatch("-q analytics --begin now+2", "srun true; exit 3")
    with Client() as client:
        job = client.submit(Analytics(), ["python", "-c", "sum(range(10**7))"])
        job.result(timeout=120)
    wait_until(lambda: not sh("squeue -h"))
    assert accounted(job.id).cpu_seconds > 0

    def figures(report):
        jobs = report.overall
        return jobs.started, jobs.queue_wait_seconds, jobs.completed, jobs.failures, jobs.gpu_hours

    def dumped(options):
        sh(f"sacct --allusers --duplicates --starttime now-1hour {options} > {tmp_path}/dump")
        return figures(analyze_dump(tmp_path / "dump"))

    fields = "-o JobID,State,Eligible,Start,End,NodeList,AllocTRES%80"
    with suppress(TimeoutError):  # accounting lags a little
        wait_until(lambda: dumped(fields) == figures(report()), 20)
    live = figures(report())
    assert figures(report("rest")) == live
    for options in ("-P -o ALL", "--json", fields, f"-p --delimiter=';' {fields}"):
        assert dumped(options) == live, options
    assert json.loads(sh("logisched report --json"))["started"] == live[0]
    documented = re.search(r"TZ=UTC sacct.*?report.html", MANUAL.read_text(), re.DOTALL)[0]
    assert sh(f"cd {tmp_path}; {documented}").splitlines()[2].split()[0] == str(live[0])


@real_slurm
def test_top_redraws_in_a_terminal_and_gives_it_back():
    controller, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(
        ["logisched", "top", "--interval=1s"], stdout=terminal, env=environment
    ) as top:
        os.close(terminal)
        shown = b""
        while shown.count(b"Nodes now") < 2:
            shown += os.read(controller, 65536)
        top.send_signal(signal.SIGINT)
        while b"\x1b[?1049l" not in shown:  # leaves the alternate screen
            shown += os.read(controller, 65536)
    assert top.returncode == 130


@real_slurm
def test_it_says_when_slurm_is_down(daemons):
    daemons("stop", "slurmctld")
    once = subprocess.run(["logisched", "export", "--once"], capture_output=True, text=True)
    metrics = samples(once.stdout)
    assert (once.returncode, metrics["exporter_up", "queue"]) == (75, 0)
    assert all(name.startswith("exporter_") for name, *_ in metrics)
    assert "Traceback" not in once.stderr


@pytest.mark.login_node(slurm_conf="PrivateData=jobs")
@pytest.mark.parametrize("backend", BACKENDS)
def test_a_partial_view_is_not_passed_off_as_the_clusters(backend):
    sh("sudo scancel --user other")  # the clean-up between tests cannot see these either
    mine = sbatch("-q analytics", "sleep 300")
    sbatch("-q analytics -c4", "sleep 300", user="other")
    wait_until(lambda: sh("sudo squeue -h -t R").count("\n") == 2)
    wait_for_state(mine, "RUNNING")
    seen = report(backend)
    assert (seen.overall.running, seen.utilization, seen.diagnosis) == (1, {}, [])
    assert ONLY_OWN_JOBS in seen.notes
    metrics = samples(sh(f"logisched export --once --backend {backend}"))
    assert metrics["exporter_sees_all_jobs",] == 0
    assert metrics["running_jobs", "analytics", "own_jobs"] == 1


@pytest.mark.login_node(accounting=False)
def test_without_accounting_the_queue_tells_how_jobs_ended():
    wait_for_state(sbatch("", "exit 3"), "FAILED")
    seen = report()
    assert (seen.overall.started, seen.overall.failures) == (1, {"failed": 1})
    assert "Accounting has given no records" in seen.notes[0]

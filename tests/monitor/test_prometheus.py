"""A staged load, read back through the mini cluster's own exporter and Prometheus."""

import json
import math
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.error import URLError
from urllib.parse import urlencode
from urllib.request import urlopen

import pytest

from logisched import Client, Eta
from logisched.testing import wait_until
from tests.monitor.helpers import sbatch, sh, wait_for_state

DEPLOY = Path(__file__).parents[2] / "deploy/monitoring"
CONFIG = """
costs = { gpu_hour = 3600, cpu_hour = 0 }
monitor = { long_wait = "1s" }
policy.tiers.training.grace = "0s"
control = { partition = "production", interval = "1s", services.eta.requests_per_replica = 600 }
"""
pytestmark = pytest.mark.login_node(monitoring=True, config=CONFIG)


@contextmanager
def running(*command):
    with subprocess.Popen(command) as process:
        try:
            yield
        finally:
            process.kill()


def query(expression, port=9090):
    url = f"http://127.0.0.1:{port}/api/v1/query?{urlencode({'query': expression})}"
    with urlopen(url) as reply:
        return json.load(reply)["data"]["result"]


def by_class(expression):
    return {row["metric"]["job_class"]: float(row["value"][1]) for row in query(expression)}


def attempts():
    """Slurm's own account of each attempt, read without logisched."""
    text = sh("SLURM_TIME_FORMAT=%s sacct -aXDnP -S now-1hour -o QOS,State,Eligible,Start,End")
    return [line.split("|") for line in text.splitlines()]


@pytest.fixture(scope="module")
def long_job():
    """Use is only measured for jobs that ran a minute, so this one starts first."""
    return sbatch("-q fill -w cpu2", "sleep 61")


def test_a_staged_load_survives_killing_the_exporter_and_slurmdbd(long_job, daemons):
    training = sbatch("-q training -p research -N8 --gpus-per-node 4 --no-requeue", "sleep 300")
    blocker = sbatch("-q analytics -w cpu1 -c8", "sleep 300")
    for job_id in (training, blocker):
        wait_for_state(job_id, "RUNNING")
    waiters = [sbatch("-q analytics -w cpu1", f"exit {code}") for code in (0, 0, 0, 3)]
    wait_until(lambda: by_class("logisched_oldest_pending_seconds").get("analytics", 0) >= 5)
    assert by_class("logisched_pending_jobs")["analytics"] == 4
    wait_until(lambda: query('logisched_utilization_ratio{resource="gpu"} == 1'))

    daemons("kill", "exporter")
    daemons("kill", "slurmdbd")
    sh(f"scancel {blocker}")
    wait_for_state(sbatch("-q vision -p production --gpus 1", "sleep 1"), "COMPLETED")
    wait_for_state(waiters[-1], "FAILED")
    daemons("start", "exporter")
    wait_until(lambda: query('logisched_exporter_up{source="accounting"} == 0'))
    daemons("start", "slurmdbd")
    wait_for_state(sbatch("-q dispatch -p production-cpu"), "COMPLETED")

    wait_until(lambda: sum(end != "Unknown" for qos, *_, end in attempts() if qos != "fill") == 8)
    waits, gpu_seconds = {}, {}
    for qos, _, eligible, start, end in attempts():
        waits.setdefault(qos, []).append(int(start) - int(eligible))
        if gpus := {"training": 32, "vision": 1}.get(qos):
            gpu_seconds[qos] = gpus * (int(end) - int(start))
    assert sorted(waits["analytics"])[1] >= 5

    def ranked(share):
        return {qos: sorted(w)[math.ceil(share * len(w)) - 1] for qos, w in waits.items()}

    expected = {
        "logisched_queue_wait_p50_seconds": ranked(0.5),
        "logisched_queue_wait_p95_seconds": ranked(0.95),
        "logisched_queue_wait_seconds_count": {qos: len(w) for qos, w in waits.items()},
        "logisched_queue_wait_seconds_sum": {qos: sum(w) for qos, w in waits.items()},
        'logisched_ended_attempts_total{state="failed"}': {"analytics": 1},
        'logisched_success_ratio{job_class="analytics"}': {"analytics": 0.75},
        "logisched_preemptions > 0": {"training": 1},
        "round(logisched_preempted_gpu_seconds > 0)": {"training": gpu_seconds["training"]},
        "logisched_cost_per_completed_run > 0": {"vision": gpu_seconds["vision"]},
        "logisched_service_level_ratio": {"dispatch": 1},
    }
    with suppress(TimeoutError):  # the assertion tells more
        wait_until(lambda: all(by_class(name) == values for name, values in expected.items()))
    assert {name: by_class(name) for name in expected} == expected


def test_every_dashboard_query_returns_data_with_the_shipped_settings(long_job, tmp_path):
    panels = json.loads((DEPLOY / "grafana/dashboard.json").read_text())["panels"]
    unanswered = {target["expr"] for panel in panels for target in panel["targets"]}
    for options, command in [("-q dispatch -p production-cpu", "true"), ("-q fill", "exit 1")]:
        sbatch(options, command)
    sbatch("-q analytics -w himem1 -c8", "sleep 300")
    sbatch("-q analytics -w himem1 -c8", "sleep 300")  # waits, and so has a diagnosis
    settings = (DEPLOY / "prometheus.yml").read_text().replace("15s", "2s")
    (tmp_path / "prometheus.yml").write_text(settings)
    (tmp_path / "rules.yml").symlink_to(DEPLOY / "rules.yml")
    files = [f"--config.file={tmp_path}/prometheus.yml", f"--storage.tsdb.path={tmp_path}/data"]
    with (
        running("prometheus", *files, "--web.listen-address=127.0.0.1:9091", "--log.level=warn"),
        Client() as client,
        client.serve(Eta(name="eta", gpus=1), abs) as service,
        running("logisched", "control", "--port=9718"),
    ):

        def answered():
            assert service(-1) == 1
            with suppress(URLError):  # it is still starting
                unanswered.difference_update([each for each in unanswered if query(each, 9091)])
            return not unanswered

        with suppress(TimeoutError):
            wait_until(answered)
    assert not unanswered


def test_promtool_passes_the_metrics_and_the_rules():
    with urlopen("http://127.0.0.1:9717/metrics") as reply:
        metrics = reply.read()
    assert b"logisched_utilization_ratio" in metrics
    subprocess.run(["promtool", "check", "metrics"], input=metrics, check=True)
    sh(f"promtool check config {DEPLOY}/prometheus.yml")
    assert "SUCCESS" in sh(f"promtool test rules {DEPLOY}/rules.test.yml")

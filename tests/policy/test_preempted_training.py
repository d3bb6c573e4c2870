"""Slurm's defaults would hold a job after its fifth graceful preemption."""

import json
import time

import pytest

from logisched import Client, Training, Vision, current
from logisched.testing import wait_until

pytestmark = pytest.mark.login_node

PREEMPTIONS = 7
ONE_NODE = {"nodelist": "gpu1"}


def train(running):
    """Count steps, saving only when told to stop. Returns each attempt's first and last step."""
    job = current()
    checkpoint = job.checkpoints / "spans.json"
    spans = json.loads(checkpoint.read_text()) if checkpoint.exists() else []
    first = step = spans[-1][1] if spans else 0
    while not job.should_stop():
        step += 1
        running.joinpath(str(job.attempt)).touch()
        if job.attempt > PREEMPTIONS:
            return [*spans, [first, step]]
        time.sleep(0.1)
    checkpoint.write_text(json.dumps([*spans, [first, step]]))
    return job.resume_later()


def test_training_checkpoints_and_resumes_through_seven_preemptions(tmp_path):
    with Client() as client:
        training = client.submit(Training(gpus=4, options=ONE_NODE), train, tmp_path)
        for attempt in range(1, PREEMPTIONS + 1):
            wait_until(tmp_path.joinpath(str(attempt)).exists, what=f"attempt {attempt}")
            client.submit(Vision(options=ONE_NODE), ["true"]).result(timeout=120)
        spans = training.result(timeout=120)
    assert len(spans) == PREEMPTIONS + 1
    assert all(first < last for first, last in spans)
    assert [first for first, _ in spans] == [0, *(last for _, last in spans[:-1])]

import io
import itertools
import json
import subprocess

import pytest

import logisched
from logisched import Client, Training, Vision
from logisched.testing import wait_until
from logisched_workloads.training import Recipe, example, train

pytestmark = pytest.mark.login_node

STEPS, PAUSE = 60, 25


def train_with_a_pause(paused):
    """The real job, except that its first attempt waits at one step for Slurm's notice."""
    job = logisched.current()
    should_stop, steps = job.should_stop, itertools.count()

    def wait_for_notice():
        if next(steps) == PAUSE and job.attempt == 1:
            paused.touch()
            wait_until(should_stop, timeout=300, what="the preemption notice")
        return should_stop() and job.rank == 1  # rank 0 has to hear of it from rank 1

    job.should_stop = wait_for_notice
    return train(example(), Recipe(steps=STEPS))


def test_preempted_training_ends_with_the_weights_of_an_undisturbed_run(tmp_path):
    import torch

    command = f"logisched train --example --nodes 2 --steps {STEPS} --json --weights calm.pt"
    calm = subprocess.run(command.split(), cwd=tmp_path, stdout=subprocess.PIPE, check=True)
    assert json.loads(calm.stdout).items() >= {"ranks": 2, "resumed_from": 0}.items()

    paused = tmp_path / "paused"
    with Client() as client:
        job = client.submit(Training(nodes=2, gpus=2), train_with_a_pause, paused)
        wait_until(paused.exists, what="the training to get under way")
        client.submit(Vision(gpus=32), ["true"]).result(timeout=200)
        forecast = job.result(timeout=200)
    assert job.request.segment == 2
    assert (forecast.ranks, forecast.resumed_from) == (2, PAUSE)
    weights = torch.load(io.BytesIO(forecast.weights))
    torch.testing.assert_close(weights, torch.load(tmp_path / "calm.pt"), rtol=0, atol=1e-6)

    # Two ranks share out the very batches that one would train on.
    alone = torch.load(io.BytesIO(train(example(), Recipe(steps=STEPS)).weights))
    torch.testing.assert_close(weights, alone, rtol=0, atol=1e-3)

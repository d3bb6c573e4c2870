import sys
from datetime import date
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

import logisched
from logisched.model.errors import InputError
from logisched.runtime.context import ResumeLater, RunningJob
from logisched_workloads.training import History, Recipe, example, read_history, train


@pytest.fixture(autouse=True)
def job(monkeypatch, tmp_path):
    monkeypatch.setenv("LOGISCHED_JOB_CHECKPOINTS", str(tmp_path))
    job = RunningJob()
    job.cpus = 1
    monkeypatch.setattr(logisched, "current", lambda: job)
    return job


@pytest.fixture
def from_csv(tmp_path):
    def read(rows):
        (tmp_path / "demand.csv").write_text("Day,SKU,Qty\n" + rows)
        return read_history(tmp_path / "demand.csv")

    return read


def test_order_lines_add_up_and_a_day_without_any_is_zero(from_csv):
    history = from_csv("2025-03-03,b,4\n2025-03-01,a,1\n2025-03-01,a,2.5\n")
    assert (history.items, history.next_day) == (["a", "b"], date(2025, 3, 4))
    assert history.demand.tolist() == [[3.5, 0, 0], [0, 0, 4]]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("2025-03-02,a,-1", "line 3: demand must be"),
        ("2025-03-02,,1", "line 3: item has no value"),
        ("2025-03-02,A,1", "line 3: items 'A' and 'a' look alike"),
        ("2052-03-02,a,1", "mistyped date"),
    ],
)
def test_a_bad_row_is_refused_with_its_cause(from_csv, row, message):
    with pytest.raises(InputError, match=message):
        from_csv(f"2025-03-01,a,1\n{row}\n")


def test_a_short_history_is_refused():
    with pytest.raises(InputError, match="needs 42 days of history, and there are 41"):
        train(example(days=41))


def test_the_forecast_beats_repeating_last_week():
    forecast = train(example(), Recipe(steps=300))
    assert forecast.error < 0.9 * forecast.baseline_error
    assert forecast.first_day == date(2024, 12, 31)
    tuesday, *_, sunday, _ = np.sum(list(forecast.demand.values()), axis=0)
    assert sunday < tuesday / 2


def test_held_out_days_do_not_reach_the_weights():
    history, changed = example(days=42), example(days=42)
    changed.demand[:, -7:] *= 5
    assert train(history, Recipe(steps=5)).weights == train(changed, Recipe(steps=5)).weights


@pytest.mark.parametrize("ending", ["notice", "kill"])
def test_an_interrupted_run_ends_with_the_same_weights(job, monkeypatch, ending):
    history, recipe = example(), Recipe(steps=40)
    undisturbed = train(history, recipe)

    answers = iter([False] * 15 + [True] * (ending == "notice"))  # then StopIteration, as a kill
    with monkeypatch.context() as patch, pytest.raises((ResumeLater, StopIteration)):
        patch.setattr(job, "should_stop", lambda: next(answers))
        train(history, recipe if ending == "notice" else Recipe(steps=40, checkpoint_seconds=0))
    resumed = train(history, recipe)
    assert resumed.resumed_from == (15 if ending == "notice" else 14)
    assert resumed.weights == undisturbed.weights


def test_training_outlasts_a_full_disk(job, monkeypatch):
    history, recipe = example(), Recipe(steps=5, checkpoint_seconds=0)
    with monkeypatch.context() as patch:
        full = Mock(side_effect=OSError(28, "No space left on device"))
        patch.setattr(sys, "stdout", Mock(write=full))
        patch.setattr(Path, "replace", full)
        forecast = train(history, recipe)
    assert not any(job.checkpoints.iterdir())
    assert forecast.weights == train(history, recipe).weights


def test_a_damaged_checkpoint_is_named(job):
    history, recipe = example(), Recipe(steps=2, checkpoint_seconds=0)
    train(history, recipe)
    [checkpoint] = job.checkpoints.iterdir()
    checkpoint.write_bytes(checkpoint.read_bytes()[:999])
    with pytest.raises(InputError, match=f"{checkpoint.name} is damaged"):
        train(history, recipe)


def test_a_job_without_gpus_leaves_the_nodes_own_alone(job, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    job.job_id, job.gpus = "7", 0
    from logisched_workloads.devices import use_allocation

    assert use_allocation().type == "cpu"


def test_an_item_without_demand_is_forecast_none_and_its_name_stays_text(tmp_path):
    history = History(["=cmd()"], date(2025, 1, 1), np.zeros((1, 42), dtype=np.float32))
    train(history, Recipe(steps=3, horizon=1)).save(tmp_path / "forecast.csv")
    assert (tmp_path / "forecast.csv").read_text() == "date,item,demand\n2025-02-12,'=cmd(),0.0\n"

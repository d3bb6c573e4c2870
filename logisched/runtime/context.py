"""What running work can learn about its own job."""

import math
import os
import signal
import tempfile
import threading
import time
from functools import cache, cached_property
from pathlib import Path
from typing import NoReturn


class ResumeLater(BaseException):
    """Unwinds a function that has saved its work. `except Exception` does not catch it."""


class RunningJob:
    """The job that this process is part of. Outside a job, it describes a lone first attempt."""

    def __init__(self) -> None:
        env = os.environ
        self.job_id: str | None = env.get("SLURM_JOB_ID")
        self.attempt = int(env.get("SLURM_RESTART_COUNT", 0)) + 1
        self.rank = int(env.get("RANK", 0))
        self.local_rank = int(env.get("LOCAL_RANK", 0))
        self.world_size = int(env.get("WORLD_SIZE", 1))
        self.cpus = int(env.get("SLURM_CPUS_PER_TASK", 1) if self.job_id else os.cpu_count() or 1)
        visible = [gpu for gpu in env.get("CUDA_VISIBLE_DEVICES", "").split(",") if gpu]
        self.gpus = int(env.get("SLURM_GPUS_ON_NODE", 0)) if self.job_id else len(visible)
        """How many GPUs the job has on this node."""
        self.deadline = _number("LOGISCHED_JOB_DEADLINE")
        """When the class's service level promises a result, in epoch seconds."""
        self.ends_at = _number("SLURM_JOB_END_TIME")
        """When Slurm's time limit ends this attempt, in epoch seconds."""
        if not self.ends_at and (limit := _number("LOGISCHED_JOB_TIME")):  # before Slurm 23.02
            self.ends_at = time.time() + limit
        self.told_to_stop = False
        self.item: int | None = None  # of a map
        self._listening = False
        end = self.ends_at or math.inf
        self._stop_at = end - (
            _number("LOGISCHED_JOB_SAVE_TIME") or min(60, (end - time.time()) / 5)
        )

    @property
    def checkpoints(self) -> Path:
        """A private folder that all ranks share, and that later attempts find as it was left."""
        self._task_folder.mkdir(mode=0o700, exist_ok=True)
        folder = self._task_folder / str("" if self.item is None else self.item)
        folder.mkdir(mode=0o700, exist_ok=True)
        return folder

    @cached_property
    def _task_folder(self) -> Path:
        return Path(os.environ.get("LOGISCHED_JOB_CHECKPOINTS") or tempfile.mkdtemp())

    def should_stop(self) -> bool:
        """Whether to save now, because the job is being preempted or is near its time limit.

        The first call from the main thread turns SIGTERM into this notice. Work that never asks
        has nothing to save, so it dies at once and does not hold up the job that preempts it.
        """
        if not self._listening and threading.current_thread() is threading.main_thread():
            self._listening = True
            if self.job_id and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
                signal.signal(signal.SIGTERM, self._take_notice)
        return self.told_to_stop or self.short_of_time()

    def short_of_time(self) -> bool:
        """Whether the time limit is no more than `save_time` away."""
        return time.time() >= self._stop_at

    def resume_later(self) -> NoReturn:
        """End this attempt unfinished. A class with `requeue` runs the function again."""
        raise ResumeLater

    def _take_notice(self, *_: object) -> None:
        self.told_to_stop = True


@cache
def current() -> RunningJob:
    """The job that this code runs in."""
    return RunningJob()


def _number(variable: str) -> float | None:
    return float(value) if (value := os.environ.get(variable)) else None

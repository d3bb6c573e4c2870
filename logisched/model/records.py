"""What is known of a job, whether from Slurm, a saved dump or a simulation."""

from typing import NamedTuple

from logisched.model.states import State


class JobRecord(NamedTuple):
    """One attempt of one job. Times are epoch seconds, and what is unknown is None or empty."""

    id: str  # "12", "12_3", "12+1", or a pending array's "12_[4-9]"; "@west" names a cluster
    state: State
    name: str = ""
    user: str = ""
    account: str = ""
    partition: str = ""
    qos: str = ""
    cluster: str = ""
    comment: str = ""  # see model/tag.py
    submit: float | None = None
    eligible: float | None = None
    start: float | None = None  # None if it never started
    end: float | None = None  # None until it has ended
    time_limit: float | None = None  # seconds
    nodes: int | None = None
    cpus: int | None = None
    gpus: int | None = None
    gpu_type: str = ""
    memory_mib: int | None = None
    node_list: str = ""
    reason: str = ""
    exit_code: int | None = None  # as a shell would give it: 128 + N for signal N
    step_exit_code: int | None = None  # the worst of its steps
    restarts: int = 0
    # How many array tasks a pending row stands for. It hides tuple.count, which nobody needs.
    count: int = 1  # type: ignore[assignment]
    # Measured use, where Slurm accounts for it
    cpu_seconds: float | None = None
    peak_memory_mib: float | None = None  # of its hungriest step, over all tasks
    gpu_utilization: float | None = None  # in GPUs: 1.5 is one and a half GPUs kept busy

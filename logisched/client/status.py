"""How a job stands, and the error that explains how it ended."""

from collections.abc import Sequence
from dataclasses import dataclass

from logisched.model import errors
from logisched.model.reasons import HELD_STATES, explain_reason
from logisched.model.states import State

_ENDINGS: dict[State, tuple[type[errors.JobError], str]] = {
    State.TIMEOUT: (errors.JobTimedOut, "it reached its time limit; ask for more `time`"),
    State.OUT_OF_MEMORY: (errors.JobOutOfMemory, "it ran out of memory; ask for more `memory`"),
    State.CANCELLED: (errors.JobCancelled, "it was cancelled"),
    State.PREEMPTED: (errors.JobPreempted, "it was preempted, and not requeued"),
    State.NODE_FAIL: (errors.NodeLost, "one of its nodes failed"),
    State.BOOT_FAIL: (errors.NodeLost, "one of its nodes failed to boot"),
    State.DEADLINE: (errors.DeadlineMissed, "it was still pending at its deadline"),
    State.LOST: (errors.JobLost, "it left no outcome, and Slurm has none for it"),
}
NEVER_SATISFIED = "DependencyNeverSatisfied"
_WAITING = (State.PENDING, *HELD_STATES)
GOES_ON = "The work goes on"
_MOST_NAMED = 50


@dataclass(frozen=True, slots=True)
class Status:
    """A job at one moment. Times are epoch seconds."""

    id: str
    state: State
    job_class: str | None = None
    name: str = ""
    slurm_id: str = ""  # differs from `id` once the job was replaced
    exit_code: int | None = None
    reason: str = ""  # Slurm's word
    attempt: int = 1
    partition: str = ""
    nodes: str = ""
    submitted: float | None = None
    started: float | None = None
    ended: float | None = None

    @property
    def blocked(self) -> bool:
        """Whether it is pending for a reason that waiting will not clear."""
        return self.state in _WAITING and explain_reason(self.reason).blocked

    @property
    def explanation(self) -> str:
        """Why it waits, or why it failed, in plain words."""
        if self.state in _WAITING or self.reason == NEVER_SATISFIED:
            return explain_reason(self.reason).text
        if self.state == State.FAILED:
            return f"it failed with exit code {self.exit_code}" if self.exit_code else "it failed"
        return _ENDINGS[self.state][1] if self.state in _ENDINGS else ""

    def error(self, log_tail: str) -> errors.JobError:
        """The error for a job that ended without success."""
        kind = _ENDINGS[self.state][0] if self.state in _ENDINGS else errors.JobFailed
        if self.reason == NEVER_SATISFIED:
            kind = errors.DependencyFailed
        return kind(f"Job {self.id} ({self.name}): {self.explanation}", self.id, log_tail)


def going_on(ids: Sequence[str]) -> str:
    """What to tell someone who has stopped waiting for these jobs."""
    if len(ids) > _MOST_NAMED:
        return f"{GOES_ON} in {len(ids):,} jobs; `logisched list` shows them."
    return f"{GOES_ON}; `logisched cancel {' '.join(ids)}` ends it."

"""Job states, in Slurm's words."""

from enum import StrEnum


class State(StrEnum):
    """A job's state. A word that a later Slurm invents is kept, and is not final."""

    PENDING = "PENDING"
    CONFIGURING = "CONFIGURING"
    RUNNING = "RUNNING"
    SUSPENDED = "SUSPENDED"
    COMPLETING = "COMPLETING"
    REQUEUED = "REQUEUED"
    COMPLETED = "COMPLETED"
    FAILED = "FAILED"
    CANCELLED = "CANCELLED"
    TIMEOUT = "TIMEOUT"
    OUT_OF_MEMORY = "OUT_OF_MEMORY"
    NODE_FAIL = "NODE_FAIL"
    BOOT_FAIL = "BOOT_FAIL"
    PREEMPTED = "PREEMPTED"
    DEADLINE = "DEADLINE"
    LOST = "LOST"  # ours: Slurm has forgotten the job, and it left no outcome

    @classmethod
    def _missing_(cls, value: object) -> "State":
        word = str(value).strip().upper().partition(" ")[0].rstrip("+")  # "CANCELLED by 123"
        if word in cls.__members__:
            return cls[word]
        unknown = str.__new__(cls, word)
        unknown._name_ = unknown._value_ = word
        return unknown

    @property
    def final(self) -> bool:
        """Whether this attempt is over."""
        return self in FINAL_STATES


FINAL_STATES = frozenset(
    {
        State.COMPLETED,
        State.FAILED,
        State.CANCELLED,
        State.TIMEOUT,
        State.OUT_OF_MEMORY,
        State.NODE_FAIL,
        State.BOOT_FAIL,
        State.PREEMPTED,
        State.DEADLINE,
        State.LOST,
    }
)

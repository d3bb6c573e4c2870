"""A job inside the simulator, and each of its attempts to run."""

from dataclasses import dataclass

from logisched.model.states import State
from logisched.planning.load import LoadJob


@dataclass(frozen=True, slots=True)
class ClassRules:
    """What the site's config says about one job class."""

    qos: str
    priority: int
    preempts: tuple[str, ...]
    """QoS names, those that go first in front."""
    grace: float
    requeue: bool
    min_segment: int
    stuck_after: float
    """How long a job waits before a smaller segment is tried."""


@dataclass(slots=True, eq=False)
class SimJob:
    """A job from its submission to its end. A slot is a GPU, or a CPU on the CPU nodes."""

    id: int
    spec: LoadJob
    rules: ClassRules
    nodes: int
    slots: int
    """On each node."""
    racks: int
    """The most racks that it can span at full speed."""
    limit: float
    remaining: float
    """Seconds of work left, at full speed."""
    submit: float
    """Like Slurm's, it is reset by a requeue."""
    eligible: float
    segment: int | None = None

    @property
    def rank(self) -> tuple[int, float, int]:
        """Its place in the queue: by priority, then by age."""
        return -self.rules.priority, self.submit, self.id


@dataclass(slots=True, eq=False)
class Attempt:
    """One stay of a job on its nodes."""

    job: SimJob
    nodes: list[int]
    by_rack: list[tuple[int, list[int]]]
    submit: float
    eligible: float
    start: float
    end: float
    deadline: float
    """When its time limit runs out, which is all that the scheduler knows of its end."""
    split: bool
    kept: float
    """Seconds of work, at full speed, that it leaves behind."""
    state: State = State.RUNNING

    @property
    def wait(self) -> float:
        """How long it stood in the queue."""
        return self.start - self.eligible

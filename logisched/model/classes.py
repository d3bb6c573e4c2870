"""Job classes: what kind of work this is, and what it needs."""

import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Annotated, Any, Literal, Protocol, Self

from pydantic import (
    AfterValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    ValidationInfo,
    model_validator,
)

from logisched.model.base import Arguments
from logisched.model.units import Size, Span, exact_text, parse_duration, seconds

RESOLVED = "resolved"


class HasId(Protocol):
    """A job's handle."""

    @property
    def id(self) -> str: ...


def _job_ids(jobs: Any) -> tuple[str, ...]:
    if isinstance(jobs, str | int) or hasattr(jobs, "id"):
        jobs = [jobs]
    if not isinstance(jobs, Iterable):
        raise ValueError("give jobs or their ids")
    return tuple(dict.fromkeys(str(getattr(job, "id", job)) for job in jobs))


def _moment(value: object) -> datetime | timedelta:
    if isinstance(value, str) and re.match(r"\d{4}-\d\d-\d\d", value):
        value = datetime.fromisoformat(value)
    if not isinstance(value, datetime):
        return parse_duration(value)
    if not 1970 < value.year < 2200:
        raise ValueError(f"the year {value.year} is out of range")
    return value.astimezone()


def _moment_text(moment: datetime | timedelta) -> str:
    return moment.isoformat() if isinstance(moment, datetime) else exact_text(moment)


def _text(value: str) -> str:
    if "\0" in value:
        raise ValueError("cannot hold a NUL character")
    return value


Text = Annotated[str, AfterValidator(_text)]
Count = Annotated[int, Field(ge=1, le=1_000_000)]
Gpus = Annotated[int, Field(ge=0, le=1_000_000)]
Jobs = Annotated[Sequence[HasId | str], PlainValidator(_job_ids), PlainSerializer(list)]
Moment = Annotated[
    datetime | timedelta | str, PlainValidator(_moment), PlainSerializer(_moment_text)
]
Variable = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
Word = Annotated[str, Field(pattern=r"^[\w.-]+$")]


class Container(Arguments):
    """An image to run the work in. It must hold the interpreter, for a function."""

    image: Text
    runtime: Literal["pyxis", "apptainer"] = "pyxis"
    mounts: Sequence[Text] = ()  # "source:target"; the job folder and workdir are always mounted


class Planned(Arguments):
    """Hands a job to `logisched control`, which picks its start and, within limits, its size."""

    priority: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 1
    min_gpus: Count | None = None  # `gpus` is the largest size
    max_wait: Span = "12h"  # it starts by then, even with no controller


class JobClass(Arguments):
    """All that Slurm needs to know of a job. Subclass it, or a built-in class, for your own.

    A value passed here beats `[classes.NAME]` in logisched.toml, which beats the class's default.
    """

    class_name: Word | None = None  # by default, the Python class's name in snake case
    name: Text | None = None
    key: Annotated[Text, Field(min_length=1)] | None = None  # one key, one job
    retry_failed: bool = False  # if the key's job has failed, submit a new one

    # Where it runs, and what it is promised
    partition: Text | None = None
    gpu_partition: Text | None = None  # used instead when the job asks for GPUs
    qos: Text | None = None  # "" for a cluster that has none
    account: Text | None = None
    reservation: Text | None = None
    nice: Annotated[int, Field(ge=0)] | None = None
    service_level: Span | None = None  # a result within this long of submission
    if_late: Literal["run", "end"] = "run"  # when it is still pending by then
    places: Sequence[Text] = ()  # "partition", "partition@cluster" or "@cluster", in order
    burst_after: Span = "1m"  # how long to wait in one place

    # What it needs
    cpus: Count | None = None  # per task
    memory: Size | None = None  # per node
    memory_per_gpu: Size | None = None
    gpus: Gpus = 0  # over all nodes
    gpu_type: Word | None = None
    gpu_memory: Size | None = None  # at least this much on each GPU
    features: Sequence[Word] = ()
    nodes: Count | None = None  # by default, the fewest that hold the GPUs
    tasks_per_node: Count = 1
    replicas: Count = 1  # of a service
    components: Sequence["JobClass"] = ()  # further parts of a heterogeneous job

    # How it lies on the racks
    segment: Count | Literal["fixed", "adaptive"] | None = None
    min_segment: Count | None = None  # the fewest nodes that must share a rack
    placement: Literal["spread", "consolidated", "exclusive"] | None = None
    resegment: bool = False  # a stuck job may be replaced by one with a smaller segment

    # When it runs
    time: Span | None = None
    min_time: Span | None = None  # backfill may shorten `time` to this
    save_time: Span | None = None  # it is told to stop this long before its time limit
    begin: Moment | None = None  # a date and time, or a delay such as "2h"
    planned: Planned | None = None
    requeue: bool = False  # it may be preempted, and then runs again
    borrow: bool = False  # it may use reserved nodes while they stand idle
    after: Jobs = ()  # once all of these have succeeded
    after_failure: Jobs = ()
    after_any: Jobs = ()

    # What surrounds it
    env: Mapping[Variable, Text] = Field(default={}, repr=False)
    setup: Sequence[Text] = ()  # bash lines, such as "module load cuda"
    python: Text | None = None
    container: Container | None = None
    workdir: Text | None = None
    log: Text | None = None  # a Slurm filename pattern; by default, in the job's folder
    pin_source: bool = True  # later edits to its source do not change what it runs
    options: Mapping[str, Text | int | bool] = {}  # further sbatch options, by long name

    @model_validator(mode="after")
    def _check(self, info: ValidationInfo) -> Self:
        if info.context == RESOLVED:  # defaults have been filled in, and may look like a clash
            return self
        given = self.model_fields_set
        if self.memory and self.memory_per_gpu and {"memory", "memory_per_gpu"} <= given:
            raise ValueError("give memory or memory_per_gpu, not both")
        if self.nodes and "gpus" in given and 0 < self.gpus < self.nodes:
            raise ValueError(f"{self.gpus} GPUs cannot be spread over {self.nodes} nodes")
        if self.planned and self.begin is not None:
            raise ValueError("give begin or planned, not both")
        if self.planned and (self.planned.min_gpus or 1) > self.gpus:
            raise ValueError("a planned job needs gpus, and no fewer than its min_gpus")
        if self.time and self.save_time and seconds(self.save_time) >= seconds(self.time):
            raise ValueError("save_time must be shorter than time")
        return self

    @classmethod
    def default_name(cls) -> str:
        """The name under which the config and the metrics know this class."""
        return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", cls.__name__).lower()

    @property
    def label(self) -> str:
        """The name of this job's class."""
        return self.class_name or self.default_name()

    def but(self, **changes: Any) -> Self:
        """A validated copy with some fields changed."""
        given = {name: getattr(self, name) for name in self.model_fields_set}
        return type(self)(**given | changes)


class Eta(JobClass):
    """Real time. It has the top QoS, preempts batch work and is never preempted."""

    partition: Text | None = "production"
    qos: Text | None = "eta"
    time: Span | None = "1h"


class Dispatch(JobClass):
    """Near real time: a result within 90 s, on CPU nodes, where it preempts Analytics and Fill."""

    partition: Text | None = "production-cpu"
    qos: Text | None = "dispatch"
    service_level: Span | None = "90s"
    time: Span | None = "5m"


class Vision(JobClass):
    """Near real time on GPUs, where it preempts Training and Fill."""

    partition: Text | None = "production"
    qos: Text | None = "vision"
    gpus: Gpus = 1
    time: Span | None = "15m"


class Training(JobClass):
    """Batch work on many GPUs, kept together in segments. It is requeued when preempted."""

    partition: Text | None = "research"
    qos: Text | None = "training"
    gpus: Gpus = 1
    segment: Count | Literal["fixed", "adaptive"] | None = "fixed"
    time: Span | None = "24h"
    requeue: bool = True


class Analytics(JobClass):
    """Batch work on CPU or high-memory nodes. It is requeued when preempted."""

    partition: Text | None = "research-cpu"
    qos: Text | None = "analytics"
    time: Span | None = "1h"
    requeue: bool = True


class Fill(JobClass):
    """Leftovers: the lowest priority, a flexible time limit, and the first to be preempted."""

    partition: Text | None = "research-cpu"
    gpu_partition: Text | None = "research"
    qos: Text | None = "fill"
    time: Span | None = "4h"
    min_time: Span | None = "10m"
    requeue: bool = True
    borrow: bool = True


BUILT_IN: dict[str, type[JobClass]] = {
    cls.default_name(): cls for cls in (Eta, Dispatch, Vision, Training, Analytics, Fill)
}

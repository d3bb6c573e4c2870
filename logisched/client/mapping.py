"""`map`: many calls as few arrays, within the site's limits."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from logisched.client.cluster import Cluster
from logisched.client.fingerprint import fingerprint
from logisched.client.job import Job
from logisched.client.planner import limits, plan
from logisched.client.submission import Submission
from logisched.client.submitter import submit
from logisched.client.work import Call, Calls
from logisched.model.classes import JobClass
from logisched.model.errors import InputError, LogischedError, MapError, QueueFull
from logisched.model.units import Timeout, seconds, timeout_seconds

R = TypeVar("R")
FEWEST_TASKS = 16
TASK_SECONDS = 600
ROOM_CHECK = 2  # seconds between tries at a full queue
_ITEMS_GO_ON = "{} items were submitted, and go on: see `logisched list`."


def items_per_task(spec: JobClass, count: int) -> int:
    """Items with a stated `time` fill ten minutes; others share about the square root of tasks."""
    pack = math.ceil(count / max(FEWEST_TASKS, math.isqrt(count)))
    if spec.time and "time" in spec.model_fields_set:
        pack = min(pack, int(TASK_SECONDS // seconds(spec.time)))
    return max(1, pack)


def submit_arrays(
    cluster: Cluster,
    spec: JobClass,
    function: Callable[..., R],
    calls: Sequence[Call],
    pack: int | None,
    handle: Callable[[Submission, int, int], Job[R]],
) -> list[Job[R]]:
    """A handle for each call. While the user's queue is full, this waits for room."""
    if pack is not None and pack < 1:
        raise InputError("pack must be 1 or more")
    pack, most = _fit(cluster, spec, pack or items_per_task(spec, len(calls)))
    identity = fingerprint((function, calls)) if spec.key else ""
    jobs: list[Job[R]] = []
    tasks, last_progress = most, time.monotonic()
    while (start := len(jobs)) < len(calls):
        keyed = (
            spec.model_copy(update={"key": f"{spec.key}#{start}"}) if spec.key and start else spec
        )
        chunk = calls[start : start + tasks * pack]
        try:
            submission = submit(cluster, keyed, Calls(function, chunk, pack, identity))
        except KeyboardInterrupt as interrupt:
            interrupt.add_note(_ITEMS_GO_ON.format(start))
            raise
        except LogischedError as error:
            if not all(job.done() for job in jobs):
                last_progress = time.monotonic()
            if (
                isinstance(error, QueueFull)
                and time.monotonic() - last_progress < cluster.family.patience
            ):
                tasks = max(1, math.ceil(len(chunk) / pack) // 2)
                time.sleep(ROOM_CHECK if len(chunk) <= pack else 0)
                continue
            if not jobs:
                raise
            raise MapError(
                f"Items {start} and later were not submitted; the earlier ones go on. {error}",
                jobs,
                {start: error},
            ) from error
        record = submission.record
        assert record is not None
        try:
            jobs += [handle(submission, item // record.pack, item) for item in range(record.items)]
        except KeyboardInterrupt as interrupt:
            interrupt.add_note(_ITEMS_GO_ON.format(start + record.items))
            raise
        tasks, last_progress = min(most, tasks * 2), time.monotonic()
    return jobs


def in_order(jobs: Sequence[Job[R]], left: Callable[[], float | None]) -> Iterator[R]:
    """Results up to the first failure; then, once all have ended, a `MapError` with the rest."""
    errors: dict[int, BaseException] = {}
    for position, job in enumerate(jobs):
        if error := job.exception(left()):
            errors[position] = error
        elif not errors:
            yield job.result()
    if errors:
        first = min(errors)
        message = f"{len(errors)} of {len(jobs)} items failed; item {first}: {errors[first]!r}"
        raise MapError(message, jobs, errors) from errors[first]


def countdown(timeout: Timeout) -> Callable[[], float | None]:
    """A function that says how much of a timeout is left."""
    start, limit = time.monotonic(), timeout_seconds(timeout)
    return lambda: None if limit is None else max(0, start + limit - time.monotonic())


def _fit(cluster: Cluster, spec: JobClass, pack: int) -> tuple[int, int]:
    """The items in a task and the tasks in an array that the site allows."""
    if cluster.is_local:
        return pack, 1000
    request, facts = plan(spec, cluster, time.time()), cluster.facts()
    if not facts.max_array_size:
        raise InputError("This cluster allows no job arrays (MaxArraySize=0), which map needs")
    allowed = limits(request, facts)
    if allowed.minutes and request.minutes and "time" in spec.model_fields_set:
        pack = max(1, min(pack, allowed.minutes // request.minutes))
    return pack, min(facts.max_array_size, allowed.queued_jobs or facts.max_array_size)

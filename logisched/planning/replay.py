"""Replaying a load on a real cluster."""

import time
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

from logisched import Client, Job
from logisched.planning.load import LoadJob


def sleep_for(entry: LoadJob) -> tuple[Any, ...]:
    """The work of a job that only holds its nodes."""
    return (["sleep", f"{entry.duration:.2f}"],)


def replay(
    client: Client,
    load: Sequence[LoadJob],
    on_submit: Callable[[Job[Any]], None] = lambda _: None,
    work: Callable[[LoadJob], tuple[Any, ...]] = sleep_for,
    **settings: Any,
) -> list[Job[Any]]:
    """Submit each job at its time, counted from now, and return once the last is submitted.

    `work` gives what `client.submit` takes after the class, and `settings` are job-class fields for
    every job. A job's team is its account only if the site's policy has that team. A replay that is
    interrupted cancels its jobs.
    """
    began = time.monotonic()
    jobs = []
    try:
        for entry in sorted(load, key=lambda entry: entry.submit):
            spec = client.site.job_class(entry.job_class, **_fields(entry, client) | settings)
            time.sleep(max(0, began + entry.submit - time.monotonic()))
            jobs.append(client.submit(spec, *work(entry)))
            on_submit(jobs[-1])
    except BaseException:
        client.cancel(jobs)  # nobody else has their handles
        raise
    return jobs


def _fields(entry: LoadJob, client: Client) -> dict[str, Any]:
    account = {"account": entry.team} if entry.team in client.site.policy.teams else {}
    return {
        "gpus": entry.gpus,
        "cpus": entry.cpus,
        "time": timedelta(seconds=entry.limit),
        **account,
    }

"""A Prefect flow whose task can be retried without submitting its Slurm job again.

Run it with `python examples/prefect_flow.py FOLDER`, after `pip install prefect`.
"""

import json
import sys
from pathlib import Path

from prefect import flow, task
from prefect.runtime import flow_run

from logisched import Analytics, Client

PARCELS = {"north": [12, 30, 9, 21], "south": [28, 17, 6]}


def total_weight(kilograms: list[int]) -> int:
    """The work. It runs on the cluster."""
    return sum(kilograms)


@task(retries=5, retry_delay_seconds=2)
def weigh(depot: str, outbox: Path) -> int:
    """Run a job and publish its result. Either half may fail, and Prefect then repeats both."""
    # The key is the same in every try, so a retry joins the job, whether it is queued, running or
    # finished. Only a job that has itself failed is submitted again.
    job_class = Analytics(name=f"weigh-{depot}", key=f"{flow_run.id}-{depot}", retry_failed=True)
    with Client() as client:
        total = client.submit(job_class, total_weight, PARCELS[depot]).result()
    (outbox / f"{depot}.json").write_text(json.dumps({"kilograms": total}))
    return total


@flow
def weigh_depots(outbox: Path) -> int:
    """One job for each depot, side by side."""
    futures = [weigh.submit(depot, outbox) for depot in PARCELS]
    return sum(future.result() for future in futures)


if __name__ == "__main__":
    print(weigh_depots(Path(sys.argv[1])))

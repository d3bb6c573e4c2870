"""A daily pipeline: a map, a job that needs all of its results, and an alert if that fails.

Run it with `python examples/pipeline.py Leeds Hull`. Add Atlantis to see a failure handled.
"""

import sys
from datetime import date

from logisched import Analytics, Client, DependencyFailed, Job

PARCELS = {"Leeds": [12, 30, 9, 21], "Hull": [28, 17, 6]}


def weigh(depot: str) -> int:
    """One item of the map."""
    return sum(PARCELS[depot])


def add_up(weights: list[Job[int]]) -> int:
    """It reads the map's results on the cluster, so the chain outlives this program."""
    return sum(job.result() for job in weights)


def main(depots: list[str]) -> int:
    """With keys, a second run on the same day joins the first one's jobs."""
    run = f"{date.today()}-{'-'.join(depots)}"
    with Client() as client:
        weights = client.submit_map(Analytics(key=f"weigh-{run}"), weigh, depots)
        total = client.submit(Analytics(key=f"total-{run}", after=weights), add_up, weights)
        alert = client.submit(
            Analytics(key=f"alert-{run}", after_failure=[total]), ["echo", "No total today"]
        )
        try:
            print(f"Job {total.id}: {total.result()} kg")
        except DependencyFailed:
            for depot, job in zip(depots, weights, strict=True):
                if error := job.exception():
                    print(f"{depot} failed: {error!r}")
            alert.wait()
            print(alert.logs(), end="")
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or list(PARCELS)))

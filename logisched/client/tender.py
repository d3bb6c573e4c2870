"""A detached process that bursts or resegments pending jobs after their driver has gone."""

import pickle
import subprocess
import sys
import time
from concurrent.futures import Future

from logisched.client import lookup, moves
from logisched.client.cluster import Clusters
from logisched.client.submission import Submission
from logisched.client.watcher import SUSTAINED_POLL, Watcher
from logisched.model.site import Site


def hand_over(clusters: Clusters, submissions: list[Submission]) -> None:
    """Start a tender for those of these jobs that may still have to move."""
    if not (ids := [each.id for each in submissions if moves.may_still_move(each)]):
        return
    home = clusters.home
    site = Site.model_construct(**dict(clusters.site))  # without its cache of the driver's classes
    orders = (site, home.name, home.connection.backend, home.connection.folder, ids)
    tender = subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    assert tender.stdin is not None
    with tender.stdin:
        pickle.dump(orders, tender.stdin)
    tender.returncode = 0  # it is meant to outlive us, so Popen need not warn


def main() -> None:
    """Watch the jobs until each has started, ended or reached its last place."""
    site, name, backend, folder, ids = pickle.load(sys.stdin.buffer)
    clusters, watcher = Clusters(site, None, 600, name, backend, folder), Watcher()
    submissions = [submission for submission, _ in lookup.by_ids(clusters, ids)]
    for submission in submissions:
        watcher.watch(submission, (None, None, Future()))
    while any(map(moves.may_still_move, submissions)):
        time.sleep(SUSTAINED_POLL)
    watcher.finish_moves()


if __name__ == "__main__":
    main()

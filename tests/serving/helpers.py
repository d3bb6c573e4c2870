import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from logisched.testing import wait_until


def queued(name, states="PENDING,RUNNING"):
    command = ["squeue", "--noheader", "--format=%i", f"--name={name}", f"--states={states}"]
    return subprocess.check_output(command, text=True).split()


def ready_jobs(service):
    return {replica.job_id for replica in service.status().replicas}


@contextmanager
def under_load(call, *, callers=8, at_least=1, pause=0.0):
    """Yields the replies of callers that run throughout the block. Any failed call is raised."""
    replies, over = [], threading.Event()

    def keep_calling():
        while not over.is_set() or len(replies) < at_least:
            replies.append(call())
            over.wait(pause)

    with ThreadPoolExecutor(callers) as threads:
        running = [threads.submit(keep_calling) for _ in range(callers)]
        try:
            wait_until(lambda: replies or running[0].done())
            yield replies
        finally:
            over.set()
    for caller in running:
        caller.result()

"""1,000 submissions through lost replies, killed drivers and restarts, guarded and not."""

import itertools
import logging
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks.harness import Figure, move_to_login_node, report
from logisched import Client, Dispatch, as_completed
from logisched.client.retry import retrying
from logisched.testing import wait_until
from logisched_cli.output import say

JOBS, DRIVERS = 1000, 8
RESTART_EVERY = 8  # seconds

# The real sbatch does the work. The first call for a job meets the fault that its number draws.
FAULTY_SBATCH = r"""#!/bin/bash
number=$(grep -oP -m1 'job-name=job\K\d+' <<< "$*")
mkdir "$RUN/tried/$number" 2>/dev/null || exec /usr/bin/sbatch "$@"
script=$(cat)
send() { /usr/bin/sbatch "$@" <<< "$script"; }
note() { echo "$1" >> "$RUN/faults"; }
case $((number * 37 % 100)) in
    [0-9] | 1[01]) send "$@" > /dev/null && note "reply lost after acceptance" ;;
    1[2-4]) (sleep 3; send "$@" && note "accepted late") &> /dev/null & ;;
    1[56]) send "$@" > /dev/null && note "driver killed after acceptance"; kill -9 $PPID ;;
    17) note "driver killed before sending"; kill -9 $PPID ;;
    *) send "$@"; exit ;;
esac
echo "sbatch: error: Batch job submission failed: Socket timed out on send/recv operation" >&2
exit 1
"""


def drive(run: Path, guarded: bool, share: int) -> None:
    """Submit one driver's jobs, going on from where it was killed, and then wait for them."""
    logging.getLogger("logisched").setLevel(logging.ERROR)  # outages are the point here
    client, progress = Client(patience="5m"), run / f"driver-{share}"
    progress.touch()
    # After a crash, Slurm may hold a finished job's CPU until its time limit, so that is short.
    work = [
        (
            Dispatch(name=f"job{number}", key=f"{run.name}-{number}", time="1m"),
            f"echo {number} >> {run}/ran",
        )
        for number in range(share, JOBS, DRIVERS)
    ]
    for spec, line in work[len(progress.read_text()) :]:
        if guarded:
            client.submit(spec, ["sh", "-c", line])
        else:  # the same request and the same retries, with no look-up, claim or key
            request = replace(client.plan(spec), script=f"#!/bin/sh\n{line}", log="/dev/null")
            retrying(partial(client.backend.submit, request), 300)
        with progress.open("a") as file:
            file.write(".")
    if guarded:
        jobs = [client.submit(spec, ["sh", "-c", line]) for spec, line in work]
        for job in as_completed(jobs, 900):
            assert job.wait().state == "COMPLETED", job.wait()


def resume_drained_nodes() -> int:
    """After a crash, Slurm may launch a running job again, and then drains that job's node."""
    listing = ["sinfo", "--noheader", "--Node", "--states=drain", "--format=%N"]
    nodes = set(subprocess.check_output(listing, text=True).split())
    if nodes:
        resume = ["scontrol", "update", f"NodeName={','.join(nodes)}", "State=RESUME"]
        subprocess.run(["sudo", *resume], check=True)
    return len(nodes)


def fault_run(guarded: bool) -> list[Figure]:
    run = Path(tempfile.mkdtemp(dir=Path.home()))
    (run / "tried").mkdir()
    (run / "sbatch").write_text(FAULTY_SBATCH)
    (run / "sbatch").chmod(0o755)
    env = os.environ | {"RUN": str(run), "PATH": f"{run}:{os.environ['PATH']}"}

    def keep_driving(share: int) -> None:
        code = f"from benchmarks.faults import *; drive(Path('{run}'), {guarded}, {share})"
        while exit_code := subprocess.run([sys.executable, "-c", code], env=env).returncode:
            assert exit_code == -9, "a driver failed by itself"

    say(f"Submitting with the guard {'on' if guarded else 'off'}")
    restarts = drained = 0
    outages = itertools.cycle([("kill", "slurmctld"), ("kill", "slurmdbd"), ("stop", "slurmctld")])
    with ThreadPoolExecutor(DRIVERS) as pool:
        drivers = [pool.submit(keep_driving, share) for share in range(DRIVERS)]
        while wait(drivers, RESTART_EVERY).not_done:
            drained += resume_drained_nodes()
            if len(os.listdir(run / "tried")) < JOBS:  # noqa: PTH208
                action, daemon = next(outages)
                subprocess.run(["minicluster", action, daemon], check=True)
                subprocess.run(["minicluster", "start", daemon], check=True)
                restarts += 1
        for driver in drivers:
            driver.result()
    time.sleep(5)  # for the last late arrivals
    queue = ["squeue", "--noheader"]
    wait_until(lambda: not (resume_drained_nodes() or subprocess.check_output(queue)), timeout=900)

    runs = Counter((run / "ran").read_text().split())
    faults = Counter((run / "faults").read_text().splitlines())
    lost, twice = JOBS - len(runs), sum(count > 1 for count in runs.values())
    if not guarded:
        return [Figure("Guard off: lost", lost), Figure("Guard off: run twice", twice, at_least=1)]
    in_doubt = sum(count for fault, count in faults.items() if "after acceptance" in fault)
    return [
        *(Figure(f"Faults: {fault}", count) for fault, count in sorted(faults.items())),
        Figure("Faults between acceptance and reply", in_doubt, at_least=100),
        Figure("Restarts of slurmctld and slurmdbd", restarts, at_least=3),
        Figure("Nodes that Slurm drained, and that were resumed", drained),
        Figure("Guard on: lost", lost, at_most=0),
        Figure("Guard on: run twice", twice, at_most=0),
    ]


def main() -> int:
    move_to_login_node()
    return report(f"{JOBS:,} submissions under faults", [*fault_run(True), *fault_run(False)])


if __name__ == "__main__":
    sys.exit(main())

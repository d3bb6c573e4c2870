import random
import subprocess
from collections import Counter
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from logisched.model.cluster import Node, Topology
from logisched.model.errors import NeverSent
from logisched.model.records import JobRecord
from logisched.model.states import State
from logisched.model.tag import Tag
from logisched.testing import wait_until

MANUAL = Path(__file__).parents[2] / "docs/monitoring.md"
T0 = 1_700_000_000


def job(number, state="COMPLETED", submit=0, start=None, end=None, eligible=None, **fields):
    """An attempt whose times are seconds after T0. By default it is eligible at once."""
    times = {"submit": submit, "eligible": submit if eligible is None else eligible}
    times |= {"start": start, "end": end}
    moments = {name: T0 + offset for name, offset in times.items() if offset is not None}
    return JobRecord(str(number), State(state), **{"cpus": 1, "nodes": 1, **moments, **fields})


def tag(job_class, token="ab", requested=0):
    return str(Tag(job_class, token, T0 + requested))


def gpu_node(name, taken=0, **fields):
    sizes = {"cpus": 4, "cpus_allocated": taken, "gpus": {"a100": 4}}
    return Node(name, ("production", "research"), gpus_allocated={"a100": taken}, **sizes, **fields)


def mixed_jobs(count=60):
    rng = random.Random(1)
    jobs = []
    for number in range(count):
        submit = number * 9000
        start = submit + rng.randrange(5000)
        qos = rng.choice(["dispatch", "training", "analytics"])
        state = rng.choice(["COMPLETED"] * 6 + ["FAILED", "OUT_OF_MEMORY", "CANCELLED"])
        sizes = {"cpus": 8, "gpus": 4 * (qos == "training"), "memory_mib": 2048}
        place = {"qos": qos, "partition": "research", "account": "maps"}
        end = start + rng.randrange(60, 20000)
        jobs.append(job(100 + number, state, submit, start, end, **sizes, **place))
    return jobs


def samples(text):
    """Metrics as {(name, *label values in the order of their names): value}."""
    return {
        (sample.name.removeprefix("logisched_"), *(v for _, v in sorted(sample.labels.items()))): (
            sample.value
        )
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


class StagedSlurm:
    """A backend and a clock that a test sets by hand, for spans that cannot be waited out."""

    def __init__(self):
        self.now = T0
        self.queued, self.accounted, self.machines = [], [], []
        self.down, self.calls = set(), Counter()

    def clock(self):
        return self.now

    def queue(self, *, ended=False):
        return self._answer("queue", self.queued)

    def nodes(self):
        return self._answer("nodes", self.machines)

    def topology(self):
        return Topology()

    def accounting(self, since, until):
        return self._answer("accounting", [r for r in self.accounted if since <= r.end <= until])

    def _answer(self, source, rows):
        self.calls[source] += 1
        if source in self.down:
            raise NeverSent("Connection refused")
        return list(rows)


def sh(command):
    return subprocess.run(command, shell=True, check=True, stdout=subprocess.PIPE).stdout.decode()


def sbatch(options, command="true", user="user"):
    sender = "" if user == "user" else f"sudo -u {user} "
    return sh(
        f"{sender}sbatch --parsable -D /tmp -o /dev/null -t5 {options} --wrap '{command}'"
    ).strip()


def wait_for_state(job_id, state):
    wait_until(lambda: sh(f"squeue -h -t all -j {job_id} -o %T").strip() == state, what=state)

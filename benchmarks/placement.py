"""Block placement against a real slurmctld that holds 5,004 nodes and no slurmd."""

import getpass
import os
import random
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import Figure, move_to_login_node, report
from logisched.model.blocks import FreeBlocks, Placement, legal_segments
from logisched.slurm.hostlist import compress, expand
from logisched.testing import wait_until
from logisched_cli.output import say

RACKS, RACK_SIZE, STATES = 278, 18, 1000
NODES = RACKS * RACK_SIZE
ALL_NODES = f"n[0-{NODES - 1}]"
JOB_SIZES = (1, 2, 3, 4, 6, 8, 12, 16, 17, 18, 19, 20, 24, 32, 36, 40, 48, 64, 72, 128, 256, 512)


class Case(NamedTuple):
    """One job in one state of the cluster, as each side placed it. None is a refusal."""

    nodes: int
    segment: int | None
    ours: Placement | None
    slurms: Placement | None


class Controller:
    """The commands that shape and question a controller with the given slurm.conf."""

    def __init__(self, conf: Path) -> None:
        self.environment = {**os.environ, "SLURM_CONF": str(conf)}
        self._free = set(range(NODES))

    def run(self, *command: str, check: bool = True) -> subprocess.CompletedProcess[str]:
        """Run one of Slurm's commands against it."""
        return subprocess.run(
            command, env=self.environment, capture_output=True, text=True, check=check
        )

    def leave_free(self, free: set[int]) -> None:
        """Drain all but these nodes."""
        for state, nodes in (("DRAIN", self._free - free), ("IDLE", free - self._free)):
            if names := compress(f"n{node}" for node in sorted(nodes)):
                self.run("scontrol", "update", f"NodeName={names}", f"State={state}", "Reason=test")
        self._free = free

    def place(self, nodes: int, segment: int | None) -> Placement | None:
        """The nodes that it would take from each rack."""
        options = [f"--nodes={nodes}", *([f"--segment={segment}"] if segment else [])]
        reply = self.run("sbatch", "--test-only", "--exclusive", *options, "--wrap=:", check=False)
        if chosen := re.search(r"on nodes (\S+)", reply.stderr):
            return Counter(int(name[1:]) // RACK_SIZE for name in expand(chosen[1]))
        if not re.search("not available|nodes are busy", reply.stderr):
            raise RuntimeError(f"neither a placement nor a refusal: {reply.stderr}")
        return None


@contextmanager
def lone_controller() -> Iterator[Controller]:
    """A controller of its own, beside the login node's."""
    with tempfile.TemporaryDirectory() as folder:
        conf = Path(folder, "slurm.conf")
        conf.write_text(
            f"ClusterName=oracle\nSlurmctldHost=login(localhost)\nSlurmctldPort=16817\n"
            f"SlurmUser={getpass.getuser()}\nStateSaveLocation={folder}\n"
            f"SlurmctldPidFile={folder}/pid\nSlurmctldDebug=quiet\nMailProg=/bin/true\n"
            "MessageTimeout=100\nSelectType=select/cons_tres\nTopologyPlugin=topology/block\n"
            # Nodes that are powered down can be chosen, and are never asked to answer.
            "SuspendProgram=/bin/true\nResumeProgram=/bin/true\nSuspendTime=600\n"
            f"NodeName={ALL_NODES} NodeHostname=localhost Port=[20000-{19999 + NODES}]"
            " State=CLOUD\n"
            "PartitionName=all Nodes=ALL Default=YES\n"
        )
        blocks = (
            f"BlockName=r{first} Nodes=n[{first}-{first + RACK_SIZE - 1}]\n"
            for first in range(0, NODES, RACK_SIZE)
        )
        Path(folder, "topology.conf").write_text(f"{''.join(blocks)}BlockSizes={RACK_SIZE}\n")
        controller = Controller(conf)
        with subprocess.Popen(["slurmctld", "-D"], env=controller.environment) as daemon:
            try:
                wait_until(lambda: "UP" in controller.run("scontrol", "ping", check=False).stdout)
                yield controller
            finally:
                daemon.kill()


def compare(controller: Controller, states: int, seed: int = 0) -> Iterator[Case]:
    """Three random jobs in each of so many random states, from nearly full to nearly empty."""
    rng = random.Random(seed)
    for _ in range(states):
        open_racks = rng.sample(range(RACKS), rng.choice((2, 5, 12, 40, 120, RACKS)))
        most = rng.choice((3, 9, 15, 17, RACK_SIZE, RACK_SIZE))
        least = rng.choice((1, 1, most - 2))
        counts = dict.fromkeys(range(RACKS), 0) | {r: rng.randint(least, most) for r in open_racks}
        controller.leave_free(
            {
                rack * RACK_SIZE + place
                for rack, count in counts.items()
                for place in rng.sample(range(RACK_SIZE), count)
            }
        )
        free = FreeBlocks(counts.values(), RACK_SIZE)
        # Jobs that exceed the free nodes outright would be refusals that prove little.
        for nodes in rng.choices([size for size in JOB_SIZES if size <= free.total], k=3):
            segment = rng.choice([None, None, *legal_segments(nodes, RACK_SIZE)])
            yield Case(nodes, segment, free.place(nodes, segment), controller.place(nodes, segment))


def main() -> int:
    move_to_login_node(accounting=False)
    with lone_controller() as controller:
        cases = list(compare(controller, STATES))
    wrong = [case for case in cases if case.ours != case.slurms]
    for case in wrong[:5]:
        say(str(case))
    return report(
        f"Placement in {STATES:,} random states of {NODES:,} nodes",
        [
            Figure("jobs that slurmctld placed", sum(case.slurms is not None for case in cases)),
            Figure("jobs that it refused", sum(case.slurms is None for case in cases)),
            Figure("jobs that we place or refuse otherwise", len(wrong), at_most=0),
        ],
    )


if __name__ == "__main__":
    sys.exit(main())

"""How a batch script starts its work: directly or as a step, and perhaps in a container."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from shlex import quote
from typing import Literal

from logisched.model.classes import Container

Kind = Literal["function", "command", "script"]
Shape = tuple[int, int]  # how many tasks, and the CPUs of each

# A script may have asked for signals with --signal=B:, so they are passed on. The shell polls,
# since a signal that interrupts `wait` can make bash drop the exit code, or another signal.
_AS_THE_BATCH_SCRIPT = """\
(trap - INT QUIT; exec {command}) <&0 &
for LOGISCHED_JOB_SIGNAL in USR1 USR2 HUP INT QUIT URG XCPU; do
    trap "kill -$LOGISCHED_JOB_SIGNAL $!" $LOGISCHED_JOB_SIGNAL
done
trap 'LOGISCHED_JOB_ENDING=1; kill -TERM $! 2>/dev/null' TERM
while kill -0 $!; do sleep $((SECONDS < 48 ? SECONDS + 2 : 50))e-2; done 2>/dev/null
wait $!"""

_AS_LOCAL_TASKS = """\
for LOGISCHED_JOB_RANK in $(seq 0 $((SLURM_NTASKS - 1))); do
    SLURM_PROCID=$LOGISCHED_JOB_RANK SLURM_LOCALID=$LOGISCHED_JOB_RANK {command} &
done
wait_all() {{ for _ in $(seq "$SLURM_NTASKS"); do wait -n || return; done; }}
wait_all"""

_RANKS = 'RANK=$SLURM_PROCID WORLD_SIZE=$SLURM_NTASKS LOCAL_RANK=$SLURM_LOCALID exec -- "$@"'
# Left to itself, srun fills the allocation with tasks, and asks for the GPUs of all its nodes.
_ONE_TASK = """--ntasks=1 --nodes=1 \
$( ((SLURM_JOB_NUM_NODES > 1 && SLURM_GPUS_ON_NODE)) && echo "--gpus=$SLURM_GPUS_ON_NODE")"""


@dataclass(frozen=True)
class Launch:
    """What a job runs, and how."""

    kind: Kind
    argv: Sequence[str]  # for a script, its arguments
    folder: str
    blobs: Sequence[str] = ()  # further files that a container must see
    source: str = ""  # a script's text
    generation: int = 0
    env: Mapping[str, str] = field(default_factory=dict)
    setup: Sequence[str] = ()
    workdir: str | None = None
    checksums: Mapping[str, str] = field(default_factory=dict)  # SHA-256, by path
    container: Container | None = None
    gpus: bool = False
    many_tasks: bool = False
    shapes: Sequence[Shape] = ()  # of each component
    resumable: bool = False
    signalled: bool = False  # Slurm may warn it, and Slurm's warnings reach steps alone
    make_folder: bool = False  # the caller could not
    slurm: bool = True  # False under the local backend


def run_line(launch: Launch) -> str:
    """The shell text that starts the work, waits for it, and leaves its exit code in `$?`."""
    container = launch.container
    words = [quote(word) for word in launch.argv]
    if launch.kind == "script":
        words = ['"$LOGISCHED_JOB_SCRIPT"', *words]
    mounts = [] if container is None else [*_needed(launch), *container.mounts]
    bound = quote(",".join(mounts))
    if container and container.runtime == "apptainer":
        gpus = ["--nv"] * launch.gpus
        words = ["apptainer", "exec", *gpus, "--bind", bound, "--", quote(container.image), *words]

    starts_own_tasks = launch.kind == "script" or launch.argv[0] in ("srun", "mpirun", "mpiexec")
    spread = launch.many_tasks and not starts_own_tasks
    options = [] if spread else [_ONE_TASK]
    if spread:
        words = ["bash", "-c", quote(_RANKS), "bash", *words]
        if not launch.slurm:
            return _AS_LOCAL_TASKS.format(command=" ".join(words))
    if container and container.runtime == "pyxis":
        options += [f"--container-image={quote(container.image)}", f"--container-mounts={bound}"]
        options += [f"--container-workdir={quote(launch.workdir)}"] if launch.workdir else []
    elif launch.kind == "script":
        return _AS_THE_BATCH_SCRIPT.format(command=" ".join(words))
    elif starts_own_tasks or not launch.slurm or not (spread or launch.signalled):
        return f"(exec -- {' '.join(words)})"  # a program, never one of this shell's words
    return _as_step(options, words, launch.shapes if spread else ())


def _as_step(options: list[str], words: list[str], shapes: Sequence[Shape]) -> str:
    if ":" in words:  # srun would take it for the start of another component, even after --
        words = ["bash", "-c", quote('exec -- "${@#.}"'), "bash", *(f".{word}" for word in words)]
    flags, command = " ".join(["--export=ALL --kill-on-bad-exit=1", *options]), " ".join(words)
    srun = "SLURM_OVERLAP=1 srun --quiet"  # the work may start steps of its own
    if len(shapes) < 2:  # before 23.11 srun did not inherit the CPUs
        return f"SRUN_CPUS_PER_TASK=${{SLURM_CPUS_PER_TASK:-1}} {srun} {flags} -- {command}"
    # Left to itself, srun gives all components the first's task count, and reports the last's CPUs.
    parts = (
        f"--ntasks={tasks} --cpus-per-task={cpus} {flags} --"
        f" env SLURM_CPUS_PER_TASK={cpus} {command}"
        for tasks, cpus in shapes
    )
    return f"{srun} {' : '.join(parts)}"


def _needed(launch: Launch) -> list[str]:
    return [f"{path}:{path}" for path in (launch.folder, launch.workdir, *launch.blobs) if path]

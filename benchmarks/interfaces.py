"""Start-up, and every job call and command on each backend, at a usual size and at ten times it."""

import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from benchmarks.harness import Figure, move_to_login_node, report
from benchmarks.submission import empty_the_queue, timed
from logisched import Client, Dispatch
from logisched_cli.output import print_table

BACKENDS = ("sbatch", "rest", "ssh", "local", *["pyslurm"] * bool(find_spec("pyslurm")))
USUAL = 10


def run(*argv: str) -> float:
    return timed(lambda: subprocess.run(argv, capture_output=True, check=True))


def start_up() -> Iterator[Figure]:
    dry_run = "logisched submit training --gpus 16 --dry-run -- true"
    for line, most in [
        ("logisched --help", 250),
        (dry_run, 250),
        ("python -c import\tlogisched", 150),
    ]:
        median = statistics.median(run(*line.split(" ")) for _ in range(15))
        yield Figure(line.expandtabs(1), 1000 * median, "ms", at_most=most)


def calls(backend: str, count: int) -> dict[str, float]:
    """Seconds for each call, on `count` jobs that wait for a begin time, or items of a map."""
    folder = Path(tempfile.mkdtemp(dir=Path.home()))
    config = folder / "logisched.toml"
    site = Path("/etc/logisched/logisched.toml").read_text()
    config.write_text(f'{site}\n[cluster]\nbackend = "{backend}"\nfolder = "{folder}/state"\n')

    def command(*words: str) -> float:
        return run("env", f"LOGISCHED_CONFIG={config}", "logisched", *words)

    with Client(config=config) as client:
        spec, jobs = Dispatch(begin="1h"), []
        times = {
            "run, one call": timed(lambda: client.run(Dispatch(), len, bytes(count * 100_000))),
            "map": timed(lambda: list(client.map(Dispatch(), abs, range(10 * count)))),
            "submit": timed(lambda: jobs.extend(client.submit(spec, abs, 1) for _ in range(count))),
            "status": timed(lambda: [job.status() for job in jobs]),
            "job": timed(lambda: [client.job(job.id) for job in jobs]),
            "logs": timed(lambda: [job.logs() for job in jobs]),
            "jobs": timed(client.jobs),
        }
        ids = [job.id for job in jobs]
        return times | {
            "CLI submit, one": command("submit", "dispatch", "--", "true"),
            "CLI status": command("status", *ids),
            "CLI list": command("list"),
            "CLI cancel": command("cancel", *ids),
            "CLI clean": command("clean", "--older-than", "0"),
        }


def main() -> int:
    move_to_login_node()
    figures, columns = list(start_up()), {}
    for backend in BACKENDS:
        columns[backend] = [calls(backend, count) for count in (USUAL, 10 * USUAL)]
        empty_the_queue()
    rows = [
        [call, *(f"{few[call]:.3f} / {many[call]:.3f}" for few, many in columns.values())]
        for call in columns["sbatch"][0]
    ]
    print_table(["Call", *BACKENDS], rows, f"Seconds for {USUAL} / {10 * USUAL} jobs")
    return report("\nStart-up", figures)


if __name__ == "__main__":
    sys.exit(main())

import re
import subprocess

from logisched.testing import wait_until

TIMED_OUT = "echo 'sbatch: error: Socket timed out on send/recv operation' >&2; exit 1"
UNREACHABLE = "echo 'error: Unable to contact slurm controller (connect failure)' >&2; exit 1"
# For sed: a job in squeue or sacct ends in the second in which it started.
END_AT_START = r"s/([0-9]{10})(.{8})[0-9]{10}\2prod/\1\2\1\2prod/"


def shell(line):
    return subprocess.run(
        line, shell=True, check=True, capture_output=True, text=True
    ).stdout.strip()


def recorded(job):
    """What the controller holds of a job."""
    text = shell(f"/usr/bin/scontrol -o show job {job.slurm_id}")
    return dict(re.findall(r"(\S+?)=(\S*)", text))


def jobs_named(name):
    return shell(f"/usr/bin/squeue -h -t all -n {name} -o %i").split()


def running(job, attempt=1):
    def is_running():
        status = job.status()
        assert not status.state.final, (status, job.logs())
        return status.state == "RUNNING" and status.attempt == attempt

    wait_until(is_running, what=f"{job} to run")
    return job


def printed(job, text):
    wait_until(lambda: text in job.logs(), what=f"{job} to print {text!r}")


def forgotten(job):
    listed = "/usr/bin/squeue -h -t all -o %F"
    wait_until(lambda: job.slurm_id not in shell(listed).split(), what="the controller to forget")


def append_line(path, text="ran"):
    with path.open("a") as file:
        print(text, file=file)
    return text

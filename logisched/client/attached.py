"""The quick path of `run`: srun, which skips the batch scheduler, and ends with its caller."""

import os
import re
import shutil
import subprocess
from dataclasses import replace

from logisched.client import lookup
from logisched.client.cluster import Cluster
from logisched.client.requests import complete
from logisched.client.submission import Submission
from logisched.client.submitter import send, stage
from logisched.client.work import Calls, Work
from logisched.model.classes import JobClass
from logisched.model.errors import JobCancelled
from logisched.slurm.options import to_arguments
from logisched.slurm.shell import program

_NEEDS_A_BATCH_JOB = (
    "key", "requeue", "borrow", "after", "after_failure", "after_any", "begin", "planned", "places",
    "components", "container", "options", "save_time", "resegment",
)  # fmt: skip


def may_attach(cluster: Cluster, spec: JobClass, work: Work) -> bool:
    """Whether this is plain work that cannot be preempted, sent through local Slurm commands."""
    preemptible = any(spec.qos in tier.preempts for tier in cluster.site.policy.tiers.values())
    return (
        cluster.connection.backend == "sbatch"
        and isinstance(work, Calls)
        and not (preemptible or any(getattr(spec, field) for field in _NEEDS_A_BATCH_JOB))
        and spec.if_late == "run"
        and shutil.which("setpriv") is not None
    )


def run_attached(cluster: Cluster, spec: JobClass, work: Work) -> Submission:
    """Run work under srun. If that never gets it started, it goes to sbatch after all."""
    record, request = stage(cluster, spec, work)
    whole, folder = complete(request, record, cluster), cluster.store.folder(record.token)
    if whole.ranks == 1:
        cluster.files.write(script := f"{folder}/script", os.fsencode(whole.script))
        options = ["--ntasks=1", *to_arguments(replace(whole, requeue=None))]
        # setpriv has the kernel end srun, and so the job, even if this process is killed.
        argv = ["setpriv", "--pdeathsig", "TERM", program("srun"), *options, "bash", script]
        with subprocess.Popen(
            argv,
            env=whole.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,  # on one pipe alone, communicate() can miss a Ctrl-C
            stderr=subprocess.PIPE,
            start_new_session=True,  # srun would answer Ctrl-C by asking for another
        ) as srun:
            try:
                complaints = srun.communicate()[1]
            finally:
                srun.terminate()
        if submission := lookup.by_token(cluster, record.token):
            cluster.store.index(submission.slurm_id, record.token)
            return submission
        if re.search(rb"revoked|cancelled|already completing or completed", complaints):
            raise JobCancelled(f"The job {whole.name!r} was cancelled before it started")
    return Submission(cluster, send(cluster, record, whole), record)

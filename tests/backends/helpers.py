"""What the suite needs to run one test over every way into Slurm."""

import re
import subprocess
from importlib.util import find_spec

import pytest

from logisched.config import load_site
from logisched.model.request import Request
from logisched.slurm.connect import connect

on_login_node = pytest.mark.login_node
needs_pyslurm = pytest.mark.skipif(not find_spec("pyslurm"), reason="pyslurm is not installed")

OTHER_BACKENDS = [
    pytest.param("rest", marks=on_login_node),
    pytest.param("ssh", marks=on_login_node),
    pytest.param("pyslurm", marks=[on_login_node, needs_pyslurm]),
]
EVERY_BACKEND = [
    pytest.param("sbatch", marks=on_login_node),
    *OTHER_BACKENDS,
    pytest.param("sbatch", marks=on_login_node(release="22.05"), id="sbatch-22.05"),
]


def site_for(backend, **changes):
    """The login node's config, with changes to the settings of the rest or ssh backend."""
    site = load_site()
    update = {"backend": backend}
    if changes:
        update[backend] = getattr(site.cluster, backend).model_copy(update=changes)
    return site.model_copy(update={"cluster": site.cluster.model_copy(update=update)})


def access_to(backend, **changes):
    return connect(site_for(backend, **changes).connection())


def request_to_run(line="true", **fields):
    defaults = {"workdir": "/tmp", "log": "/dev/null", "environment": {"PATH": "/usr/bin:/bin"}}
    return Request(script=f"#!/bin/bash\n{line}\n", minutes=5, **defaults | fields)


def slurm(*argv):
    return subprocess.check_output(argv, text=True, errors="surrogateescape").strip()


def release():
    return tuple(map(int, re.search(r"(\d+)\.(\d+)", slurm("sbatch", "--version")).groups()))


def recorded(job_id):
    """Every field that the controller shows of a job; a dict for each of its components."""
    records = slurm("scontrol", "--details", "show", "job", job_id).split("\n\n")
    return [dict(re.findall(r"(?:^|\s)([A-Z][\w/:]*)=(\S*)", record)) for record in records]

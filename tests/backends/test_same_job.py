"""One request gives the same job on every backend: Slurm's record is compared with sbatch's."""

import os
import re
from dataclasses import replace
from datetime import datetime

import pytest

from logisched import Client
from logisched.model.classes import BUILT_IN, JobClass
from logisched.model.errors import Unsupported
from logisched.model.request import Request
from logisched.slurm import description
from logisched.testing import wait_until
from tests.backends.helpers import OTHER_BACKENDS, access_to, recorded, release, slurm

pytestmark = pytest.mark.parametrize("backend", OTHER_BACKENDS)

# They tell of the moment and the program of submission, not of the request.
INCIDENTAL = {
    *("JobId", "ArrayJobId", "HetJobId", "HetJobIdSet", "SLUID", "SubmitTime", "LastSchedEval"),
    *("AllocNode:Sid", "Command", "SubmitLine", "Scheduler", "Reason", "StartTime", "EndTime"),
}
UNSET_BY_PYSLURM = {"OOMKillStep", "TresPerTask"}  # the second only repeats CPUs/Task
OF_ONE_RUN = r"JOB_?ID|_TIME$|_PID$|SLUID|_SUBMIT_|PRIO_PROCESS|^_$"
MOMENTS = ("EligibleTime", "Deadline")

GPU = "partition=research "
OPTIONS = [
    "account=logistics job-name=007 comment=true qos=fill nice=7 requeue wckey=w",
    "array=1-9:2%2 no-requeue nice no-kill contiguous export=ALL",
    "begin=now+2hours deadline=2099-01-02T03:04 time=1-2 time-min=90:01",
    "time=UNLIMITED chdir=/var output=o-%j error=/tmp/e input=/dev/zero open-mode=truncate",
    "constraint=himem batch=himem mem=3g tmp=0 extra=x network=n",
    "ntasks=5 cpus-per-task=2 mem-per-cpu=100 use-min-nodes spread-job",
    "ntasks=4 ntasks-per-node=3 ntasks-per-core=1 ntasks-per-socket=2",
    "nodes=1-2 exclude=cpu1 exclusive wait-all-nodes=1 time=0:30",
    "nodelist=cpu[1-2] oversubscribe wait-all-nodes=0 signal=B:USR1",
    "exclusive=user mail-type=begin,TIME_LIMIT_50,time_limit mail-user=u signal=10@5",
    "exclusive=mcs dependency=singleton kill-on-invalid-dep=yes",
    "nodes=3 ntasks=2",
    GPU + "gpus=h100:3 cpus-per-gpu=2 mem-per-gpu=1G gres-flags=enforce-binding",
    GPU + "gpus-per-node=2 nodes=4 segment=2 gres-flags=disable-binding",
    GPU + "gres=gpu",
    GPU + "gres=none",
]
BEYOND_PYSLURM = [
    "kill-on-invalid-dep=no",
    "mail-type=ALL",
    "mem=0",
    "mincpus=3",
    "prefer=himem",
    GPU + "exclusive=topo",
    GPU + "gpus-per-task=a100:2 ntasks=2 cpus-per-task=2",
]
FROM_25_11 = [GPU + f"nodes=4 segment=2 {flag}-segments" for flag in ("spread", "consolidate")]


RESERVATION = [
    "Nodes=gpu1,cpu1",
    "Users=user",
    "StartTime=now+300days",
    "Duration=9000",
    "Flags=OVERLAP",
]
GPU_OPTIONS = [
    {"gpus": 16, "segment": 2, "min_segment": 2, "gpu_type": "a100", "memory_per_gpu": "2G"},
    {"gpus": 5, "nodes": 2, "gpu_memory": "80GB", "gpu_partition": "production"},
    {"gpus": 32, "segment": "fixed"},
]
ELSEWHERE = {"options", "components", "placement"}  # not every backend has all of these
NOT_IN_THE_REQUEST = {
    *("key", "retry_failed", "places", "burst_after", "replicas", "resegment", "planned"),
    *("env", "setup", "python", "container", "pin_source"),  # the batch script holds these
}


def class_options(parent, folder):
    return [
        {"name": "a b", "class_name": "own", "account": "logistics", "nice": 5, "cpus": 2},
        {"partition": "research-cpu", "qos": "normal", "features": ["himem"], "gpus": 0},
        {"memory": "1.5G", "nodes": 2, "tasks_per_node": 2, "requeue": True, "borrow": True},
        {"time": "2h", "min_time": "20m", "save_time": "90s", "log": "logs/%x.out"},
        {"service_level": "3h", "if_late": "end", "begin": "2h", "workdir": "/tmp"},
        {"after": parent, "after_any": parent},
        {"after_failure": parent, "reservation": folder.name},
    ]


def held(options="", **fields):
    pairs = (word.partition("=") for word in options.split())
    return Request(
        **{"name": "same", "workdir": "/tmp", "hold": True, "log": "/dev/null"} | fields,
        options={name: value or None for name, _, value in pairs},
        script="#!/bin/sh\n",
        environment={"PATH": "/bin"},
    )


def differences(ours, theirs):
    pairs = {name: (ours.get(name), theirs.get(name)) for name in ours | theirs}
    return "; ".join(f"{name}: {a} against {b}" for name, (a, b) in pairs.items() if a != b)


def assert_same(backend, job_id, reference):
    for ours, theirs in zip(recorded(job_id), recorded(reference), strict=True):
        for record in (ours, theirs):
            submitted = datetime.fromisoformat(record["SubmitTime"])
            for field in INCIDENTAL | (UNSET_BY_PYSLURM if backend == "pyslurm" else set()):
                record.pop(field, None)
            for field, value in record.items():
                value = re.sub(r"[0-9a-f]{23}(:\d+)?", "TOKEN", value).replace("gres:", "gres/")
                record[field] = re.sub("gres/gpu$", "gres/gpu:1", value)
            for field in MOMENTS:
                if record[field][:1].isdigit() and not record[field].startswith("2099"):
                    ahead = datetime.fromisoformat(record[field]) - submitted
                    record[field] = round(ahead.total_seconds() / 300)
            for field in ("StdOut", "StdErr"):
                record[field] = record.get(field, "").rstrip("0123456789")
        assert not (found := differences(ours, theirs)), found


def assert_same_through(backend, request):
    reference = access_to("sbatch").backend.submit(request)
    assert_same(backend, access_to(backend).backend.submit(request), reference)


@pytest.mark.parametrize("options", OPTIONS)
def test_further_options(backend, options):
    assert_same_through(backend, held(options))


@pytest.mark.parametrize("options", BEYOND_PYSLURM + FROM_25_11)
def test_options_that_not_every_backend_has(backend, options):
    too_new = options in FROM_25_11 and release() < (25, 11)
    if backend == "pyslurm" or (backend == "rest" and too_new):
        with pytest.raises(Unsupported, match="cannot express"):
            access_to(backend).backend.submit(held(options))
    elif not too_new:
        assert_same_through(backend, held(options))


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_class_with_every_option(backend, name, tmp_path):
    slurm(
        "sudo",
        "scontrol",
        "create",
        "reservation",
        *RESERVATION,
        f"ReservationName={tmp_path.name}",
    )
    with Client(backend="sbatch") as commands, Client(backend=backend) as client:
        parent = commands.submit(BUILT_IN["fill"](begin="1d"), ["true"])
        on_gpus = name in ("eta", "vision", "training", "fill")
        for fields in [{}, *class_options(parent, tmp_path), *(GPU_OPTIONS if on_gpus else ())]:
            spec = BUILT_IN[name](**{"workdir": str(tmp_path)} | fields, options={"hold": True})
            assert_same(backend, *(one.submit(spec, ["true"]).id for one in (client, commands)))
    slurm("scancel", "--me")
    slurm("sudo", "scontrol", "delete", f"ReservationName={tmp_path.name}")


def test_the_options_above_are_all_there_are(backend, tmp_path):
    tried = {name for fields in class_options("1", tmp_path) + GPU_OPTIONS for name in fields}
    assert tried | NOT_IN_THE_REQUEST | ELSEWHERE == set(JobClass.model_fields)
    tried = {
        word.partition("=")[0] for word in " ".join(OPTIONS + BEYOND_PYSLURM + FROM_25_11).split()
    }
    known = {
        *description._FIELDS,
        *description._COMPOUND,
        *(name for name, _ in description._FIXED),
    }
    assert known - tried == {"hold", "reservation", "licenses", "mcs-label", "gpus-per-socket"}


def test_a_scripts_own_directives(backend, tmp_path):
    script = tmp_path / "job.sh"
    script.write_text(
        "#!/bin/sh\n#SBATCH -n 3 --time 5 # short\n#SBATCH -J 'a b'\ntrue\n#SBATCH -c2\n"
    )
    spec = BUILT_IN["analytics"](begin="1h", workdir=str(tmp_path))
    ids = [Client(backend=name).submit(spec, script).id for name in (backend, "sbatch")]
    assert_same(backend, *ids)
    assert recorded(ids[0])[0].items() >= {"NumTasks": "3", "TimeLimit": "00:05:00"}.items()


def test_heterogeneous_jobs(backend):
    parts = (Request(partition="research", gpus=2, minutes=7), Request(tasks_per_node=2))
    request = held(OPTIONS[0], cpus=2, memory_mib=99, minutes=9, components=parts)
    if backend == "pyslurm":
        with pytest.raises(Unsupported, match="heterogeneous"):
            access_to(backend).backend.submit(request)
    else:
        assert_same_through(backend, request)


@pytest.fixture
def strict_umask(backend):
    before = os.umask(0o022 if backend == "ssh" else 0o027)  # there, the login's counts
    description.umask.cache_clear()
    yield
    os.umask(before)
    description.umask.cache_clear()


def test_a_job_sees_the_same_variables(backend, tmp_path, monkeypatch, strict_umask):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    monkeypatch.setenv("SLURM_MEM_PER_GPU", "1")
    odd = {"PATH": "/bin", "ODD": "a'b\"$(c),=\n`d` é", "EMPTY": ""}
    request = replace(
        held("nodelist=cpu1,cpu2", nodes=2, tasks_per_node=2, cpus=2, minutes=5, hold=False),
        script="#!/bin/sh\nUMASK=$(umask) env -0\n",
        environment=odd,
        workdir=str(tmp_path),
    )
    seen = {}
    for name in ("sbatch", backend):
        job_id = access_to(name).backend.submit(replace(request, log=name))
        wait_until(lambda: recorded(job_id)[0]["JobState"] == "COMPLETED")  # noqa: B023
        entries = (tmp_path / name).read_text().split("\0")
        pairs = (entry.split("=", 1) for entry in entries if "=" in entry)
        seen[name] = {key: value for key, value in pairs if not re.search(OF_ONE_RUN, key)}
    assert seen[backend].items() >= odd.items()
    assert not (found := differences(seen[backend], seen["sbatch"])), found

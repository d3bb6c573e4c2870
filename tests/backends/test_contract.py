"""The Backend protocol, held to the same answers on every backend."""

import secrets
import time
from dataclasses import replace

import pytest

from logisched.model.errors import QueueFull, Refused
from logisched.model.request import Request
from logisched.model.states import State
from logisched.model.tag import Tag
from logisched.slurm.ids import JobId
from logisched.testing import wait_until
from tests.backends.helpers import EVERY_BACKEND, access_to, recorded, release, slurm
from tests.backends.helpers import request_to_run as job


@pytest.fixture(params=EVERY_BACKEND)
def backend(request):
    backend = access_to(request.param).backend
    yield backend
    backend.close()


def states(backend, *ids):
    """By job, task or component."""
    found = {}
    for record in backend.jobs(ids):
        parsed = JobId.parse(record.id)
        names = [f"{parsed.number}_{task}" for tasks in parsed.tasks for task in tasks]
        if parsed.plain in ids:
            found |= dict.fromkeys(names or [record.id], record.state)
    return found


def test_an_ended_job_is_told_alike_by_the_controller_and_accounting(backend):
    started = int(time.time()) - 1  # Slurm reads a coarser clock
    job_id = backend.submit(job("exit 3", name="a|b ü", comment="why"))
    wait_until(lambda: states(backend, job_id) == {job_id: State.FAILED})

    [live] = backend.jobs([job_id])
    assert (live.exit_code, live.name, live.comment) == (3, "a|b ü", "why")
    assert started <= live.submit <= live.start <= live.end
    [kept] = wait_until(lambda: [r for r in backend.history([job_id], started) if r.state.final])
    assert (kept.id, kept.state, kept.exit_code) == (job_id, State.FAILED, 3)
    assert (kept.start, kept.node_list) == (live.start, live.node_list)
    assert backend.history([job_id], time.time() + 60) == []


def test_unknown_jobs_are_left_out_and_are_no_error(backend):
    assert states(backend, "999998") == states(backend, "999998", "999999") == {}
    assert backend.history(["999998"], 0) == []
    backend.cancel(["999998"])
    backend.release("999998")


def test_tasks_keep_the_id_of_their_own_array(backend):
    arrays = [backend.submit(job("sleep 300", options={"array": f"0-{last}%1"})) for last in (2, 1)]
    first, second = arrays
    expected = {
        **{f"{array}_0": State.RUNNING for array in arrays},
        **dict.fromkeys([f"{first}_1", f"{first}_2", f"{second}_1"], State.PENDING),
    }
    wait_until(lambda: states(backend, *arrays) == expected)
    strangers = [str(number) for number in range(900_000, 905_000)]
    assert states(backend, *arrays, *strangers) == expected

    backend.cancel([f"{first}_2"])
    backend.cancel([second], only_pending=True)
    left = {name: state for name, state in states(backend, *arrays).items() if not state.final}
    assert left.keys() == {f"{first}_0", f"{first}_1", f"{second}_0"}


def test_a_heterogeneous_job_has_a_row_for_each_component(backend, request):
    if "pyslurm" in request.node.name:
        pytest.skip("pyslurm refuses them, which test_same_job.py shows")
    job_id = backend.submit(job(hold=True, components=(Request(cpus=2),)))
    assert states(backend, job_id) == dict.fromkeys([f"{job_id}+0", f"{job_id}+1"], State.PENDING)
    backend.cancel([job_id])
    assert set(states(backend, job_id).values()) == {State.CANCELLED}


def test_a_pending_job_can_be_deferred_repointed_and_released(backend):
    blocker, job_id = backend.submit(job(hold=True)), backend.submit(job(hold=True))
    [held] = backend.jobs([job_id])
    assert (held.reason, held.start, held.end) == ("JobHeldUser", None, None)

    backend.defer(job_id, time.time() + 3 * 366 * 86400)
    assert int(recorded(job_id)[0]["EligibleTime"][:4]) >= time.localtime().tm_year + 3
    backend.depend(job_id, {"afterany": (blocker,)})
    assert recorded(job_id)[0]["Dependency"].startswith(f"afterany:{blocker}")

    backend.release(job_id)
    backend.cancel([blocker])
    wait_until(lambda: states(backend, job_id) == {job_id: State.COMPLETED})
    backend.release(job_id)
    backend.cancel([job_id, blocker])


def test_a_submission_is_found_by_its_token_among_the_users_own(backend):
    since, token = time.time(), secrets.token_hex(8)
    tagged = job(hold=True, comment=str(Tag("fill", token, int(since))))
    assert backend.find(token, since) == []
    ids = [backend.submit(tagged), backend.submit(replace(tagged, array=range(3)))]
    backend.submit(job(hold=True))
    imitation = ["--hold", "--chdir=/tmp", f"--comment={tagged.comment}", "--wrap=true"]
    slurm("sudo", "-u", "other", "sbatch", *imitation)
    assert backend.find(token, since) == ids


def test_a_refusal_names_its_cause(backend):
    with pytest.raises(Refused, match=r"(?i)invalid partition"):
        backend.submit(job(partition="nowhere"))


def test_another_users_job_is_refused_for_good(backend):
    job_id = slurm("sudo", "-u", "other", "sbatch", "--parsable", "-H", "-D/tmp", "--wrap=true")
    own = backend.submit(job(hold=True))
    with pytest.raises(Refused, match="denied"):
        backend.cancel([job_id])
    assert {record.id for record in backend.own_queue()} & {job_id, own} == {own}
    slurm("sudo", "scancel", job_id)


def test_a_full_queue_is_told_from_a_job_that_can_never_fit(backend):
    limits = ["sudo", "sacctmgr", "-iQ", "modify", "qos", "fill", "set"]
    slurm(*limits, "MaxSubmitJobsPerUser=1", "MaxWall=10", "Flags=DenyOnLimit")
    try:
        wait_until(lambda: "MaxWallPJ=10" in slurm("scontrol", "show", "assoc_mgr", "flags=qos"))
        assert backend.facts().qos["fill"].minutes == 10
        with pytest.raises(Refused) as refusal:
            backend.submit(job(qos="fill", options={"time": "11"}))
        assert refusal.type is Refused
        backend.submit(job(qos="fill", hold=True))
        with pytest.raises(QueueFull):
            backend.submit(job(qos="fill", hold=True))
    finally:
        slurm(*limits, "MaxSubmitJobsPerUser=-1", "MaxWall=-1")


def test_the_cluster_looks_the_same(backend):
    commands = access_to("sbatch").backend
    assert replace(backend.facts(), min_job_age=0) == replace(commands.facts(), min_job_age=0)
    assert backend.facts().release == release()
    assert backend.topology() == commands.topology()
    assert backend.topology().block_size == (4 if release() > (22, 5) else 0)

    running = backend.submit(job("sleep 300", partition="research", gpus=3))
    wait_until(lambda: states(backend, running) == {running: State.RUNNING})
    wait_until(lambda: by_name(backend.nodes()) == by_name(commands.nodes()))
    wait_until(lambda: sum(sum(node.gpus_allocated.values()) for node in backend.nodes()) == 3)


def by_name(nodes):
    return {n.name: replace(n, partitions=set(n.partitions), state="") for n in nodes}


def test_the_monitor_reads_the_same_records(backend):
    commands, since = access_to("sbatch").backend, time.time() - 5
    sized = {"partition": "research", "gpus": 2, "gpu_type": "h100", "cpus": 3, "memory_mib": 1536}
    ended, running = backend.submit(job(**sized)), backend.submit(job("sleep 300", **sized))
    backend.submit(job(hold=True, array=range(100), **sized))
    backend.cancel([never := backend.submit(job(hold=True))])
    expected = {ended: State.COMPLETED, running: State.RUNNING}
    wait_until(lambda: states(backend, ended, running) == expected)

    wait_until(lambda: len(commands.queue()) == 2, what="earlier tests' jobs to leave")
    assert measured(backend.queue()) == measured(commands.queue())
    assert sorted((r.count, r.gpus) for r in backend.queue()) == [(1, 2), (100, 2)]

    def accounted(source):
        records = source.accounting(since, time.time() + 5)
        return measured(r for r in records if r.id in (ended, running, never))

    wait_until(lambda: accounted(commands).keys() == {ended, never})
    assert accounted(backend) == accounted(commands)


def measured(records):
    fields = "state user account partition qos submit start end time_limit nodes cpus gpus count"
    return {
        JobId.parse(record.id).plain: {name: getattr(record, name) for name in fields.split()}
        | {"size": (record.gpu_type, record.memory_mib)}
        for record in records
    }

import pytest
from hypothesis import given
from hypothesis import strategies as st

from logisched.slurm import sacct, squeue
from logisched.slurm.values import Amounts, parse_clock, parse_tres, task_count

SEPARATOR = "|x9|"


@pytest.mark.parametrize(
    ("tres", "amounts"),
    [
        ("cpu=2,gres/gpu=1,gres/gpu:a100=1", Amounts(cpus=2, gpus=1, gpu_type="a100")),
        ("cpu=2,gres/gpu:a=4,gres/gpu:b=2,gres/gpumem=9", Amounts(cpus=2, gpus=6)),
        ("mem=1.50T,node=2", Amounts(nodes=2, gpus=0, memory_mib=3 * 2**19)),
        ("cpu=1,mem=0", Amounts(cpus=1, gpus=0)),
        *((missing, Amounts()) for missing in ("", "N/A", "None", "Unknown")),
    ],
)
def test_tres(tres, amounts):
    assert parse_tres(tres) == amounts


def test_clocks_and_arrays():
    spans = ["1-02:03:04", "02:03:04", "3:04.5", "Partition_Limit", "UNLIMITED"]
    assert [parse_clock(span) for span in spans] == [93784, 7384, 184.5, None, None]
    assert [task_count(i) for i in ("12", "12_[1-5%2]", "12_[1,3,7-9]", "7+1")] == [1, 5, 5, 1]


def row(fields, **cells):
    return "".join(cells.get(field, "") + SEPARATOR for field in fields) + "\n"


def queued(job_id, **cells):
    usual = {"State": "RUNNING", "SubmitTime": "5", "RestartCnt": "0"}
    shared = "".join(
        (usual | cells).get(field, "") + squeue.WITHIN_SHARED for field in squeue.SHARED
    )
    return row([*squeue.OWN, "shared"], JobArrayID=job_id, shared=shared, **usual | cells)


def test_gpus_that_the_site_leaves_out_of_tres_still_count():
    cells = {"tres-alloc": "cpu=8,node=2", "tres-per-node": "gres/gpu:a100:4"}
    [job] = squeue.parse_queue(queued("1", **cells), SEPARATOR)
    assert (job.gpus, job.gpu_type) == (8, "a100")


@given(st.text(), st.text())
def test_names_and_comments_come_through_unchanged(name, comment):
    text = "Welcome, 42\n" + queued("1", Name=name, Comment=comment) + queued("2")
    first, second = squeue.parse_queue(text, SEPARATOR)
    assert (first.id, first.name, first.comment, second.id) == ("1", name, comment, "2")


@pytest.mark.parametrize(
    "bad", [queued("2", SubmitTime="###"), f"2{SEPARATOR}RUNNING{SEPARATOR}\n"]
)
def test_one_bad_row_loses_one_row_and_is_counted(bad):
    jobs = squeue.parse_queue(queued("1") + bad + queued("3"), SEPARATOR)
    assert ([job.id for job in jobs], jobs.skipped) == (["1", "3"], 1)


def test_steps_tell_what_their_job_used():
    text = row(sacct.FIELDS, JobID="1", State="COMPLETED", Submit="5", TotalCPU="01:00.500")
    for step, usage in [("0", "mem=2G,vmem=9G,gres/gpuutil=150"), ("batch", "mem=1024K")]:
        text += row(sacct.FIELDS, JobID=f"1.{step}", TRESUsageInTot=f"gres/gpumem=7G,{usage}")
    [job] = sacct.parse_accounting(text, SEPARATOR)
    assert (job.cpu_seconds, job.peak_memory_mib, job.gpu_utilization) == (60.5, 2048, 1.5)

import os
from collections import Counter

import pytest

from logisched.model.errors import InputError
from logisched.model.site import Site
from logisched.planning.load import DAY, HOUR, LoadJob, generate, generate_for_cluster, scale_peak
from logisched.planning.mixes import LARGE, LOGISTICS, PHILLY
from logisched.planning.replay import replay
from logisched.planning.traces import read_trace

SWF = """; Computer: a small one
1 100 5 60 4 -1 -1 4 600 -1 1 7 3 -1 1 -1 -1 -1

2 130 0 -1 -1 -1 -1 8 600 -1 5 7 3 -1 1 -1 -1 -1
3 160 0 30 -1 -1 -1 8 -1 -1 1 7 -1 -1 1 -1 -1 -1
"""
DUMP = """JobID|QOS|Account|Submit|Eligible|Start|End|State|AllocTRES|Timelimit
1|vision|ops|2025-01-06T10:00:00|2025-01-06T10:00:00|2025-01-06T10:00:05|2025-01-06T10:01:05|COMPLETED|cpu=2,gres/gpu=1|00:10:00
2|normal|lab|2025-01-06T10:01:00|2025-01-06T10:01:00|2025-01-06T10:01:00|2025-01-06T10:01:10|PREEMPTED|cpu=8|01:00:00
2|normal|lab|2025-01-06T10:01:10|2025-01-06T10:01:20|2025-01-06T10:02:00|2025-01-06T10:05:00|COMPLETED|cpu=8|01:00:00
3|normal|lab|2025-01-06T10:02:00|2025-01-06T10:02:00|Unknown|Unknown|PENDING||01:00:00
"""


def gpu_time_share(load, chosen):
    total = sum(job.gpus * job.duration for job in load)
    return sum(job.gpus * job.duration for job in load if chosen(job)) / total


def read(tmp_path, text, name="trace"):
    (path := tmp_path / name).write_text(text)
    return read_trace(path, Site())


def test_a_seed_decides_the_load():
    assert generate(LOGISTICS, 200, DAY, seed=1) == generate(LOGISTICS, 200, DAY, seed=1)
    assert generate(LOGISTICS, 200, DAY, seed=1) != generate(LOGISTICS, 200, DAY, seed=2)


@pytest.mark.parametrize("utilization", [0.6, 1.1])
def test_arrivals_ask_for_the_stated_share_of_the_cluster(utilization):
    load = generate_for_cluster(LOGISTICS, 3000, DAY, gpus=720, cpus=640, utilization=utilization)
    asked = sum(job.gpus * job.duration for job in load if job.submit)
    assert len(load) == 3000
    assert asked == pytest.approx(utilization * 720 * DAY)


def test_the_large_mix_has_half_its_gpu_time_in_jobs_of_16_nodes():
    load = generate(LARGE, 30_000, DAY)
    assert gpu_time_share(load, lambda job: job.gpus >= 64) == pytest.approx(0.5, abs=0.03)


def test_the_philly_mix_has_the_shape_of_the_trace(shared_data):
    trace, skipped = read_trace(shared_data / "trace/trace_job_Philly_SLO.csv", Site())
    mix = generate(PHILLY, 30_000, DAY)
    assert (len(trace), skipped) == (30_940, 0)
    for gpus in (1, 4, 8, 16):
        ours, theirs = (
            gpu_time_share(load, lambda job, gpus=gpus: job.gpus == gpus) for load in (mix, trace)
        )
        assert ours == pytest.approx(theirs, abs=0.05)


def test_doubling_the_peak_doubles_only_the_busiest_hours():
    load = generate(LOGISTICS, 3000, DAY)
    before, after = (
        Counter(j.submit // HOUR for j in jobs) for jobs in (load, scale_peak(load, 2))
    )
    ratios = [after[hour] / count for hour, count in before.most_common()]
    assert ratios == [2] * 4 + [1] * 20


def test_an_interrupted_replay_cancels_its_jobs(local_client):
    submitted = []

    def interrupt(job):
        submitted.append(job)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        replay(local_client, [LoadJob(0, "analytics", 900)], interrupt)
    assert [job.wait(120).state for job in submitted] == ["CANCELLED"]


def test_swf(tmp_path):
    load, skipped = read(tmp_path, SWF)
    assert [(job.submit, job.duration, job.gpus, job.limit, job.team) for job in load] == [
        (0, 60, 4, 600, "group3"),
        (60, 30, 8, 60, ""),
    ]
    assert skipped == 1


def test_the_partial_runs_of_a_job_in_swf_are_not_more_jobs(tmp_path):
    parts = [f"3 160 0 15 8 -1 -1 8 -1 -1 {status} 7 -1 -1 1 -1 -1 -1\n" for status in (2, 3)]
    assert read(tmp_path, SWF + "".join(parts)) == read(tmp_path, SWF)


def test_a_pipe_is_refused_rather_than_read_in_part(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="is a pipe"):
        read_trace(tmp_path / "pipe", Site())


def test_too_many_lines_are_refused(tmp_path):
    with pytest.raises(InputError, match="2,000,000 lines"):
        read(tmp_path, "submit_time,duration,num_gpu\n" + "1,1,1\n" * 2_000_001)


def test_a_dump_gives_each_job_once_with_its_class(tmp_path):
    load, skipped = read(tmp_path, DUMP)
    assert [(job.submit, job.job_class, job.duration, job.gpus, job.cpus) for job in load] == [
        (0, "vision", 60, 1, 2),
        (60, "analytics", 180, 0, 8),
    ]
    assert skipped == 1


def test_a_table_as_a_spreadsheet_saves_it(tmp_path):
    load, _ = read(tmp_path, "My jobs\n\nSubmit Time;Duration;Num GPU\n10;1,5;8\n;;\n4;2;0\n")
    assert [(job.submit, job.duration, job.gpus) for job in load] == [(6, 1.5, 8), (0, 2, 0)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SWF + "4 170 0\n", "line 6"),
        ("submit_time,duration,num_gpu\n1,-5,1\n", "line 2.*negative"),
        ("submit_time,num_gpu\n1,1\n", "no column duration"),
    ],
)
def test_a_bad_trace_is_refused_with_its_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)

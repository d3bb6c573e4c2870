import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from logisched import Client, Dispatch, Unavailable
from logisched.model.errors import NeverSent
from logisched.testing import wait_until
from tests.client.helpers import END_AT_START, TIMED_OUT, append_line, jobs_named, shell

pytestmark = pytest.mark.login_node


@pytest.fixture
def runs(tmp_path):
    return tmp_path / "runs"


def settled(name):
    wait_until(lambda: not shell(f"squeue -h -n {name}"), what="the queue to empty")


def drive(name, runs):
    """Submit a keyed job from a process of its own."""
    source = (
        "import logisched as l, sys; spec = l.Dispatch(key=sys.argv[1], name=sys.argv[1]);"
        "print(l.Client().submit(spec, ['sh', '-c', 'echo ran >> $0', sys.argv[2]]).id)"
    )
    argv = [sys.executable, "-c", source, name, runs]
    return subprocess.run(argv, stdout=subprocess.PIPE, text=True).stdout.strip()


def keep_for_later(folder):
    """Lines for a stand-in that saves its call as `folder/late`, and times out."""
    return (
        f'cat > {folder}/script; printf "%q " "$REAL" "$@" {folder}/script > {folder}/late;'
        + TIMED_OUT
    )


def test_a_lost_reply_gives_one_job(client, stand_in, runs):
    calls = stand_in("sbatch", f'"$REAL" "$@" > /dev/null; {TIMED_OUT}')
    job = client.submit(Dispatch(name="lost"), append_line, runs)
    assert job.result(120) == "ran"
    assert (calls(), jobs_named("lost")) == (1, [job.id])


def test_a_job_that_is_accepted_late_does_nothing(client, stand_in, runs, tmp_path):
    stand_in("sbatch", f'((CALL == 1)) && {{ {keep_for_later(tmp_path)}; }}; exec "$REAL" "$@"')
    job = client.submit(Dispatch(name="late", begin="1h"), append_line, runs)
    late = shell(f"bash {tmp_path}/late")
    shell(f"scontrol update JobId={late} StartTime=now")
    assert client.job(late).id == job.id
    wait_until(lambda: not shell(f"squeue -h -j {late}"))
    assert not runs.exists()
    job.release()
    assert (job.result(120), runs.read_text()) == ("ran", "ran\n")


def test_a_late_job_that_starts_first_becomes_the_job(client, stand_in, runs, tmp_path):
    stand_in(
        "sbatch",
        f"((CALL == 1)) && {{ {keep_for_later(tmp_path)}; }}\n"
        f"bash {tmp_path}/late > {tmp_path}/id; until [ -e {runs} ]; do sleep .1; done; "
        '"$REAL" "$@"',
    )
    job = client.submit(Dispatch(name="race"), append_line, runs)
    settled("race")
    assert (job.id, runs.read_text()) == ((tmp_path / "id").read_text().strip(), "ran\n")


def test_after_giving_up_nothing_runs_and_the_key_is_free(stand_in, runs, tmp_path):
    stand_in("sbatch", f'((CALL == 1)) && {{ {keep_for_later(tmp_path)}; }}; exec "$REAL" "$@"')
    with pytest.raises(NeverSent, match="was not submitted"):
        Client(patience="0").submit(Dispatch(name="gone", key="gone"), append_line, runs)
    shell(f"bash {tmp_path}/late")
    settled("gone")
    assert not runs.exists()
    assert Client().run(Dispatch(key="gone"), abs, -1) == 1


def test_one_key_from_four_processes_gives_one_job(runs):
    with ThreadPoolExecutor(4) as pool:
        ids = set(pool.map(drive, ["shared"] * 4, [runs] * 4))
    settled("shared")
    assert ([*ids], runs.read_text()) == (jobs_named("shared"), "ran\n")


@pytest.mark.parametrize("accepted", [True, False])
def test_a_driver_killed_in_mid_submit_loses_nothing(stand_in, runs, accepted):
    name, first = f"killed-{accepted}", '"$REAL" "$@"' if accepted else ":"
    stand_in("sbatch", f'((CALL == 1)) && {{ {first}; kill -9 $PPID; exit; }}; exec "$REAL" "$@"')
    assert drive(name, runs) == ""
    job_id = drive(name, runs)
    settled(name)
    assert ([job_id], runs.read_text()) == (jobs_named(name), "ran\n")


def test_a_controller_restart_disturbs_nothing(client, daemons, runs):
    waiting = client.submit(Dispatch(begin="1h"), append_line, runs)
    daemons("stop", "slurmctld")
    with ThreadPoolExecutor() as pool:
        during = pool.submit(client.submit, Dispatch(), append_line, runs)
        daemons("start", "slurmctld")
        waiting.release()
        assert [waiting.result(120), during.result().result(120)] == ["ran"] * 2
    assert runs.read_text() == "ran\n" * 2


def test_a_job_that_a_crashed_controller_forgot_is_sent_again(client, daemons, runs):
    state = "/var/spool/slurm/state"
    daemons("stop", "slurmctld")
    shell(f"sudo cp -a {state} {state}.before")
    daemons("start", "slurmctld")
    job = client.submit(Dispatch(begin="8s"), append_line, runs)
    daemons("kill", "slurmctld")
    shell(f"sudo rm -r {state}; sudo mv {state}.before {state}")
    daemons("start", "slurmctld")
    stranger = shell("sbatch --parsable -o /dev/null --wrap 'sleep 600'")
    assert (job.result(120), runs.read_text()) == ("ran", "ran\n")
    assert stranger == job.id != job.slurm_id
    assert shell(f"squeue -h -j {stranger} -o %T") in ("PENDING", "RUNNING")


@pytest.mark.parametrize("by", [" by 0", ""], ids=["by root", "by whom a crash erased"])
def test_a_job_that_a_node_failed_to_launch_is_sent_again(client, stand_in, runs, by):
    # slurmd cancels such a job as root. A script that never reaches the guard stands in for that.
    unlaunched = "'--wrap=sudo scancel $SLURM_JOB_ID; sleep 600' < /dev/null"
    stand_in("sbatch", f'((CALL == 1)) && exec "$REAL" "$@" {unlaunched}; exec "$REAL" "$@"')
    for command in ("squeue", "sacct"):  # however slow this machine is
        stand_in(command, f'"$REAL" "$@" | sed -E \'{END_AT_START}; s/ by 0/{by}/\'')
    job = client.submit(Dispatch(), append_line, runs)
    assert (job.result(120), runs.read_text()) == ("ran", "ran\n")
    assert job.slurm_id != job.id


def test_a_controller_that_dies_while_it_describes_itself_is_asked_again(stand_in):
    down = '"$REAL" "$@" | sed "s/is UP/is DOWN/"; exit 1'
    stand_in("scontrol", f'if ((CALL == 1)); then {down}; fi; exec "$REAL" "$@"')
    backend = Client().backend
    with pytest.raises(Unavailable, match="is DOWN"):
        backend.facts()
    assert backend.facts().partitions

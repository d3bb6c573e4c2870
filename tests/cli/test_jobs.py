import json
import re
import subprocess
import sys

import pytest
from typer.main import get_command

from logisched import Client
from logisched_cli.main import build_app

pytestmark = pytest.mark.usefixtures("local_client")


def logisched(*args, code=0):
    done = subprocess.run(
        [sys.executable, "-m", "logisched_cli", *args], capture_output=True, text=True
    )
    assert done.returncode == code, done.stderr
    assert "Traceback" not in done.stderr
    return done


def test_a_job_is_submitted_followed_and_read_back():
    command = ["sh", "-c", "echo $WORD; exit 7"]
    job_id = logisched(
        "submit", "dispatch", "--env", "WORD=hi", "--wait", "--", *command, code=7
    ).stdout
    status = json.loads(logisched("status", job_id, "--json").stdout)
    assert [status[key] for key in ("id", "state", "exit_code", "job_class")] == [
        "1",
        "FAILED",
        7,
        "dispatch",
    ]
    assert logisched("logs", "--follow", "1").stdout == "hi\n"
    assert "exit code 7" in logisched("list").stdout
    assert "Removed 1" in logisched("clean", "--older-than", "0").stderr


def test_a_wait_can_time_out_and_a_job_can_be_cancelled():
    logisched("submit", "fill", "--set", "begin=1h", "--", "true")
    assert "goes on" in logisched("wait", "1", "--timeout", "0.1s", code=124).stderr
    logisched("cancel", "1")
    assert "cancelled" in logisched("wait", "1", code=1).stderr


def test_a_dry_run_prints_the_sbatch_call_and_no_secret():
    args = [
        "--gpus",
        "64",
        "--time",
        "8h",
        "--env",
        "TOKEN=hush",
        "--dry-run",
        "--",
        "python",
        "a b",
    ]
    call = logisched("submit", "Training", *args).stdout
    assert call.startswith("sbatch ")
    assert {"--nodes=16", "--segment=16", "--qos=training", "--time=480"} <= set(call.split())
    assert "hush" not in call
    assert json.loads(logisched("list", "--json").stdout) == []


def test_help_shows_every_command():
    listed = re.findall(r"^  ([a-z]+)  ", logisched("--help").stdout, re.MULTILINE)
    assert sorted(listed) == sorted(get_command(build_app()).commands)


def test_a_variable_can_stay_off_the_command_line(monkeypatch):
    monkeypatch.setenv("TOKEN", "hush")
    logisched("submit", "eta", "--env", "TOKEN", "--", "true")
    assert Client().job(1).spec.env == {"TOKEN": "hush"}
    assert "NAME=VALUE" in logisched("submit", "eta", "--env", "UNSET", "true", code=64).stderr


def test_classes_are_listed():
    assert json.loads(logisched("classes", "--json").stdout)[1]["service_level_seconds"] == 90
    assert "production-cpu" in logisched("classes").stdout


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["submit", "dispach", "--", "true"], "The classes are: eta, dispatch"),
        (["submit", "eta", "--time", "01:30", "--", "true"], "time: '01:30' is ambiguous"),
        (["submit", "eta"], "Say what to run"),
        (["submit", "eta", "--script", "missing.sh"], "No such file"),
        (["status", "abc"], "not a job id"),
        (["policy", "plan", "--typo"], "No such option"),
    ],
)
def test_a_mistake_gets_a_message(args, message):
    assert message in logisched(*args, code=64).stderr

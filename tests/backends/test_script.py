"""The batch script's guard and limits, run by bash alone."""

import getpass
import os
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from logisched.model.errors import InputError
from logisched.model.request import Request
from logisched.runtime import layout
from logisched.slurm.launch import Launch
from logisched.slurm.options import to_options
from logisched.slurm.script import render


def run(launch, **variables):
    variables |= {"PATH": os.environ["PATH"], "SLURM_JOB_ID": "1"}
    script = os.fsencode(render(launch))
    return subprocess.run(["bash"], input=script, env=variables, capture_output=True)


def test_the_empty_folder_that_slurm_makes_for_a_log_is_not_the_jobs(tmp_path):
    launch = Launch("command", ["echo", "ran"], str(tmp_path))
    assert (run(launch).returncode, list(tmp_path.iterdir())) == (layout.FOLDER_UNSEEN, [])
    (tmp_path / layout.RECORD).touch()
    assert run(launch).stdout == b"ran\n"


def test_a_folder_that_only_the_node_can_name(tmp_path):
    launch = Launch("command", ["true"], "~/a b/{user}/$x", make_folder=True)
    assert run(launch, HOME=str(tmp_path)).returncode == 0
    assert (tmp_path / "a b" / getpass.getuser() / "$x" / "exit.0").is_symlink()


@pytest.mark.parametrize("kind", ["command", "script"])
@pytest.mark.parametrize(("then", "claim"), [("TERM", "stopped.0.1"), ("0", "exit.0")])
def test_work_has_finished_after_sigcont_unless_sigterm_follows(tmp_path, kind, then, claim):
    work = f"#!/bin/sh\nkill -CONT $PPID; sleep 0.1; (sleep 0.1; kill -{then} $PPID) &"
    argv = ["sh", "-c", work] if kind == "command" else []
    run(Launch(kind, argv, str(tmp_path), source=work, make_folder=True))
    assert {path.name for path in tmp_path.iterdir()} & {"stopped.0.1", "exit.0"} == {claim}


@settings(max_examples=25, deadline=None)
@given(st.lists(st.sampled_from(["\n", "\r", "#PBS -q x", "#BSUB", "'", "$(x)", "\\", "\udcff"])))
def test_text_reaches_the_command_and_none_reaches_sbatch(tmp_path_factory, pieces):
    text, folder = "".join(pieces), str(tmp_path_factory.mktemp("job"))
    launch = Launch("command", ["printf", "%s", text], folder, make_folder=True)
    assert run(launch).stdout == os.fsencode(text)
    assert not any(sign in render(launch) for sign in ("\r\n", "\n#PBS", "\n#BSUB"))


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"argv": ["x" * 2**17]}, "argument of the command takes 131,072 bytes"),
        ({"argv": ["a\0"]}, "NUL"),
        ({"argv": ["\ud800"]}, "not valid Unicode"),
        ({"env": {"BIG": "é" * 2**16}}, "variable BIG"),
        ({"kind": "script", "source": "é" * 2**21}, "limit is 4,194,304"),
    ],
    ids=range(5),
)
def test_what_could_never_start_is_refused(fields, complaint):
    with pytest.raises(InputError, match=complaint):
        render(Launch(**{"kind": "command", "argv": ["true"], "folder": "/f"} | fields))


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"name": "é" * 513}, "--job-name takes 1,026 bytes"),
        ({"name": "a\0b"}, "NUL"),
        ({"dependencies": {"afterok": ("1234567",) * 17_000}}, "--dependency"),
    ],
    ids=range(3),
)
def test_an_option_past_slurms_limit_is_named(fields, complaint):
    with pytest.raises(InputError, match=complaint):
        to_options(Request(**fields))

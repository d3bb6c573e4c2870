import os
import resource
import subprocess
import sys
from pathlib import Path

import pytest

from logisched import InputError
from logisched.user_files import write_file
from logisched_workloads.eta.example import write_example


def logisched(folder, arguments, stdout=None):
    (folder / "site.toml").write_text(f'[cluster]\nfolder = "{folder}/jobs"\n')
    return subprocess.run(
        [sys.executable, "-m", "logisched_cli", *arguments.split(), "--backend", "local"],
        cwd=folder,
        env={**os.environ, "LOGISCHED_CONFIG": str(folder / "site.toml")},
        stdout=stdout,
        stderr=subprocess.PIPE,
        text=True,
        check=False,
    )


def test_a_link_is_followed_and_a_private_file_stays_private(tmp_path):
    (plan := tmp_path / "plan.json").touch(0o600)
    (tmp_path / "today.json").symlink_to(plan)
    write_file(tmp_path / "today.json", b"new")
    assert (plan.read_bytes(), plan.stat().st_mode & 0o777) == (b"new", 0o600)


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_file(pipe, b"new")
        assert reader.read() == b"new"


def test_a_full_disk_keeps_the_old_file_and_leaves_no_part(tmp_path, monkeypatch):
    monkeypatch.setattr("logisched_workloads.eta.example._flights", lambda days: ["x"] * 2**20)
    (plan := tmp_path / "plan.json").write_text("old")
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, usual[1]))
    try:
        with pytest.raises(InputError, match="too large"):
            write_file(plan, bytes(2**21))
        with pytest.raises(InputError, match="too large"):
            write_example(tmp_path / "trips.csv")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert (list(tmp_path.iterdir()), plan.read_text()) == ([plan], "old")


@pytest.mark.parametrize(
    "arguments",
    [
        "train --example --weights .",
        "dispatch --example --out site.toml/plan.json",
        "eta train site.toml --out .",
    ],
)
def test_a_bad_place_for_the_result_is_refused_before_the_job(tmp_path, arguments):
    assert "Cannot write" in logisched(tmp_path, arguments).stderr
    assert not (tmp_path / "jobs").exists()


def test_the_plan_is_saved_although_it_cannot_be_printed(tmp_path):
    with Path("/dev/full").open("w") as full:
        done = logisched(tmp_path, "dispatch --example --seconds 0 --out plan.json", full)
    assert "No space left" in done.stderr
    assert (tmp_path / "plan.json").exists()

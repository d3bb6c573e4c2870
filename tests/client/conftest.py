import os
import shutil

import pytest

from logisched import Client


@pytest.fixture
def client():
    with Client() as client:
        yield client


@pytest.fixture
def stand_in(tmp_path_factory, monkeypatch):
    """Wrap one of Slurm's commands in shell lines, which see it as $REAL and count in $CALL."""

    def wrap(name, lines='exec "$REAL" "$@"'):
        folder = tmp_path_factory.mktemp("bin")
        calls = folder / "calls"
        calls.touch()
        (folder / name).write_text(
            f"#!/bin/bash\nREAL={shutil.which(name, path='/usr/bin')}\n"
            f"echo ${{#}} >> {calls}\nCALL=$(wc -l < {calls})\n{lines}\n"
        )
        (folder / name).chmod(0o755)
        monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
        return lambda: len(calls.read_text().splitlines())

    return wrap

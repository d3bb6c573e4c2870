"""A pyslurm that is missing or does not fit, which no one machine can have all at once."""

import sys

import pytest

from logisched.model.errors import ConfigError, MissingExtra
from logisched.model.request import Request
from logisched.slurm.pyslurm.backend import PyslurmBackend, _load


@pytest.fixture(autouse=True)
def slurm_24_11(tmp_path, monkeypatch):
    (tmp_path / "sbatch").write_text("#!/bin/sh\necho slurm-wlm 24.11.5\n")
    (tmp_path / "sbatch").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "pyslurm", raising=False)
    _load.cache_clear()


def test_a_missing_one_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyslurm", None)
    with pytest.raises(MissingExtra, match="'pyslurm' extra"):
        PyslurmBackend().submit(Request())


@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        ("__version__ = '25.5.0'", "was built for Slurm 25.05"),
        ("raise ImportError('libslurm.so.44: cannot open')", "does not load.*libslurm.so.44"),
        ("import os; os.write(2, b'fatal: no config'); os._exit(1)", "does not load.*no config"),
    ],
)
def test_one_that_does_not_fit_says_so_and_the_program_lives(tmp_path, source, complaint):
    (tmp_path / "pyslurm.py").write_text(source)
    with pytest.raises(ConfigError, match=rf"{complaint}.*24\.11.*sbatch backend"):
        PyslurmBackend().submit(Request())

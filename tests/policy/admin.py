"""Acting as the mini cluster's administrator."""

import subprocess
import tomllib
from pathlib import Path

from logisched import policy
from logisched.model.site import Site
from logisched.slurm.shell import LocalShell

EXAMPLE = Path(__file__).parents[2] / "examples/policy.toml"


class RootShell(LocalShell):
    def run(self, argv, **options):
        return super().run(["sudo", *argv], **options)


def run(line):
    return subprocess.check_output(line, shell=True, text=True).strip()


def site_with(toml):
    return Site(**tomllib.loads(toml))


def plan(site, now=None):
    return policy.plan(site, LocalShell(), now)


def apply(site, now=None):
    policy.apply(plan(site, now), RootShell())

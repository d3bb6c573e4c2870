"""The choices that make one mini cluster differ from another."""

import hashlib
import json
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path

from logisched.model.errors import InputError
from logisched.testing.interpreter import host_python_fits

DEBIAN_SUITES = {"24.11": "trixie", "22.05": "bookworm"}


@dataclass(frozen=True, kw_only=True)
class Setup:
    """What a mini cluster looks like."""

    release: str = "24.11"
    accounting: bool = True
    monitoring: bool = False
    """Run `logisched export`, and a Prometheus that scrapes it."""
    config: str | Path = ""
    """A logisched.toml, as text or as a path. Its policy names the nodes and is enforced."""
    policy: bool = True
    """Without it there are no QoS, accounts or blocks, and only the partitions in `slurm_conf`."""
    slurm_conf: str = ""
    """Lines for the end of slurm.conf, where they win over earlier ones."""
    cpus_per_cpu_node: int = 8
    host_python: bool = field(default_factory=host_python_fits)
    """Run this very Python on the cluster, and not one built inside with the same packages."""
    image: str | None = None
    """A ready image to run, in place of the one built for `release`."""

    def __post_init__(self) -> None:
        if self.release not in DEBIAN_SUITES:
            choices = " or ".join(DEBIAN_SUITES)
            raise InputError(f"The mini cluster runs Slurm {choices}, not {self.release!r}")

    @property
    def has_blocks(self) -> bool:
        """Whether the racks are blocks of `topology/block`."""
        return self.policy and self.release != "22.05"

    @cached_property
    def config_text(self) -> str:
        """The text of `config`. A file is read once, since it may be a pipe."""
        from logisched.config import read_config  # Late, since it would slow `exec` down.

        return read_config(self.config) if isinstance(self.config, Path) else self.config

    def fingerprint(self) -> str:
        """A text that differs whenever the cluster would."""
        choices = json.dumps(asdict(self) | {"config": self.config_text}, sort_keys=True)
        return hashlib.sha256(choices.encode()).hexdigest()

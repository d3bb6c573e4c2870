"""From a cluster's settings to a backend and its files."""

from typing import NamedTuple

from logisched.model.connection import Connection
from logisched.model.errors import Unsupported
from logisched.slurm.backend import Backend
from logisched.slurm.files import Files, LocalFiles
from logisched.slurm.shell import LocalShell, Shell


class Access(NamedTuple):
    """All that the caller has of one cluster."""

    backend: Backend
    files: Files
    shell: Shell | None = None  # where Slurm's commands can be run, if anywhere
    shares_files: bool = True  # jobs see `files`; if not, it holds only the caller's records
    on_cluster: bool = True  # jobs see the caller's interpreter, directory and environment


def connect(connection: Connection) -> Access:
    """Set up the configured backend. Nothing is contacted yet."""
    match connection.backend:
        case "sbatch":
            from logisched.slurm.commands import CommandBackend

            shell = LocalShell()
            return Access(CommandBackend(shell), LocalFiles(), shell)
        case "local":
            from logisched.slurm.local import LocalBackend

            return Access(LocalBackend(connection.folder), LocalFiles())
        case other:
            raise Unsupported(f"The {other} backend is not available")

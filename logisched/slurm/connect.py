"""From a cluster's settings to a backend and its files."""

from typing import NamedTuple

from logisched.model.connection import Connection
from logisched.model.errors import ConfigError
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
        case "pyslurm":
            from logisched.slurm.pyslurm.backend import PyslurmBackend

            return Access(PyslurmBackend(), LocalFiles(), LocalShell())
        case "ssh":
            return _over_ssh(connection)
        case "rest":
            return _over_rest(connection)


def _over_ssh(connection: Connection) -> Access:
    from logisched.slurm.ssh.backend import SshBackend
    from logisched.slurm.ssh.files import SshFiles
    from logisched.slurm.ssh.session import Session

    if connection.ssh is None:
        raise ConfigError('SSH needs a host in the config: host = "login" under [cluster.ssh]')
    session = Session(connection.ssh)
    backend = SshBackend(session)
    return Access(backend, SshFiles(session), backend.shell, on_cluster=False)


def _over_rest(connection: Connection) -> Access:
    from logisched.slurm.rest.backend import RestBackend

    if connection.rest is None:
        raise ConfigError(
            'REST needs a URL in the config: url = "https://..." under [cluster.rest]'
        )
    backend = RestBackend(connection.rest)
    match connection.rest.files:
        case "shared":
            return Access(backend, LocalFiles(), on_cluster=connection.python is None)
        case "ssh":
            return Access(backend, _over_ssh(connection).files, on_cluster=False)
        case "none":
            return Access(backend, LocalFiles(), shares_files=False, on_cluster=False)

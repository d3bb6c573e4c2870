"""The backend that runs Slurm's commands on a login node."""

from logisched.slurm.commands import CommandBackend
from logisched.slurm.ssh.session import Session
from logisched.slurm.ssh.shell import SshShell


class SshBackend(CommandBackend):
    """The commands backend, with a session to let go of."""

    def __init__(self, session: Session) -> None:
        self.shell, self._session = SshShell(session), session
        super().__init__(self.shell)

    def close(self) -> None:
        self._session.close()

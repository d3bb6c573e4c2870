"""Slurm's commands on a login node."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from functools import cached_property

from logisched.model.errors import ConfigError
from logisched.slurm.shell import READING, Reply, clean_environment
from logisched.slurm.ssh.session import Session

_NOT_FOUND = 127
_START = "logisched-environment"
_NOT_PASSED_ON = re.compile(r"SSH_\w+|SHELLOPTS|BASHOPTS|E?UID|PPID|(OLD)?PWD|SHLVL|_")


class SshShell:
    """Runs commands in the environment that the user has after logging in."""

    def __init__(self, session: Session) -> None:
        self._session = session

    def run(
        self,
        argv: Sequence[str],
        *,
        stdin: str = "",
        environment: Mapping[str, str] | None = None,
        timeout: float = 180,
    ) -> Reply:
        login = self._login_environment
        if environment is None:
            environment = login | READING
        # Only builtins see the input and the variables, which keeps them off every command line.
        path = shlex.quote(login.get("PATH", ""))
        lines = [
            f'set -- "$(PATH={path} type -P {shlex.quote(argv[0])})" {shlex.join(argv[1:])}',
            f'[ -n "$1" ] || exit {_NOT_FOUND}',
            "unset $(compgen -e)",
            *(_export(name, value) for name, value in environment.items()),
            f'builtin printf %s {shlex.quote(stdin)} | "$@"',
        ]
        code, stdout, stderr = self._session.execute("\n".join(lines), timeout=timeout)
        if code == _NOT_FOUND and not stderr:
            raise ConfigError(
                f"{argv[0]} is not on PATH after logging in to {self._session.settings.host}. "
                'Add what it needs to the ssh settings, like setup = ["module load slurm"].'
            )
        return Reply(code, stdout.decode(errors="replace"), stderr)

    @cached_property
    def _login_environment(self) -> dict[str, str]:
        """Read once, because a site's profile can take seconds."""
        settings = self._session.settings
        steps = [f"{{ {line}\n}} || exit" for line in settings.setup]
        script = "\n".join([*steps, rf"printf '\0{_START}\0%s\0' $(umask); env -0"])
        program = f"bash -l <(printf %s {shlex.quote(script)}) </dev/null"
        code, stdout, stderr = self._session.execute(program, timeout=180)
        if code or _START.encode() not in stdout:  # a profile may `exec` another shell
            raise ConfigError(f"The set-up on {settings.host} exited with {code}: {stderr}")
        umask, *entries = os.fsdecode(stdout).partition(f"\0{_START}\0")[2].split("\0")
        pairs = (entry.partition("=") for entry in entries)
        return clean_environment(
            {name: value for name, _, value in pairs if name and not _NOT_PASSED_ON.fullmatch(name)}
        ) | {"SLURM_UMASK": umask}  # which sbatch gives the job instead of its own


def _export(name: str, value: str) -> str:
    function = re.fullmatch(r"BASH_FUNC_(\w+)(?:%%|\(\))", name)
    if function and value.startswith("() {"):  # such as `module`
        return f"eval {shlex.quote(function[1] + value)} && export -f {function[1]}"
    return f"export {shlex.quote(f'{name}={value}')} 2>/dev/null"  # bash refuses some names

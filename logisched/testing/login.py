"""What a session on the login node finds, whether it comes through `exec`, SSH or a login shell."""

import os
import re
import shlex
import sys
from pathlib import Path

from logisched.testing.interpreter import BUILT_PREFIX
from logisched.user_files import write_file

_SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"
_PASSED_ON = re.compile(r"(LOGISCHED|PYTEST|HF)_.*|PYTHONPATH|CI|TERM|COLUMNS|NO_COLOR|TZ")


def environment(host_python: bool) -> dict[str, str]:
    """The variables of every session."""
    programs = Path(sys.executable).parent if host_python else BUILT_PREFIX / "bin"
    return {"PATH": f"{programs}:{_SYSTEM_PATH}", "LANG": "C.UTF-8"}


def passed_on() -> dict[str, str]:
    """The caller's variables that `exec` takes along. The rest describe the host, or are secret."""
    return {name: value for name, value in os.environ.items() if _PASSED_ON.fullmatch(name)}


def files(host_python: bool) -> dict[str, str]:
    """The container's files that set `environment` for login shells and SSH commands."""
    settings = shlex.join(f"{name}={value}" for name, value in environment(host_python).items())
    return {
        "/etc/profile.d/minicluster.sh": f"export {settings}\n",
        "/etc/ssh/sshd_config.d/minicluster.conf": (
            f"SetEnv {settings}\nUsePAM no\nPasswordAuthentication no\n"
        ),
    }


def write_ssh_config(path: Path, name: str, port: int, host_key: str, private_key: str) -> None:
    """Write an OpenSSH config for the host, with the keys that it needs beside it."""
    folder = path.parent
    folder.mkdir(mode=0o700, exist_ok=True)
    (folder / "ssh_key").touch(mode=0o600)
    write_file(folder / "ssh_key", private_key.encode())
    write_file(folder / "known_hosts", f"[127.0.0.1]:{port} {host_key}\n".encode())
    settings = (
        f"Host {name}\n"
        "  HostName 127.0.0.1\n"
        f"  Port {port}\n"
        "  User user\n"
        "  IdentitiesOnly yes\n"
        f'  IdentityFile "{folder}/ssh_key"\n'
        f'  UserKnownHostsFile "{folder}/known_hosts"\n'
    )
    write_file(path, settings.encode())

"""Job folders on the cluster's side of an SSH connection."""

import os
import posixpath
import secrets
from collections.abc import Sequence
from functools import cached_property
from shlex import join, quote

from logisched.model.errors import StorageError
from logisched.slurm.files import LOG_CHUNK, Listing
from logisched.slurm.ssh.session import Session

_ABSENT = 44
_PRIVATE = """private() {
    trusted=$(find -H "$1" -maxdepth 0 -uid "$EUID" ! -perm /022) || exit
    [ -n "$trusted" ] && return
    echo "it is not trusted, because another user could have written to it" >&2; exit 1
}"""


class SshFiles:
    """Each call is one round trip, and needs only bash and GNU's file tools there."""

    def __init__(self, session: Session) -> None:
        self._session = session

    def expand(self, path: str) -> str:
        if path == "~" or path.startswith("~/"):
            path = "." + path[1:]
        return posixpath.normpath(posixpath.join(self._home, path))

    def make_folder(self, path: str) -> None:
        self._run(path, 'mkdir -p -m 700 -- "$1"')

    def check_private(self, path: str) -> None:
        self._run(path, f'{_PRIVATE}; private "$1"')

    def writable(self, path: str) -> bool:
        return self._run(path, f'[ -w "$1" ] && [ -x "$1" ] || exit {_ABSENT}') is not None

    def write(self, path: str, data: bytes) -> None:
        # A dropped connection looks like the end of the data, so the size decides.
        program = f"""draft=$1.{secrets.token_hex(4)}.part; umask 077
            cat >"$draft" && [ "$(wc -c <"$draft")" = {len(data)} ] && mv -fT -- "$draft" "$1" ||
            {{ rm -f -- "$draft"; exit 1; }}"""
        self._run(path, program, data)

    def read(self, path: str) -> bytes | None:
        program = f"""{_PRIVATE}; [ -e "$1" ] || exit {_ABSENT}
            exec <"$1" && private /dev/stdin && private "${{1%/*}}/" && cat"""
        return self._run(path, program)

    def read_log(self, path: str, start: int = 0) -> bytes:
        offset = f"+{start + 1}" if start >= 0 else -start
        program = f"""[ -e "$1" ] || exit {_ABSENT}
            exec <"$1" && tail -c {offset} | head -c {LOG_CHUNK}"""
        return self._run(path, program) or b""

    def claim(self, path: str, value: str) -> str:
        program = f'ln -sT -- {quote(value)} "$1"; readlink -n -- "$1"'
        return os.fsdecode(self._run(path, program) or b"")

    def claimed(self, path: str) -> str | None:
        value = self._run(path, f'[ -L "$1" ] || exit {_ABSENT}; readlink -n -- "$1"')
        return None if value is None else os.fsdecode(value)

    def listings(self, folders: Sequence[str]) -> list[Listing]:
        if not folders:
            return []
        find = r'find -H "$@" -ignore_readdir_race -mindepth 1 -maxdepth 1 -printf "%H\0%f\0%l\0"'
        program = rf"""for folder in {join(folders)}; do
                [ -d "$folder" ] && printf '%s\0' "$folder"
            done | xargs -0r sh -c {quote(find)} sh"""
        cells = os.fsdecode(self._run(folders[0], program) or b"").split("\0")
        found: dict[str, Listing] = {folder: {} for folder in folders}
        for folder, name, value in zip(cells[0::3], cells[1::3], cells[2::3], strict=False):
            found[folder][name] = value
        return [found[folder] for folder in folders]

    def remove(self, path: str) -> None:
        self._run(path, 'rm -rf -- "$1"')

    @cached_property
    def _home(self) -> str:
        return os.fsdecode(self._run("~", 'printf %s "$HOME"') or b"/")

    def _run(self, path: str, program: str, data: bytes = b"") -> bytes | None:
        """The output of a program that has the path as `$1`. None if it finds nothing there."""
        code, stdout, stderr = self._session.execute(f"set -- {quote(path)}\n{program}", data)
        if code == _ABSENT:
            return None
        if code:
            raise StorageError(f"{self._session.settings.host}:{path}: {stderr}")
        return stdout

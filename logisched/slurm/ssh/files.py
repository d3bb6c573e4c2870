"""Job folders on the cluster's side of an SSH connection."""

import io
import os
import posixpath
import secrets
import tarfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from shlex import join, quote

from logisched.model.errors import StorageError
from logisched.slurm.files import LOG_CHUNK, Files, Listing, require_private
from logisched.slurm.ssh.session import Session

# One process for any number of files, which gives each one's owner and mode as it was opened.
_TAR = "TAR_OPTIONS= tar -cPh -f- -b1 --format=gnu --no-recursion --hard-dereference --no-unquote"
_FIND_ENTRIES = r'find -H "$@" -ignore_readdir_race -mindepth 1 -maxdepth 1 -printf "%H\0%f\0%l\0"'


class SshFiles(Files):
    """Each call is one bash program, and needs only GNU's file tools there."""

    def __init__(self, session: Session) -> None:
        self._session = session

    def expand(self, path: str) -> str:
        if path == "~" or path.startswith("~/"):
            path = "." + path[1:]
        return posixpath.normpath(posixpath.join(self._session.account.home, path))

    def make_folder(self, *paths: str) -> None:
        self._run(f"mkdir -p -m 700 -- {join(paths)}")

    def check_private(self, *paths: str) -> None:
        lines = self._run(f"stat -Lc '%u %a' -- {join(paths)}").splitlines()
        for path, (owner, mode) in zip(paths, map(bytes.split, lines), strict=True):
            self._require_private(path, int(owner), int(mode, 8))

    def writable(self, path: str) -> bool:
        return bool(self._run(f"if [ -w {quote(path)} ] && [ -x {quote(path)} ]; then echo; fi"))

    def create(self, folder: str, contents: Mapping[str, bytes]) -> None:
        # An earlier try whose reply was lost may have made it, or may still be at work.
        steps = ['mkdir -p -- "$draft"']
        steps += (f'head -c {len(data)} >"$draft"/{quote(name)}' for name, data in contents.items())
        self._put(folder, steps, b"".join(contents.values()), unless='[ -d "$1" ]')

    def write(self, path: str, data: bytes) -> None:
        self._put(path, [f'head -c {len(data)} >"$draft"'], data)

    def read(self, path: str) -> bytes | None:
        return self.read_all([path])[0]

    def read_all(self, paths: Sequence[str]) -> list[bytes | None]:
        return self._unpack(self._look(_pack(paths)), paths) if paths else []

    def read_log(self, path: str, start: int = 0) -> bytes:
        offset = f"+{start + 1}" if start >= 0 else -start
        return self._run(f"""[ -e {quote(path)} ] || exit 0
            exec <{quote(path)} && tail -c {offset} | head -c {LOG_CHUNK}""")

    def claim(self, path: str, value: str) -> str:
        return self.claim_all({path: value})[0]

    def claim_all(self, values: Mapping[str, str]) -> list[str]:
        lines = [
            r"""claim() { ln -sT -- "$2" "$1" && printf '%s\0' "$2" || readlink -z -- "$1"; }""",
            *(f"claim {quote(path)} {quote(value)} || exit" for path, value in values.items()),
        ]
        return _cells(self._run("\n".join(lines))) if values else []

    def claimed(self, path: str) -> str | None:
        return self.claimed_all([path])[0]

    def claimed_all(self, paths: Sequence[str]) -> list[str | None]:
        find = _for_each("-L", paths, r'find "$@" -maxdepth 0 -printf "%p\0%l\0"')
        cells = _cells(self._look(find)) if paths else []
        return list(map(dict(zip(cells[0::2], cells[1::2], strict=True)).get, paths))

    def listings(self, folders: Sequence[str]) -> list[Listing]:
        entries = self._look(_for_each("-d", folders, _FIND_ENTRIES)) if folders else b""
        return _listings(entries, folders)

    def survey(self, folders: Sequence[str], name: str) -> list[tuple[Listing, bytes | None]]:
        if not folders:
            return []
        paths, mark = [f"{folder}/{name}" for folder in folders], secrets.token_hex(12)
        program = f"{_for_each('-d', folders, _FIND_ENTRIES)} && printf {mark} && {_pack(paths)}"
        entries, _, archive = self._look(program).partition(mark.encode())
        return list(zip(_listings(entries, folders), self._unpack(archive, paths), strict=True))

    def remove(self, *paths: str) -> None:
        if paths:
            self._run(rf"printf '%s\0' {join(paths)} | xargs -0 rm -rf --")

    def _put(self, path: str, steps: list[str], data: bytes, unless: str = "false") -> None:
        """Fill a draft by `steps`, which read the data, and rename it."""
        # A dropped connection looks like the end of the data, so one more byte must follow them.
        steps = [*steps, "read -r", 'mv -fT -- "$draft" "$1"']
        program = f"""set -- {quote(path)}; draft=$1.{secrets.token_hex(4)}.part; umask 077
            {" && ".join(steps)} ||
            {{ rm -rf -- "$draft"; printf '%s was not written' "$1" >&2; {unless}; }}"""
        self._run(program, data + b"\n")

    def _unpack(self, archive: bytes, paths: Sequence[str]) -> list[bytes | None]:
        with tarfile.TarFile(fileobj=io.BytesIO(archive)) as tar:
            found = {member.name: member for member in tar}
        contents = {}
        for path in found.keys() & set(paths):
            if folder := found.get(posixpath.dirname(path)):  # or both were just removed
                file = found[path]
                self._require_private(file.name, file.uid, file.mode)
                self._require_private(folder.name, folder.uid, folder.mode)
                contents[path] = archive[file.offset_data : file.offset_data + file.size]
        return list(map(contents.get, paths))

    def _require_private(self, path: str, owner: int, mode: int) -> None:
        session = self._session
        require_private(f"{session.settings.host}:{path}", owner == session.account.uid, mode)

    def _look(self, program: str) -> bytes:
        with suppress(StorageError):  # as when a path is removed between its test and its use
            return self._run(program)
        return self._run(program)

    def _run(self, program: str, data: bytes = b"") -> bytes:
        code, stdout, stderr = self._session.execute(program, data)
        if code:
            raise StorageError(f"{self._session.settings.host}: {stderr[-1000:]}")
        return stdout


def _existing(test: str, paths: Iterable[str]) -> str:
    """Print the paths that pass a test. Builtins do it, so there can be any number."""
    return rf"""for path in {join(paths)}; do [ {test} "$path" ] && printf '%s\0' "$path"; done"""


def _for_each(test: str, paths: Sequence[str], command: str) -> str:
    return f"{_existing(test, paths)} | xargs -0r sh -c {quote(command)} sh"


def _pack(paths: Sequence[str]) -> str:
    """An archive of the files that exist, and of their folders."""
    folders = dict.fromkeys(map(posixpath.dirname, paths))
    # tar's 1 means that something was renamed meanwhile, and what it had opened is still whole.
    return f"{{ {_existing('-e', [*paths, *folders])} | {_TAR} --null -T-; (($? < 2)); }}"


def _cells(output: bytes) -> list[str]:
    return os.fsdecode(output).split("\0")[:-1]


def _listings(entries: bytes, folders: Sequence[str]) -> list[Listing]:
    cells = _cells(entries)
    found: dict[str, Listing] = {folder: {} for folder in folders}
    for folder, name, value in zip(cells[0::3], cells[1::3], cells[2::3], strict=True):
        found[folder][name] = value
    return [found[folder] for folder in folders]

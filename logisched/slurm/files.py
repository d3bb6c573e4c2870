"""Private, atomic access to job folders."""

import os
import secrets
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Protocol

from logisched.model.errors import StorageError

Listing = dict[str, str]
"""A folder's names, each with its value if it is a claim, and "" if not."""


class Files(Protocol):
    """The file system that holds job folders. Paths are absolute.

    A call raises `StorageError`, or `Unavailable` if it is worth trying again.
    """

    def expand(self, path: str) -> str:
        """Make a path absolute, reading `~` as the user's home there."""

    def make_folder(self, path: str) -> None:
        """Create a folder and its parents, the folder itself for its owner alone."""

    def check_private(self, path: str) -> None:
        """Raise unless this is the user's own, and nobody else can write to it."""

    def writable(self, path: str) -> bool:
        """Whether the user can create files in this folder."""

    def write(self, path: str, data: bytes) -> None:
        """Replace a file in one step, for its owner alone."""

    def read(self, path: str) -> bytes | None:
        """A whole file, if it exists. It and its folder must pass `check_private`."""

    def read_log(self, path: str, start: int = 0) -> bytes:
        """Up to 16 MiB from an offset, counted from the end if negative. Missing is empty."""

    def claim(self, path: str, value: str) -> str:
        """Set a value unless one is set, and return the one that stands.

        A claim is a symbolic link, because making one is atomic even on NFS, and a shell can.
        """

    def claimed(self, path: str) -> str | None:
        """A claim's value, if it is set."""

    def listings(self, folders: Sequence[str]) -> list[Listing]:
        """What each folder holds. A missing one is empty."""

    def remove(self, path: str) -> None:
        """Delete a file, claim or whole folder, if it exists."""


LOG_CHUNK = 16 * 2**20


class LocalFiles:
    """This machine's file system."""

    def expand(self, path: str) -> str:
        return str(Path(os.path.expanduser(path)).absolute())  # noqa: PTH111 (~nobody stays, as in sh)

    def make_folder(self, path: str) -> None:
        with _storage(path):
            Path(path).mkdir(mode=0o700, parents=True, exist_ok=True)

    def check_private(self, path: str) -> None:
        with _storage(path):
            _check_private(path, Path(path).stat())

    def writable(self, path: str) -> bool:
        return os.access(path, os.W_OK | os.X_OK)

    def write(self, path: str, data: bytes) -> None:
        draft = Path(f"{path}.{secrets.token_hex(4)}.part")
        with _storage(path):
            try:
                with open(draft, "xb", opener=lambda p, flags: os.open(p, flags, 0o600)) as file:
                    file.write(data)
                draft.replace(path)
            except BaseException:
                draft.unlink(missing_ok=True)
                raise

    def read(self, path: str) -> bytes | None:
        with _storage(path), suppress(FileNotFoundError), Path(path).open("rb") as file:
            _check_private(path, os.fstat(file.fileno()))
            self.check_private(str(Path(path).parent))
            return file.read()
        return None

    def read_log(self, path: str, start: int = 0) -> bytes:
        with _storage(path), suppress(FileNotFoundError), Path(path).open("rb") as file:
            file.seek(start if start >= 0 else max(0, os.fstat(file.fileno()).st_size + start))
            return file.read(LOG_CHUNK)
        return b""

    def claim(self, path: str, value: str) -> str:
        with _storage(path):
            try:
                Path(path).symlink_to(value)
            except FileExistsError:
                return os.readlink(path)  # noqa: PTH115 (a Path would normalize the value)
        return value

    def claimed(self, path: str) -> str | None:
        with _storage(path), suppress(FileNotFoundError):
            return os.readlink(path)  # noqa: PTH115
        return None

    def listings(self, folders: Sequence[str]) -> list[Listing]:
        return [self._listing(folder) for folder in folders]

    def _listing(self, folder: str) -> Listing:
        with _storage(folder), suppress(FileNotFoundError), os.scandir(folder) as entries:
            return {e.name: (self.claimed(e.path) or "") if e.is_symlink() else "" for e in entries}
        return {}

    def remove(self, path: str) -> None:
        with _storage(path), suppress(FileNotFoundError):
            if Path(path).is_dir() and not Path(path).is_symlink():
                shutil.rmtree(path)
            else:
                Path(path).unlink()


def _check_private(path: str, status: os.stat_result) -> None:
    if status.st_uid != os.geteuid() or status.st_mode & 0o022:
        raise StorageError(f"{path} is not trusted, because another user could have written to it")


@contextmanager
def _storage(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(f"{path}: {error.strerror}") from error

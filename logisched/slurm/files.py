"""Private, atomic access to job folders."""

import os
import secrets
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Protocol

from logisched.model.errors import StorageError

Listing = dict[str, str]
"""A folder's names, each with its value if it is a claim, and "" if not."""

LOG_CHUNK = 16 * 2**20


class Files(Protocol):
    """The file system that holds job folders. Paths are absolute.

    A call costs at most one round trip, however many paths it takes, and is safe to repeat.
    It raises `StorageError`, or `Unavailable` if it is worth trying again.
    """

    def expand(self, path: str) -> str:
        """Make a path absolute, reading `~` as the user's home there."""

    def make_folder(self, *paths: str) -> None:
        """Create folders and their parents, each folder itself for its owner alone."""

    def check_private(self, *paths: str) -> None:
        """Raise unless these are the user's own, and nobody else can write to them."""

    def writable(self, path: str) -> bool:
        """Whether the user can create files in this folder."""

    def create(self, folder: str, contents: Mapping[str, bytes]) -> None:
        """Make a new private folder with files. Once the last one shows, all are whole."""

    def write(self, path: str, data: bytes) -> None:
        """Replace a file in one step, for its owner alone."""

    def read(self, path: str) -> bytes | None:
        """A whole file, if it exists. It and its folder must pass `check_private`."""

    def read_all(self, paths: Sequence[str]) -> list[bytes | None]:
        """`read` for each."""
        return [self.read(path) for path in paths]

    def read_log(self, path: str, start: int = 0) -> bytes:
        """Up to 16 MiB from an offset, counted from the end if negative. Missing is empty."""

    def claim(self, path: str, value: str) -> str:
        """Set a value unless one is set, and return the one that stands.

        A claim is a symbolic link, because making one is atomic even on NFS, and a shell can.
        """

    def claim_all(self, values: Mapping[str, str]) -> list[str]:
        """`claim` for each path and value, in order."""
        return [self.claim(path, value) for path, value in values.items()]

    def claimed(self, path: str) -> str | None:
        """A claim's value, if it is set."""

    def claimed_all(self, paths: Sequence[str]) -> list[str | None]:
        """`claimed` for each."""
        return [self.claimed(path) for path in paths]

    def listings(self, folders: Sequence[str]) -> list[Listing]:
        """What each folder holds. A missing one is empty."""

    def survey(self, folders: Sequence[str], name: str) -> list[tuple[Listing, bytes | None]]:
        """Each folder's listing, and then its file of this name."""
        paths = [f"{folder}/{name}" for folder in folders]
        return list(zip(self.listings(folders), self.read_all(paths), strict=True))

    def remove(self, *paths: str) -> None:
        """Delete files, claims or whole folders, where they exist."""


class LocalFiles(Files):
    """This machine's file system."""

    def expand(self, path: str) -> str:
        return str(Path(os.path.expanduser(path)).absolute())  # noqa: PTH111 (~nobody stays, as in sh)

    def make_folder(self, *paths: str) -> None:
        for path in paths:
            with _storage(path):
                Path(path).mkdir(mode=0o700, parents=True, exist_ok=True)

    def check_private(self, *paths: str) -> None:
        for path in paths:
            with _storage(path):
                _check_private(path, Path(path).stat())

    def writable(self, path: str) -> bool:
        return os.access(path, os.W_OK | os.X_OK)

    def create(self, folder: str, contents: Mapping[str, bytes]) -> None:
        self.make_folder(folder)
        *earlier, last = contents
        with _storage(folder):
            for name in earlier:
                _write_new(f"{folder}/{name}", contents[name])
        self.write(f"{folder}/{last}", contents[last])

    def write(self, path: str, data: bytes) -> None:
        draft = f"{path}.{secrets.token_hex(4)}.part"
        with _storage(path):
            try:
                _write_new(draft, data)
                os.replace(draft, path)  # noqa: PTH105 (pathlib would double its cost)
            except BaseException:
                Path(draft).unlink(missing_ok=True)
                raise

    def read(self, path: str) -> bytes | None:
        with _storage(path), suppress(FileNotFoundError), Path(path).open("rb") as file:
            _check_private(path, os.fstat(file.fileno()))
            _check_private(folder := path.rpartition("/")[0], Path(folder).stat())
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
                os.symlink(value, path)  # noqa: PTH211 (a Path would normalize the value)
            except FileExistsError:
                return os.readlink(path)  # noqa: PTH115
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

    def remove(self, *paths: str) -> None:
        for path in map(Path, paths):
            with _storage(str(path)), suppress(FileNotFoundError):
                if path.is_dir() and not path.is_symlink():
                    shutil.rmtree(path)
                else:
                    path.unlink()


def require_private(path: str, is_own: bool, mode: int) -> None:
    """Pickles and scripts are run, so nobody else may have had a hand in them."""
    if not is_own or mode & 0o022:
        raise StorageError(f"{path} is not trusted, because another user could have written to it")


def _check_private(path: str, status: os.stat_result) -> None:
    require_private(path, status.st_uid == os.geteuid(), status.st_mode)


def _write_new(path: str, data: bytes) -> None:
    with open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(data)


@contextmanager
def _storage(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(f"{path}: {error.strerror}") from error

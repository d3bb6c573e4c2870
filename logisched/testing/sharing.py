"""Which of the host's folders the cluster sees, at the same paths, as on a shared file system."""

import logging
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from itertools import filterfalse
from pathlib import Path
from typing import Any

log = logging.getLogger(__name__)

# Mounting the host's version of these would break the image, or let its daemons write there.
_SYSTEM_TREES = (
    *("/bin", "/dev", "/etc", "/lib", "/lib64", "/proc", "/run", "/sbin", "/sys", "/usr"),
    *("/users/other", "/users/user", "/var/lib/mysql", "/var/lib/prometheus"),
    *("/var/log/minicluster", "/var/spool/slurm", "/var/spool/slurmd"),
)
_FREE_TREES = ("/dev/shm", "/run/media", "/run/user", "/usr/local", "/usr/src")


def user_id() -> int:
    """The ordinary user's id: the caller's own, so that files have one owner on both sides."""
    return os.getuid() or 1000


def is_shareable(path: Path) -> bool:
    """Whether the image leaves this place free."""
    if any(map(path.is_relative_to, _FREE_TREES)):
        return True
    trees = map(Path, _SYSTEM_TREES)
    return not any(path.is_relative_to(tree) or tree.is_relative_to(path) for tree in trees)


def shared_folders(*more: Path) -> list[Path]:
    """The working and temporary folders, this Python and all it imports from, and `more`."""
    paths = [Path.cwd(), *more, *map(Path, [tempfile.gettempdir(), sys.prefix, sys.base_prefix])]
    paths += [*map(Path, sys.path), Path(__file__).parents[2]]  # An import hook may have found us.
    if sys.platform != "linux" and sys.prefix != sys.base_prefix:
        # That Python cannot run on the cluster, and Docker Desktop refuses to share /opt/homebrew.
        paths = [path for path in paths if not path.is_relative_to(sys.base_prefix)]
    if data := os.environ.get("LOGISCHED_TEST_DATA"):
        paths.append(Path(data))
    if os.getuid() != 0:
        paths.append(Path.home())  # Only root can add folders to a running container.
    spelled = {Path(os.path.normpath(path.absolute())) for path in paths}
    found = spelled | {path.resolve() for path in spelled}
    return _outermost(path for path in found if path.is_dir() and is_shareable(path))


def _outermost(paths: Iterable[Path]) -> list[Path]:
    unique = set(paths)
    return sorted(path for path in unique if unique.isdisjoint(path.parents))


class ContainerFiles:
    """A running container's file tree, which root on the engine's own machine can add to."""

    def __init__(self, details: dict[str, Any]) -> None:
        self._pid = details["State"]["Pid"]
        self._mounted = [mount["Destination"] for mount in details["Mounts"]]
        self._can_lend = False
        if os.getuid() == 0:
            with suppress(OSError):  # The pid means nothing here if the engine runs elsewhere.
                self._can_lend = details["Id"] in Path(f"/proc/{self._pid}/mountinfo").read_text()

    def can_see(self, folder: Path) -> bool:
        """Whether a command can work in this folder of the host, or in the image's own."""
        mounted = any(map(folder.is_relative_to, self._mounted))
        return mounted or self._can_lend or not is_shareable(folder)

    def lend(self, folders: Iterable[Path], words: Iterable[str]) -> None:
        """Give the user these folders, and any path among `words` that the container lacks."""
        if not self._can_lend:
            return
        # os.path, because Path raises for a word that is too long to be a name.
        named = (Path(word).resolve() for word in words if os.path.exists(word))  # noqa: PTH110
        wanted = [*folders, *(path for path in named if not self._inside(path).exists())]
        missing = _outermost(p for p in wanted if is_shareable(p) and not self._user_owns(p))
        if not missing:
            return
        script = Path(__file__).with_name("lend.py")
        arguments = map(str, [script, self._pid, user_id(), *missing])
        result = subprocess.run([sys.executable, "-IS", *arguments], capture_output=True, text=True)
        for path in filterfalse(self._user_owns, missing):
            cause = result.stderr.strip().rpartition("\n")[2] or "no id-mapped mounts here"
            log.warning("The cluster's user may be unable to write in %s (%s)", path, cause)

    def _inside(self, path: Path) -> Path:
        return Path(f"/proc/{self._pid}/root{path}")

    def _user_owns(self, path: Path) -> bool:
        with suppress(OSError):
            inside = self._inside(path).stat()
            return os.path.samestat(inside, path.stat()) and inside.st_uid == user_id()
        return False

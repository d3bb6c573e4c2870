"""As root, mount host paths in a running container so that its ordinary user owns them there.

An id-mapped mount changes who owns files as seen through that mount only: nothing on the host
changes, and what the user writes belongs to the path's real owner. Docker cannot make such mounts.
This runs as a script, `lend.py PID UID PATH...`, since only a single-threaded process may enter
another mount namespace.
"""

import ctypes
import os
import signal
import struct
import sys
from contextlib import suppress
from pathlib import Path

# System calls that are newer than some C libraries; their numbers are the same on every processor.
OPEN_TREE, MOVE_MOUNT, MOUNT_SETATTR = 428, 429, 442
AT_FDCWD, AT_EMPTY_PATH, AT_RECURSIVE = -100, 0x1000, 0x8000
OPEN_TREE_CLONE, MOVE_MOUNT_F_EMPTY_PATH, MNT_DETACH = 1, 4, 2
MOUNT_ATTR_NOSUID, MOUNT_ATTR_IDMAP, MS_PRIVATE = 2, 0x100000, 1 << 18
CLONE_NEWNS, CLONE_NEWUSER = 0x20000, 0x10000000
ID_COUNT = 2**32 - 1

libc = ctypes.CDLL(None, use_errno=True)


def checked(result: int) -> int:
    """A C call's result, or its error as an exception."""
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def system_call(*arguments: int | bytes) -> int:
    """Make a system call by number."""
    typed = [ctypes.c_long(each) if isinstance(each, int) else each for each in arguments]
    return checked(libc.syscall(*typed))


def swap_table(first: int, second: int) -> str:
    """An id map that exchanges two ids and keeps all others."""
    low, high = sorted((first, second))
    rows = {(low, high, 1), (high, low, 1), (0, 0, low), (low + 1, low + 1, high - low - 1)}
    rows.add((high + 1, high + 1, ID_COUNT - high - 1))
    return "".join(f"{inner} {outer} {count}\n" for inner, outer, count in rows if count > 0)


def swapping_namespace(owner: os.stat_result, user_id: int) -> int:
    """A user namespace in which the owner and the user trade places."""
    child = os.fork()
    if child == 0:
        libc.unshare(CLONE_NEWUSER)
        os.kill(os.getpid(), signal.SIGSTOP)
    try:
        os.waitpid(child, os.WUNTRACED)
        Path(f"/proc/{child}/uid_map").write_text(swap_table(owner.st_uid, user_id))
        Path(f"/proc/{child}/gid_map").write_text(swap_table(owner.st_gid, user_id))
        return os.open(f"/proc/{child}/ns/user", os.O_RDONLY)
    finally:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)


def detached_mount(path: Path, user_id: int) -> int:
    """A mount of `path` that is attached nowhere yet, id-mapped if its file system can be."""
    mount = system_call(OPEN_TREE, AT_FDCWD, bytes(path), OPEN_TREE_CLONE | AT_RECURSIVE)

    def set_attributes(flags: int, namespace: int = 0, depth: int = AT_RECURSIVE) -> None:
        attributes = struct.pack("4Q", flags, 0, MS_PRIVATE, namespace)
        system_call(MOUNT_SETATTR, mount, b"", AT_EMPTY_PATH | depth, attributes, len(attributes))

    set_attributes(MOUNT_ATTR_NOSUID)
    for depth in (AT_RECURSIVE, 0):  # One mount below it that cannot be mapped fails them all.
        with suppress(OSError):
            set_attributes(MOUNT_ATTR_IDMAP, swapping_namespace(path.stat(), user_id), depth)
            break
    return mount


def lend(container_pid: int, user_id: int, paths: list[Path]) -> None:
    """Mount each path at the same place in the container."""
    mounts = [(path, path.is_dir(), detached_mount(path, user_id)) for path in paths]
    checked(libc.setns(os.open(f"/proc/{container_pid}/ns/mnt", os.O_RDONLY), CLONE_NEWNS))
    os.umask(0o022)
    for path, is_folder, mount in mounts:
        libc.umount2(bytes(path), MNT_DETACH)  # Docker's plain mount, or one of a deleted path.
        if not path.exists():
            (path if is_folder else path.parent).mkdir(parents=True, exist_ok=True)
            if not is_folder:
                path.touch()
        system_call(MOVE_MOUNT, mount, b"", AT_FDCWD, bytes(path), MOVE_MOUNT_F_EMPTY_PATH)


if __name__ == "__main__":
    lend(int(sys.argv[1]), int(sys.argv[2]), [Path(path) for path in sys.argv[3:]])

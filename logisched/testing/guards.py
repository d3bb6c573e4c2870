"""What keeps other processes, and Ctrl-C, from cutting into a step."""

import fcntl
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def state_folder() -> Path:
    """The user's private folder for locks and the clusters' SSH keys."""
    folder = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
    folder /= "logisched/clusters"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


@contextmanager
def locked(name: str, mode: int = fcntl.LOCK_EX) -> Iterator[None]:
    """Hold a lock that all of this user's processes respect."""
    with (state_folder() / f"{name}.lock").open("a") as file:
        fcntl.flock(file, mode)
        yield


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Put off one Ctrl-C until the block ends. A second gets through, in case the block hangs."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.getsignal(signal.SIGINT) or signal.SIG_DFL

    def put_off(*_: object) -> None:
        signal.signal(signal.SIGINT, before)

    signal.signal(signal.SIGINT, put_off)
    try:
        yield
    finally:
        if signal.signal(signal.SIGINT, before) is not put_off:
            signal.raise_signal(signal.SIGINT)

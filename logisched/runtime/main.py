"""Runs a submitted function, and leaves its outcome in the job's folder."""

import errno
import json
import marshal
import os
import pickle
import signal
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import CoroutineType
from typing import Any

import cloudpickle

from logisched.runtime import layout
from logisched.runtime.context import ResumeLater, current
from logisched.runtime.frozen import import_from


def main() -> None:
    """Run this task's items that have no outcome yet."""
    folder = Path(os.environ["LOGISCHED_JOB_FOLDER"])
    task = int(os.environ["LOGISCHED_JOB_TASK"])
    with _private(folder / layout.CALL).open("rb") as file:
        header = json.loads(file.readline())
    if header["python"] != list(sys.version_info[:2]):
        wanted = "{}.{}".format(*header["python"])
        sys.exit(f"logisched: the function needs Python {wanted}, not {sys.version.split()[0]}")
    first = task * header["pack"]
    items = range(first, min(first + header["pack"], header["items"]))
    if len(items) > 1 and current().world_size == 1:
        _outlive_crashes(folder, items)
    _work(folder, task, header)


def _outlive_crashes(folder: Path, items: range) -> None:
    """Return in a child process, and in a new one whenever an item takes its process down."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    while worker := os.fork():
        code = os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1])
        if code == -signal.SIGKILL:
            time.sleep(2)  # if this is a preemption, we are next, and no item is to blame
        names = {path.name for path in folder.iterdir()}
        left = (i for i in items if not names & {f"{layout.RESULT}.{i}", f"{layout.ERROR}.{i}"})
        if code in (0, -signal.SIGTERM, layout.NO_ROOM) or (item := next(left, None)) is None:
            sys.exit(128 - code if code < 0 else code)
        cause = signal.strsignal(-code) if code < 0 else f"exit code {code}"
        _write_error(folder / f"{layout.ERROR}.{item}", f"its process died: {cause}")
    signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _work(folder: Path, task: int, header: dict[str, Any]) -> None:
    job = current()
    for stream in (sys.stdout, sys.stderr):  # so that logs can be followed, and survive a kill
        stream.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    function, calls = _load(folder, task, header)
    failed = worked = False
    for item, (args, kwargs) in enumerate(calls, task * header["pack"]):
        result, error = (folder / f"{name}.{item}" for name in (layout.RESULT, layout.ERROR))
        if header["items"]:
            job.item = item
            if error.exists():
                failed = True
                continue
        elif job.attempt > 1:
            error.unlink(missing_ok=True)  # Slurm saw fit to try again
        if job.world_size == 1 and result.exists():
            continue
        if worked and header["resumable"] and job.world_size == 1 and job.short_of_time():
            sys.exit(_ask_to_resume(folder, task, resumable=True))
        worked, started = True, time.monotonic()
        try:
            value = _call(function, args, kwargs)
            if job.rank == 0:
                _write(result, _pickled_result(value), patience=time.monotonic() - started)
        except BaseException as exception:
            if not isinstance(exception, ResumeLater):
                with suppress(OSError):  # the log's disk may be full
                    traceback.print_exc()
            # An error after a notice is most likely the notice's doing, such as a killed worker.
            if isinstance(exception, ResumeLater) or job.told_to_stop:
                sys.exit(_ask_to_resume(folder, task, header["resumable"]))
            failed = True
            if not error.exists():  # the first rank to fail knows the cause
                _write_error(error, traceback.format_exc(), _pickled(exception))
    sys.exit(int(failed))


def _load(folder: Path, task: int, header: dict[str, Any]) -> tuple[Callable[..., Any], list[Any]]:
    if header["sources"]:
        import_from(marshal.loads(_private(Path(header["sources"])).read_bytes()))
    sys.path += [entry for entry in header["path"] if entry not in sys.path]
    sizes = header["sizes"]
    with (folder / layout.CALL).open("rb") as file:
        file.readline()
        function = pickle.loads(file.read(sizes[0]))
        file.seek(sum(sizes[1 : task + 1]), os.SEEK_CUR)
        return function, pickle.loads(file.read(sizes[task + 1]))


def _call(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    value = function(*args, **kwargs)
    if isinstance(value, CoroutineType):
        import asyncio

        return asyncio.run(value)
    return value


def _pickled_result(value: object) -> bytes:
    try:
        return bytes(cloudpickle.dumps(value))
    except (TypeError, pickle.PicklingError) as error:
        raise TypeError(f"The function's result cannot be pickled: {error}") from None


def _pickled(exception: BaseException) -> bytes:
    """Nothing for an exception that cannot travel, or that would end the caller's program."""
    with suppress(Exception):
        if isinstance(exception, Exception):
            return bytes(cloudpickle.dumps(exception))
    return b""


def _ask_to_resume(folder: Path, task: int, resumable: bool) -> int | str:
    if not resumable:
        return "logisched: the work stopped unfinished, and its class has no requeue"
    (folder / f"{layout.RESUME}.{task}").touch(0o600)
    return 0  # any other code would have srun kill the ranks that are still saving


def _private(path: Path) -> Path:
    for each in (path, path.parent):
        status = each.stat()
        if status.st_uid != os.geteuid() or status.st_mode & 0o022:
            sys.exit(f"logisched: {each} is not trusted: another user could have written to it")
    return path


def _write_error(path: Path, text: str, pickled: bytes = b"") -> None:
    try:
        _write(path, pickle.dumps((text, pickled)))
    except OSError:
        os._exit(layout.NO_ROOM)  # sys.exit gives 120 when it cannot flush the log


def _write(path: Path, data: bytes, patience: float = 0) -> None:
    """Waiting for room is worth as much time as the data took to make."""
    give_up = time.monotonic() + patience
    draft = path.with_name(f"{path.name}.{os.urandom(4).hex()}.part")
    while True:
        try:
            draft.touch(0o600)
            draft.write_bytes(data)
            draft.replace(path)
            return
        except OSError as error:
            draft.unlink(missing_ok=True)
            if error.errno not in (errno.ENOSPC, errno.EDQUOT) or time.monotonic() > give_up:
                raise OSError(error.errno, error.strerror, str(path)) from None
        time.sleep(min(patience / 10, 30))

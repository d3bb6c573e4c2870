"""Runs a submitted function, and leaves its outcome in the job's folder."""

import json
import marshal
import os
import pickle
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cloudpickle

from logisched.runtime import layout
from logisched.runtime.context import ResumeLater, current
from logisched.runtime.frozen import import_from


def main() -> None:
    """Run this task's items that have no result yet."""
    folder = Path(os.environ["LOGISCHED_JOB_FOLDER"])
    task = int(os.environ["LOGISCHED_JOB_TASK"])
    job = current()
    for stream in (sys.stdout, sys.stderr):  # so that logs can be followed, and survive a kill
        stream.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    header, function, calls = _load(folder, task)
    failed = False
    for item, (args, kwargs) in enumerate(calls, task * header["pack"]):
        path = folder / f"{layout.RESULT}.{item}"
        if header["map"] and path.exists():
            failed |= not pickle.loads(path.read_bytes())["ok"]
            continue
        job.item = item if header["map"] else None
        outcome = _call(function, args, kwargs)
        # An error after a notice is most likely the notice's doing, such as a killed worker.
        if outcome is None or (job.told_to_stop and not outcome["ok"]):
            sys.exit(_ask_to_resume(folder, task, header["resumable"]))
        failed |= not outcome["ok"]
        if not outcome["ok"] or (job.rank == 0 and (job.world_size == 1 or not path.exists())):
            _write(path, pickle.dumps(outcome))
    sys.exit(int(failed))


def _load(folder: Path, task: int) -> tuple[dict[str, Any], Callable[..., Any], list[Any]]:
    with _private(folder / layout.CALL).open("rb") as file:
        header = json.loads(file.readline())
        if header["python"] != list(sys.version_info[:2]):
            wanted = "{}.{}".format(*header["python"])
            sys.exit(f"logisched: the function needs Python {wanted}, not {sys.version.split()[0]}")
        if header["sources"]:
            import_from(marshal.loads(_private(Path(header["sources"])).read_bytes()))
        sys.path += [entry for entry in header["path"] if entry not in sys.path]
        sizes = header["sizes"]
        function = pickle.loads(file.read(sizes[0]))
        file.seek(sum(sizes[1 : task + 1]), os.SEEK_CUR)
        calls = pickle.loads(file.read(sizes[task + 1]))
    if current().attempt > 1 and current().rank == 0 and not header["map"]:
        (folder / f"{layout.RESULT}.0").unlink(missing_ok=True)  # an interrupted attempt's
    return header, function, calls


def _call(function: Callable[..., Any], args: Any, kwargs: Any) -> dict[str, Any] | None:
    """The outcome, or None if it is to be resumed. Its value is pickled apart from the rest."""
    try:
        value = function(*args, **kwargs)
        if hasattr(value, "__await__") and hasattr(value, "send"):
            import asyncio

            value = asyncio.run(value)
        return {"ok": True, "value": cloudpickle.dumps(value if current().rank == 0 else None)}
    except ResumeLater:
        return None
    except BaseException as error:
        text = traceback.format_exc()
        print(text, file=sys.stderr)
        try:
            pickled = cloudpickle.dumps(error) if isinstance(error, Exception) else b""
        except Exception:
            pickled = b""
        return {"ok": False, "value": pickled, "traceback": text}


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


def _write(path: Path, data: bytes) -> None:
    draft = path.with_name(f"{path.name}.{os.urandom(4).hex()}.part")
    draft.touch(0o600)
    draft.write_bytes(data)
    draft.replace(path)

"""Write a workload's output so that a reader, or a requeued job, never finds half of it."""

import os
import shutil
from pathlib import Path

from logisched import InputError


def check_writable(*paths: Path | None) -> None:
    """Refuse a place that `write_file` cannot write to, before a job has worked for it."""
    for path in filter(None, paths):
        if path.is_dir():
            raise InputError(f"Cannot write {path}: it is a folder.")
        folder = next(each for each in Path(os.path.realpath(path)).parents if each.exists())
        if not (_is_stream(path) or (folder.is_dir() and os.access(folder, os.W_OK))):
            raise InputError(f"Cannot write {path}: {folder} is no folder that you can write to.")


def write_file(path: Path | str, content: bytes) -> None:
    """Replace the file in one step, keeping its permissions, and creating its folder if need be."""
    try:
        if _is_stream(Path(path)):
            Path(path).write_bytes(content)
        else:
            _replace(Path(os.path.realpath(path)), content)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None


def _is_stream(path: Path) -> bool:
    return path.is_fifo() or path.is_char_device()


def _replace(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.parent / f".{path.name}.{os.getpid()}"
    try:
        with draft.open("wb") as file:
            if path.is_file():
                shutil.copymode(path, draft)
            file.write(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)

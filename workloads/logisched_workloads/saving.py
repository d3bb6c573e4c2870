"""Write a workload's output so that a reader, or a requeued job, never finds half of it."""

import os
from pathlib import Path

from logisched import InputError


def write_file(path: Path | str, content: bytes) -> None:
    """Replace the file in one step, creating its folder if need be."""
    path = Path(path)
    draft = path.parent / f".{path.name}.{os.getpid()}"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(content)
        draft.replace(path)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None

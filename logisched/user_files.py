"""Files that users name: read within a size limit, and replaced whole or not at all."""

import gzip
import os
import shutil
import zlib
from collections.abc import Iterator
from pathlib import Path

from logisched.model.errors import InputError

MAX_BYTES = 100 * 2**20
_BLOCK_BYTES = 16 * 2**20
_BEST_PACKING = 1032  # the highest ratio that gzip can reach


def read_blocks(path: Path | str, max_bytes: int) -> Iterator[bytes]:
    """A file's content in blocks, unpacked if it is gzipped. Refuses more than `max_bytes`."""
    too_large = InputError(f"{path} is larger than the limit of {max_bytes / 2**20:,.0f} MiB.")
    try:
        with Path(path).open("rb") as file:
            if (size := os.fstat(file.fileno()).st_size) > max_bytes:
                raise too_large
            if (magic := file.peek(4)).startswith(b"PK\x03\x04"):
                raise InputError(f"{path} is a workbook or a zip archive. Save it as CSV (UTF-8).")
            source = gzip.GzipFile(fileobj=file) if magic.startswith(b"\x1f\x8b") else file
            if source is not file and size * _BEST_PACKING > max_bytes:
                # Measure first: parsing up to the limit would take minutes and gigabytes.
                left = max_bytes
                while block := source.read(2**20):
                    if (left := left - len(block)) < 0:
                        raise too_large
                source.seek(0)
            while block := source.read(_BLOCK_BYTES):
                if (max_bytes := max_bytes - len(block)) < 0:
                    raise too_large
                yield block
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', 0) or error}") from None


def read_bytes(path: Path | str, max_bytes: int = MAX_BYTES) -> bytes:
    """Like `read_blocks`, all at once."""
    return b"".join(read_blocks(path, max_bytes))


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
            file.flush()
            os.fsync(file.fileno())  # or a crash may leave it empty, and NFS may hide a full disk
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)

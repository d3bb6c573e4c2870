"""The source files behind a command, so that its job can tell if they were edited meanwhile."""

import ast
import hashlib
import os
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path

MAX_FILES = 500
_SUFFIXES = (".py", ".sh", ".bash", ".R", ".jl", ".pl", ".lua")


def of_command(argv: Sequence[str], workdir: str) -> dict[str, str]:
    """SHA-256 by path: of the command's script and, in Python, the modules that it imports."""
    root, todo = _entry_point(argv, Path(workdir))
    checksums: dict[str, str] = {}
    while todo and len(checksums) < MAX_FILES:
        if str(file := todo.pop()) not in checksums and _is_readable(file):
            source = file.read_bytes()
            checksums[str(file)] = hashlib.sha256(source).hexdigest()
            for level, name in _imports(source) if file.suffix == ".py" else ():
                todo += _files_of(file.joinpath(*[".."] * level) if level else root, name)
    return checksums


def _entry_point(argv: Sequence[str], workdir: Path) -> tuple[Path, list[Path]]:
    """Where its imports are looked for, and the first script or `-m` module that it names."""
    for before, word in zip(["", *argv], argv, strict=False):
        files = list(_files_of(workdir, f"{word}.__main__")) if before == "-m" else []
        if any(map(_is_readable, files)):
            return workdir, files
        if word.endswith(_SUFFIXES) and _is_readable(script := workdir / word):
            return script.parent, [script]
    return workdir, []


def _files_of(folder: Path, module: str) -> Iterator[Path]:
    """Where a module, and each package above it, would be."""
    path = Path(os.path.normpath(folder))
    for part in filter(None, module.split(".")):
        yield path / f"{part}.py"
        yield (path := path / part) / "__init__.py"


@lru_cache(maxsize=MAX_FILES)
def _imports(source: bytes) -> set[tuple[int, str]]:
    """Each name that may be a module, with the number of dots before it."""
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):  # its job will say what is wrong
        return set()
    return {
        (getattr(node, "level", 0), f"{getattr(node, 'module', None) or ''}.{alias.name}")
        for node in nodes
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
    }


def _is_readable(path: Path) -> bool:
    return os.path.isfile(path) and os.access(path, os.R_OK)  # noqa: PTH113 (never raises)

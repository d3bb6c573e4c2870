"""Snapshots of the user's own modules, so that later edits do not change a queued job."""

import hashlib
import io
import marshal
import os
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

MAX_UNLOADED_MODULES = 2000
_NOT_THE_USERS = ("logisched", "logisched_cli", "__main__", "__mp_main__")


class Blob(NamedTuple):
    """Bytes that many jobs share."""

    digest: str
    data: bytes

    @classmethod
    def of(cls, data: bytes) -> "Blob":
        return cls(hashlib.sha256(data).hexdigest()[:32], data)


def snapshot() -> Blob:
    """The modules that are not installed, as they are on disk now. See `runtime.frozen`."""
    stamped = []
    for name, path in _own_modules(len(sys.modules), tuple(sys.path)).items():
        with suppress(OSError):
            status = os.stat(path)  # noqa: PTH116 (pathlib would triple the cost of a submission's check)
            stamped.append((name, path, status.st_mtime_ns, status.st_size))
    return _read(tuple(stamped))


def own_path() -> list[str]:
    """The entries of `sys.path` that hold the user's code."""
    return _own_path(tuple(sys.path), os.getcwd())  # noqa: PTH109


@cache
def runtime_archive() -> Blob:
    """The runtime and cloudpickle as a zip, for an interpreter that has neither."""
    import zipfile

    import cloudpickle

    package, pickler = Path(__file__).parents[1], Path(cloudpickle.__file__).parent
    ours = [
        "__init__.py",
        "runtime/*.py",
        "model/__init__.py",
        "model/errors.py",
        "model/states.py",
    ]
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for root, pattern in [*((package, each) for each in ours), (pickler, "*.py")]:
            for file in sorted(root.glob(pattern)):
                entry = zipfile.ZipInfo(str(file.relative_to(root.parent)))
                archive.writestr(entry, file.read_bytes())
    return Blob.of(buffer.getvalue())


@lru_cache(maxsize=1)
def _read(stamped: tuple[tuple[str, str, int, int], ...]) -> Blob:
    sources = {}
    for name, path, _, _ in stamped:
        with suppress(OSError):
            sources[name] = path, Path(path).read_bytes() if path.endswith(".py") else None
    return Blob.of(marshal.dumps(sources))


@lru_cache(maxsize=1)
def _own_path(path: tuple[str, ...], directory: str) -> list[str]:
    entries = (str(Path(directory, entry)) for entry in path)
    return [entry for entry in entries if not entry.startswith(_installed())]


@lru_cache(maxsize=1)
def _own_modules(_loaded: int, path: tuple[str, ...]) -> dict[str, str]:
    """By name: the loaded ones, and those beside them that a function may import later."""
    # Spack, Lmod and `pip install --target` put installed packages on the path.
    targets = (f"{entry}/" for entry in path[1:] if any(Path(entry).glob("*.dist-info")))
    libraries, modules = (*_installed(), *targets), {}
    for name, module in sys.modules.copy().items():
        if not issubclass(type(module), ModuleType):
            continue
        spec = object.__getattribute__(module, "__dict__").get("__spec__")  # wakes no lazy module
        if spec is None or spec.name != name or name.partition(".")[0] in _NOT_THE_USERS:
            continue
        folders = list(spec.submodule_search_locations or ()) if spec.origin is None else []
        where = folders[0] if len(folders) == 1 else spec.origin or ""
        if (len(folders) == 1 or where.endswith(".py")) and not where.startswith(libraries):
            modules[name] = where

    def unloaded() -> Iterator[tuple[str, str]]:
        for name, file in modules.items():
            if "." not in name and file.endswith("__init__.py"):
                yield from _modules_in(Path(file).parent, f"{name}.")
        script_folder = Path(*path[:1]).absolute()
        if not str(script_folder).startswith(libraries):
            yield from _modules_in(script_folder, "")

    return dict(islice(unloaded(), MAX_UNLOADED_MODULES)) | modules


def _modules_in(folder: Path, prefix: str) -> Iterator[tuple[str, str]]:
    for file in (*folder.glob("*.py"), *folder.glob("*/__init__.py")):
        is_package = file.parent != folder
        name = file.parent.name if is_package else file.stem
        if name.isidentifier() and name != "__init__" and (prefix or _imports_as(name, file)):
            yield prefix + name, str(file)
            if is_package:
                yield from _modules_in(file.parent, f"{prefix}{name}.")


def _imports_as(name: str, file: Path) -> bool:
    with suppress(ValueError):
        return name not in _NOT_THE_USERS and getattr(find_spec(name), "origin", "") == str(file)
    return False


@cache
def _installed() -> tuple[str, ...]:
    standard = (sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib"))
    archives = (entry for entry in sys.path if entry.endswith(".zip"))
    return (*standard, *archives, *site.getsitepackages(), site.getusersitepackages())

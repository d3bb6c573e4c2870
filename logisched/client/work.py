"""What a job runs: a function, a command or an existing batch script."""

import json
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from logisched.client import checksums, sources
from logisched.client.cluster import Cluster
from logisched.client.fingerprint import fingerprint
from logisched.client.record import Record, new_token
from logisched.model.classes import JobClass
from logisched.model.errors import InputError, Unsupported
from logisched.slurm.script import MAX_BYTES

Call = tuple[Sequence[Any], Mapping[str, Any]]
Command = Sequence[str | os.PathLike[str]]

# The working directory leaves the path, and an archive, if one is given, joins it.
_RUNTIME = (
    "import sys; sys.path[:] = filter(None, sys.path + sys.argv[1:]); del sys.argv[1:];"
    " from logisched.runtime.main import main; main()"
)


class Calls(NamedTuple):
    """A function and its arguments: one call, or with `pack`, the items of a map."""

    function: Callable[..., Any]
    calls: Sequence[Call]
    pack: int | None = None
    identity: str = ""  # the fingerprint of the whole map, which may take several arrays


class Program(NamedTuple):
    """A command, or a batch script's text and arguments."""

    argv: Sequence[str]
    source: str = ""


Work = Calls | Program


def as_work(what: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Work:
    """Tell apart the things that `submit` takes."""
    if callable(what):
        return Calls(what, [(args, kwargs)])
    if isinstance(what, os.PathLike) and not kwargs:
        return Program([str(argument) for argument in args], _read_script(Path(what)))
    if (
        isinstance(what, str | bytes)
        or not isinstance(what, Sequence)
        or args
        or kwargs
        or not what
    ):
        raise InputError(
            'Give a function and its arguments, a command as a list such as ["python", "a.py"], '
            "or a batch script as a Path"
        )
    argv = [os.fsdecode(word) if isinstance(word, bytes) else str(word) for word in what]
    if _has_directives(Path(argv[0])):
        return Program(argv[1:], _read_script(Path(argv[0])))
    return Program(argv)


def prepare(work: Work, spec: JobClass, cluster: Cluster) -> tuple[Record, bytes | None]:
    """A new submission's record, and its `call` file if it is a function."""
    if isinstance(work, Program):
        pinned = (
            spec.pin_source and cluster.access.on_cluster and not (work.source or spec.container)
        )
        return Record(
            *new_token(),
            spec,
            kind="script" if work.source else "command",
            argv=work.argv,
            source=work.source,
            checksums=checksums.of_command(work.argv, spec.workdir or ".") if pinned else {},
            fingerprint=_identity(spec, tuple(work)),
        ), None

    if not cluster.access.shares_files:
        raise Unsupported(
            "A function needs job folders that both the caller and the cluster can reach. "
            'Set files = "shared" or "ssh" for this cluster, or submit a command.'
        )
    snapshot = cluster.store.share(*sources.snapshot()) if spec.pin_source else ""
    call = _call_file(work, snapshot, spec.requeue)
    argv, archive = interpreter(spec, cluster)
    return Record(
        *new_token(),
        spec,
        kind="function",
        argv=argv,
        fingerprint=_identity(spec, work.identity or (work.function, work.calls)),
        blobs=[path for path in (snapshot, archive) if path],
        items=len(work.calls) if work.pack else 0,
        pack=work.pack or 1,
    ), call


def _identity(spec: JobClass, work: object) -> str:
    return fingerprint((work, dict(spec.env))) if spec.key else ""


def interpreter(spec: JobClass, cluster: Cluster) -> tuple[list[str], str]:
    """The command that starts the runtime, and the archive that it needs, if any."""
    own = cluster.access.on_cluster and not spec.container
    python = spec.python or cluster.connection.python or (sys.executable if own else "python3")
    if own and python == sys.executable:
        return [python, "-c", _RUNTIME], ""
    archive = cluster.store.share(*sources.runtime_archive())
    return [python, "-c", _RUNTIME, archive], archive


def _call_file(work: Calls, snapshot: str, resumable: bool) -> bytes:
    from logisched.client.pickling import dumps  # commands need no cloudpickle

    pack = work.pack or 1
    packs = (work.calls[start : start + pack] for start in range(0, len(work.calls), pack))
    try:
        pickles = [dumps(each) for each in (work.function, *packs)]
    except Exception as error:
        raise InputError(f"The function or its arguments cannot be pickled: {error}") from error
    header = {
        "python": sys.version_info[:2],
        "sources": snapshot,
        "path": sources.own_path(),
        "items": len(work.calls) if work.pack else 0,
        "pack": pack,
        "resumable": resumable,
        "sizes": [len(each) for each in pickles],
    }
    return b"".join([json.dumps(header).encode(), b"\n", *pickles])


def _has_directives(path: Path) -> bool:
    if not os.path.isfile(path) or not os.access(path, os.R_OK):  # noqa: PTH113 (never raises)
        return False
    with path.open("rb") as file:
        start = file.read(65536)
    return start.removeprefix(b"\xef\xbb\xbf").startswith(b"#!") and b"\n#SBATCH" in start


def _read_script(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
            source = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if not source.startswith("#!"):
        raise InputError(f"{path} is not a batch script: its first line must start with #!")
    return source

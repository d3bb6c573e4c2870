"""Debian's tools, unpacked aside so that the host's packages stay as they are."""

import os
import shlex
import shutil
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from logisched.testing.errors import MiniClusterError
from logisched.testing.guards import locked

HOME = Path("/var/lib/logisched/engine")


def can_fetch() -> bool:
    """Whether this is root, on a machine with apt."""
    return os.geteuid() == 0 and shutil.which("apt-get") is not None


def environment_with(package: str) -> dict[str, str]:
    """An environment that finds a package, which is fetched the first time."""
    prefix = HOME / package
    with locked("unpack"):
        if not prefix.exists():
            _unpack(package, prefix)
    programs = [prefix / "usr/bin", prefix / "usr/sbin", *os.get_exec_path(), "/usr/sbin", "/sbin"]
    libraries = [*prefix.glob("usr/lib/*-linux-*"), *prefix.glob("lib/*-linux-*")]
    return {
        **os.environ,
        "PATH": os.pathsep.join(map(str, programs)),
        "LD_LIBRARY_PATH": os.pathsep.join(map(str, libraries)),
    }


def run_tool(
    what: str, command: Sequence[str | Path], env: Mapping[str, str] | None = None
) -> None:
    """Run a tool quietly. On Ctrl-C it may tidy up, where `subprocess.run` would kill it."""
    with subprocess.Popen(
        command,
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        start_new_session=True,
    ) as tool:
        try:
            output, _ = tool.communicate()
        except KeyboardInterrupt:
            if tool.poll() is None:
                os.killpg(tool.pid, signal.SIGINT)
                tool.communicate()
            raise
    if tool.returncode:
        raise MiniClusterError(f"{what} failed:\n{output[-1500:].strip()}")


def _unpack(package: str, prefix: Path) -> None:
    work = prefix.with_name(f"{package}.partial")
    shutil.rmtree(work, ignore_errors=True)
    apt = shlex.join(
        ["apt-get", "-qq", f"-oDir::State::lists={work}/lists", f"-oDir::Cache={work}/cache"]
    )
    # One dead third-party source fails the update, yet leaves Debian's own lists usable.
    fetch = f"{apt} update; {apt} install --download-only --no-install-recommends {package}"
    try:
        for folder in ("lists/partial", "cache/archives/partial", "files"):
            (work / folder).mkdir(parents=True)
        run_tool(f"Fetching {package}", ["sh", "-c", fetch])
        for archive in work.glob("cache/archives/*.deb"):
            run_tool(f"Unpacking {package}", ["dpkg", "-x", archive, work / "files"])
        (work / "files").rename(prefix)
    finally:
        shutil.rmtree(work, ignore_errors=True)

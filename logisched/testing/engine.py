"""Find the machine's Docker engine or, as root on Debian, run a private one."""

import fcntl
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from logisched.model.errors import extra
from logisched.testing.errors import NoContainers

with extra("cluster"):
    import docker
    from docker.errors import DockerException

ENGINE_HOME = Path("/var/lib/logisched/engine")
ENGINE_RUN = Path("/run/logisched/engine")
SOCKET = ENGINE_RUN / "docker.sock"
PID_FILE = ENGINE_RUN / "docker.pid"
TIMEOUT_SECONDS = 300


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


def running_engine() -> docker.DockerClient | None:
    """The engine that answers now: the private one if it runs, else the machine's."""
    return _private_engine() or _machine_engine()


def is_private(engine: docker.DockerClient) -> bool:
    """Whether logisched started this engine."""
    return bool(engine.info()["DockerRootDir"] == str(ENGINE_HOME / "data"))


@contextmanager
def engine_in_use() -> Iterator[docker.DockerClient]:
    """An engine, started if need be, that no other process stops before the block ends."""
    with locked("engine-in-use", fcntl.LOCK_SH):
        with locked("engine-start"):
            engine = running_engine() or _start_private_engine()
        yield engine


def stop_idle_engine() -> None:
    """Stop the private engine, unless it holds a container or is about to."""
    with suppress(BlockingIOError), locked("engine-in-use", fcntl.LOCK_EX | fcntl.LOCK_NB):
        engine = _private_engine()
        if engine is None or engine.api.containers():
            return
        engine.networks.prune()  # Its bridges would otherwise stay on the host.
        engine.close()
        os.kill(int(PID_FILE.read_text()), signal.SIGTERM)
        deadline = time.monotonic() + 60
        while PID_FILE.exists() and time.monotonic() < deadline:
            time.sleep(0.05)


def debian_tools(package: str) -> dict[str, str]:
    """Unpack a Debian package aside, without installing it; return an environment that finds it."""
    if os.geteuid() != 0 or not shutil.which("apt-get"):
        raise NoContainers(
            f"This needs {package}, which logisched can fetch only as root on Debian. "
            "Install Docker, start it, and check that `docker pull debian` works for you"
        )
    prefix = ENGINE_HOME / package
    with locked("unpack"):
        if not prefix.exists():
            _unpack(package, prefix)
    programs = [prefix / "usr/bin", prefix / "usr/sbin", os.environ["PATH"], "/usr/sbin", "/sbin"]
    libraries = [*prefix.glob("usr/lib/*-linux-*"), *prefix.glob("lib/*-linux-*")]
    return {
        **os.environ,
        "PATH": os.pathsep.join(map(str, programs)),
        "LD_LIBRARY_PATH": os.pathsep.join(map(str, libraries)),
    }


def _unpack(package: str, prefix: Path) -> None:
    work = prefix.with_name(f"{package}.partial")
    shutil.rmtree(work, ignore_errors=True)
    for folder in ("lists/partial", "cache/archives/partial", "files"):
        (work / folder).mkdir(parents=True)
    apt = ["apt-get", f"-oDir::State::lists={work}/lists", f"-oDir::Cache={work}/cache"]
    # One dead third-party source fails the update, yet leaves Debian's own lists usable.
    update = subprocess.run([*apt, "update"], capture_output=True, text=True)
    download = [*apt, "install", "--yes", "--download-only", "--no-install-recommends", package]
    result = subprocess.run(download, capture_output=True, text=True)
    if result.returncode:
        raise NoContainers(f"apt could not fetch {package}:\n{update.stderr}{result.stderr}")
    for archive in work.glob("cache/archives/*.deb"):
        subprocess.run(["dpkg", "-x", archive, work / "files"], check=True)
    (work / "files").rename(prefix)
    shutil.rmtree(work)


def _private_engine() -> docker.DockerClient | None:
    if os.access(SOCKET, os.W_OK):
        with suppress(DockerException):
            return docker.DockerClient(f"unix://{SOCKET}", timeout=TIMEOUT_SECONDS)
    return None


def _machine_engine() -> docker.DockerClient | None:
    with suppress(DockerException):
        # Docker Desktop and its like name their socket in a context, which from_env ignores.
        context = docker.ContextAPI.get_current_context()
        if context and context.name != "default" and "DOCKER_HOST" not in os.environ:
            return docker.DockerClient(context.Host, timeout=TIMEOUT_SECONDS)
        return docker.from_env(timeout=TIMEOUT_SECONDS)
    return None


def _start_private_engine() -> docker.DockerClient:
    environment = debian_tools("docker.io")
    ENGINE_RUN.mkdir(mode=0o700, parents=True, exist_ok=True)
    settings = ENGINE_HOME / "daemon.json"  # Keeps the host's own settings from applying.
    settings.write_text("{}")
    log = ENGINE_HOME / "dockerd.log"
    command = [
        "dockerd",
        f"--config-file={settings}",
        f"--data-root={ENGINE_HOME}/data",
        f"--exec-root={ENGINE_RUN}",
        f"--pidfile={PID_FILE}",
        f"--host=unix://{SOCKET}",
        # Leave the host's firewall and routing alone.
        "--bridge=none",
        "--iptables=false",
        "--ip6tables=false",
        "--ip-forward=false",
        "--ip-masq=false",
    ]
    with log.open("w") as output:
        daemon = subprocess.Popen(
            command,
            env=environment,
            cwd="/",
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    deadline = time.monotonic() + 120
    while daemon.poll() is None and time.monotonic() < deadline:
        if engine := _private_engine():
            return engine
        time.sleep(0.05)
    daemon.terminate()
    last_words = "\n".join(log.read_text().splitlines()[-3:])
    raise NoContainers(f"A private Docker engine did not start ({log}):\n{last_words}")

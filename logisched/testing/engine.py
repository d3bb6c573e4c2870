"""Which Docker engine runs the clusters."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

from logisched.model.errors import extra
from logisched.testing import debian, private_engine
from logisched.testing.errors import MiniClusterError, NoContainers
from logisched.testing.guards import locked

with extra("cluster"):
    import docker
    from docker.credentials import StoreError
    from docker.utils import version_lt

OLDEST_API = "1.41"  # Docker 20.10. Older ones forbid system calls that Debian's programs make.


def running_engine() -> docker.DockerClient | None:
    """The one that the environment names, else the private one if it runs, else the machine's."""
    if _is_named():
        return _machine_engine()
    with suppress(NoContainers):
        return private_engine.connect() or _machine_engine()
    return None


@contextmanager
def engine_in_use() -> Iterator[docker.DockerClient]:
    """An engine, started if need be, that no other process stops before the block ends."""
    with locked(private_engine.IN_USE, fcntl.LOCK_SH):
        with locked("engine-start"):
            fall_back = private_engine.start if debian.can_fetch() else _machine_engine
            engine = running_engine() or fall_back()
        _check_fit(engine)
        yield engine


@contextmanager
def explained() -> Iterator[None]:
    """Turn Docker's errors into ours. Only the engine's own inability is `NoContainers`."""
    try:
        yield
    except docker.errors.APIError as error:
        unable = error.is_server_error() and "no space left" not in str(error.explanation)
        kind = NoContainers if unable else MiniClusterError
        raise kind(f"Docker refused: {error.explanation}") from error
    except (docker.errors.DockerException, StoreError) as error:
        raise MiniClusterError(f"Docker failed: {error}") from error


def _is_named() -> bool:
    return bool(os.environ.get("DOCKER_HOST") or os.environ.get("DOCKER_CONTEXT"))


def _machine_engine() -> docker.DockerClient:
    try:
        return docker.from_env(timeout=private_engine.TIMEOUT_SECONDS)
    except (docker.errors.DockerException, ValueError) as error:
        cause: BaseException = error
        while cause.__context__:  # The system's own error is the one that tells.
            cause = cause.__context__
        place = os.environ.get("DOCKER_HOST") or os.environ.get("DOCKER_CONTEXT")
        raise NoContainers(
            f"Docker does not answer{f' at {place}' if place else ''} ({cause}). "
            "Install and start it, and check that `docker info` works for you"
        ) from error


def _check_fit(engine: docker.DockerClient) -> None:
    if urlsplit(engine.api.base_url).hostname not in ("localhost", "127.0.0.1", "::1"):
        raise NoContainers("Docker runs on another machine, which cannot see your files")
    if version_lt(engine.api.api_version, OLDEST_API):
        raise NoContainers(f"Docker {engine.version()['Version']} is older than 20.10")
    if {"name=rootless", "name=userns"} & set(engine.info().get("SecurityOptions") or ()):
        raise NoContainers(
            "This Docker is rootless or remaps user ids, so the cluster's user could not use your "
            "files. Name an ordinary engine in DOCKER_HOST"
        )

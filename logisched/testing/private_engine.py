"""A Docker engine of logisched's own, for root on a Debian machine that has none."""

import fcntl
import logging
import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

from logisched.model.errors import extra
from logisched.testing import debian, wait_until
from logisched.testing.errors import MiniClusterError, NoContainers
from logisched.testing.guards import locked, uninterrupted

with extra("cluster"):
    import docker

log = logging.getLogger(__name__)

RUN = Path("/run/logisched/engine")
IN_USE = "engine-in-use"
"""The lock to share for as long as the engine must not stop."""
CLUSTER_LABEL = "logisched.setup.v1"
TIMEOUT_SECONDS = 300


def connect() -> docker.DockerClient | None:
    """The private engine, if it runs."""
    if os.access(RUN / "docker.sock", os.W_OK):
        with suppress(docker.errors.DockerException):
            return docker.DockerClient(f"unix://{RUN}/docker.sock", timeout=TIMEOUT_SECONDS)
    return None


def is_private(engine: docker.DockerClient) -> bool:
    """Whether logisched started this engine."""
    return bool(engine.info()["DockerRootDir"] == str((debian.HOME / "data").resolve()))


def start() -> docker.DockerClient:
    """Fetch the engine if need be, and start it."""
    try:
        # Root inside an ordinary container may not, and dockerd would find that out only later.
        debian.run_tool("Making namespaces", ["unshare", "--mount", "--net", "true"])
        environment = debian.environment_with("docker.io")
    except MiniClusterError as error:
        raise NoContainers(f"There is no Docker, and none can be started. {error}") from None
    RUN.mkdir(mode=0o700, parents=True, exist_ok=True)
    settings = debian.HOME / "daemon.json"  # Keeps the host's own settings from applying.
    settings.write_text("{}")
    log_file = debian.HOME / "dockerd.log"
    command = [
        "dockerd",
        f"--config-file={settings}",
        f"--data-root={debian.HOME}/data",
        f"--exec-root={RUN}",
        f"--pidfile={RUN}/docker.pid",
        f"--host=unix://{RUN}/docker.sock",
        # Leave the host's firewall and routing alone.
        "--bridge=none",
        "--iptables=false",
        "--ip6tables=false",
        "--ip-forward=false",
        "--ip-masq=false",
    ]
    # An engine that does not answer yet could not be found and stopped.
    with uninterrupted(), log_file.open("w") as output:
        daemon = subprocess.Popen(
            command,
            env=environment,
            cwd="/",
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        with suppress(TimeoutError):
            wait_until(lambda: daemon.poll() is not None or connect())
        if engine := connect():
            return engine
        daemon.terminate()
    last_words = "\n".join(log_file.read_text().splitlines()[-3:])
    raise NoContainers(f"A private Docker engine did not start ({log_file}):\n{last_words}")


def stop_if_idle() -> None:
    """Stop the engine, unless it holds a container or is about to."""
    with suppress(BlockingIOError), locked(IN_USE, fcntl.LOCK_EX | fcntl.LOCK_NB):
        engine = connect()
        if engine is None or engine.api.containers(filters={"label": CLUSTER_LABEL}):
            return
        pid_file = RUN / "docker.pid"
        try:
            wait_until(lambda: not engine.api.containers(), 10)  # An interrupted build's step.
            engine.networks.prune()  # Its bridges would otherwise stay on the host.
            engine.close()
            os.kill(int(pid_file.read_text()), signal.SIGTERM)
            wait_until(lambda: not pid_file.exists(), 60)
        except TimeoutError:
            log.warning("The engine at %s/docker.sock is busy, and goes on running", RUN)

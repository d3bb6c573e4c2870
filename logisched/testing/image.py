"""Build the mini cluster's image, and its Debian base where no registry offers one."""

import hashlib
import io
import json
import tarfile
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from logisched.model.errors import extra
from logisched.testing import debian, interpreter, private_engine
from logisched.testing.errors import MiniClusterError, NoContainers
from logisched.testing.guards import locked
from logisched.testing.setup import DEBIAN_SUITES, Setup

with extra("cluster"):
    import docker

Progress = Callable[[str], object]

IMAGE_FILES = ("Dockerfile", "minicluster", "mariadb.cnf", "slurmdbd.conf")

_PACKAGE = Path(__file__).resolve().parents[1]
# The wheel carries deploy/ inside the package; a checkout has it next door.
DEPLOY = _PACKAGE / "deploy" if (_PACKAGE / "deploy").is_dir() else _PACKAGE.parent / "deploy"


def deployed(name: str) -> str:
    """The text of a file in deploy/docker-slurm."""
    return (DEPLOY / "docker-slurm" / name).read_text()


def archive(files: Mapping[str, str]) -> bytes:
    """A tar archive of text files, as Docker takes them."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name, text in files.items():
            content = text.encode()
            entry = tarfile.TarInfo(name.lstrip("/"))
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def cluster_image(engine: docker.DockerClient, setup: Setup, progress: Progress) -> str:
    """The tag of the image for a setup, built if its files have changed."""
    if setup.image:
        return setup.image
    files = {name: deployed(name) for name in IMAGE_FILES}
    with locked(f"image-{setup.release}"):
        base = _base_image(engine, DEBIAN_SUITES[setup.release], progress)
        tag = _build(engine, f"logisched-slurm-{setup.release}", base, files, progress)
        if setup.host_python:
            return tag
        files = interpreter.build_context(deployed("python.Dockerfile"))
        return _build(engine, "logisched-python", tag, files, progress)


def _build(
    engine: docker.DockerClient, name: str, base: str, files: Mapping[str, str], progress: Progress
) -> str:
    """Build `files` on top of `base`, unless that was done before; return the tag."""
    context = archive(files)
    tag = f"{name}:{hashlib.sha256(base.encode() + context).hexdigest()[:12]}"
    if engine.api.images(tag):
        return tag
    progress(f"Building the image {name}, which takes about a minute the first time")
    with _hanging_up(engine.api):
        events = engine.api.build(
            fileobj=io.BytesIO(context),
            custom_context=True,
            tag=tag,
            buildargs={"BASE": base},
            network_mode="host",
            forcerm=True,
            timeout=3600,
            decode=True,
        )
        _follow(f"Building {name}, which needs the network and 1 GB of free disk,", events)
    return tag


@contextmanager
def _hanging_up(api: docker.APIClient) -> Iterator[None]:
    """Close the block's connections at its end. Nothing else makes the engine give up a build."""
    with ExitStack() as replies:
        api.hooks["response"].append(lambda reply, **_: replies.enter_context(reply))
        replies.callback(api.hooks["response"].pop)
        yield


def _follow(what: str, events: Iterable[dict[str, Any]]) -> None:
    """Read a long call's events. Its failure is among them, since the reply began with 200."""
    output = ""
    for event in events:
        output += event.get("stream", "")
        if failure := event.get("errorDetail", {}).get("message") or event.get("error"):
            kind = NoContainers if "OCI runtime" in failure else MiniClusterError
            # A step that fails has said why itself, and the engine only repeats its command.
            cause = "" if "returned a non-zero code" in failure else failure
            lines = [*output.splitlines()[-12:], cause]
            raise kind("\n".join([f"{what} failed:", *lines]).strip())


def _base_image(engine: docker.DockerClient, suite: str, progress: Progress) -> str:
    official, homemade = f"debian:{suite}-slim", f"logisched-debian:{suite}"
    for tag in (official, homemade):
        if engine.api.images(tag):
            return tag
    # The private engine came from Debian's mirror, so that is known to answer.
    if not private_engine.is_private(engine):
        progress(f"Pulling {official}")
        try:
            _follow(f"Pulling {official}", engine.api.pull(official, stream=True, decode=True))
            return official
        except (MiniClusterError, docker.errors.APIError):
            if not debian.can_fetch():
                raise
    progress(f"Making a Debian {suite} base image from Debian's packages")
    with tempfile.TemporaryDirectory() as folder:
        tarball = f"{folder}/base.tar"
        command = ["mmdebstrap", "--variant=minbase", suite, tarball]
        debian.run_tool("mmdebstrap", command, debian.environment_with("mmdebstrap"))
        reply = engine.api.import_image_from_file(tarball, "logisched-debian", suite)
    _follow(f"Importing {homemade}", map(json.loads, reply.splitlines()))
    return homemade

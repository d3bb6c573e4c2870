"""Build the mini cluster's image, and its Debian base where no registry offers one."""

import hashlib
import io
import subprocess
import tarfile
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from logisched.model.errors import extra
from logisched.testing import interpreter
from logisched.testing.engine import debian_tools, is_private, locked
from logisched.testing.errors import MiniClusterError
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
    try:
        engine.images.build(
            fileobj=io.BytesIO(context),
            custom_context=True,
            tag=tag,
            buildargs={"BASE": base},
            network_mode="host",
            forcerm=True,
            timeout=3600,
        )
    except docker.errors.BuildError as error:
        output = "".join(entry.get("stream", "") for entry in error.build_log)
        raise MiniClusterError(f"Building {name} failed: {error}\n{output[-1500:]}") from error
    return tag


def _base_image(engine: docker.DockerClient, suite: str, progress: Progress) -> str:
    official, homemade = f"debian:{suite}-slim", f"logisched-debian:{suite}"
    for tag in (official, homemade):
        if engine.api.images(tag):
            return tag
    # The private engine came from Debian's mirror, so that is known to answer.
    if not is_private(engine):
        with suppress(docker.errors.APIError):
            progress(f"Pulling {official}")
            engine.images.pull(official)
            return official
    progress(f"Making a Debian {suite} base image from Debian's packages")
    with tempfile.TemporaryDirectory() as folder:
        tarball = f"{folder}/base.tar"
        result = subprocess.run(
            ["mmdebstrap", "--variant=minbase", suite, tarball],
            env=debian_tools("mmdebstrap"),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        if result.returncode:
            raise MiniClusterError(f"mmdebstrap failed:\n{result.stderr[-1500:]}")
        engine.api.import_image_from_file(tarball, repository="logisched-debian", tag=suite)
    return homemade

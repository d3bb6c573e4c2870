"""How to reach one cluster: `[cluster]`, or `[clusters.NAME]`."""

import ipaddress
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from logisched.model.base import Settings
from logisched.model.units import Span

BackendName = Literal["sbatch", "rest", "pyslurm", "ssh", "local"]


class RestSettings(Settings):
    """Where slurmrestd listens, and how to be let in."""

    url: str  # https://host:port, http://localhost:port or unix:///path/to/socket
    version: Annotated[str, Field(pattern=r"^v\d+\.\d+\.\d+$")] | None = None  # else negotiated
    user: Annotated[str, Field(pattern=r"^[!-~]+$")] | None = None  # else the token's own
    token_file: str | None = None  # with neither a file nor a command, $SLURM_JWT
    token_command: Annotated[tuple[str, ...], Field(min_length=1)] | None = None
    ca_file: str | None = None  # trusted instead of the system's authorities
    allow_cleartext: bool = False  # send the token over http:// beyond loopback
    timeout: Span = "2m"
    files: Literal["shared", "ssh", "none"] = "none"  # how the caller reaches job folders

    # What slurmrestd does not tell
    topology: str | None = None  # a copy of topology.conf or .yaml, or "none" for no blocks
    max_array_size: Annotated[int, Field(ge=0)] = 1001

    @field_validator("url")
    @classmethod
    def _check_url(cls, url: str) -> str:
        parts = urlsplit(url)
        if parts.username or parts.password:
            raise ValueError("must not hold a password: use token_file or token_command")
        over_tcp = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        over_socket = parts.scheme == "unix" and parts.path and not parts.netloc
        if not (over_tcp or over_socket) or parts.query or parts.fragment:
            raise ValueError("write it like https://host:6820 or unix:///run/slurmrestd.socket")
        return url.rstrip("/")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.token_file and self.token_command:
            raise ValueError("give token_file or token_command, not both")
        parts = urlsplit(self.url)
        if parts.scheme == "http" and not (self.allow_cleartext or _is_loopback(parts.hostname)):
            raise ValueError(
                f"the token would travel to {parts.hostname} unencrypted. Use https://, or set "
                "allow_cleartext = true if you trust that network"
            )
        return self


class SshSettings(Settings):
    """The login node. Keys, ports and jump hosts come from the user's own OpenSSH config."""

    host: Annotated[str, Field(pattern=r"^[^-\s]\S*$")]  # as you would give it to ssh
    options: tuple[str, ...] = ()  # further arguments for ssh, such as ["-p", "2222"]
    setup: tuple[str, ...] = ()  # bash lines run after login, such as "module load slurm"


class Connection(Settings):
    """One way into one cluster."""

    backend: BackendName = "sbatch"
    folder: str = "~/.local/state/logisched"  # job folders; every node must see it
    python: str | None = None  # the interpreter that jobs use; by default, the caller's
    classes: dict[str, dict[str, object]] = {}  # what differs from `[classes]` on this cluster
    rest: RestSettings | None = None
    ssh: SshSettings | None = None


def _is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False

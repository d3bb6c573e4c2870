"""The token that slurmrestd wants, from a file, a command or `$SLURM_JWT`."""

import base64
import json
import math
import os
import re
import subprocess
import threading
import time
from dataclasses import dataclass, field

from logisched.model.connection import RestSettings
from logisched.model.errors import ConfigError, InputError, NeverSent
from logisched.slurm.files import LocalFiles
from logisched.slurm.shell import clean_environment
from logisched.user_files import read_bytes

_MAX_BYTES = 2**20
_RENEW_EARLY = 30  # seconds
_TOKEN = r"[\w.~+/-]+=*"


@dataclass(frozen=True)
class Token:
    """A token, and what it says of itself if it is a JWT."""

    text: str = field(repr=False)
    expires: float = math.inf
    user: str | None = None

    @classmethod
    def parse(cls, text: str) -> "Token | None":
        """Read a bare token, or the `SLURM_JWT=...` that `scontrol token` prints."""
        match = re.search(rf"\bSLURM_JWT=[\"']?({_TOKEN})", text, re.ASCII)
        if not (
            match := match or re.fullmatch(f"(?!SLURM_JWT=)({_TOKEN})", text.strip(), re.ASCII)
        ):
            return None
        try:
            claims = json.loads(base64.urlsafe_b64decode(match[1].split(".")[1] + "=="))
            user = claims.get("sun") or claims.get("username")
            return cls(match[1], float(claims.get("exp", math.inf)), user)
        except (ValueError, IndexError, AttributeError, TypeError, OverflowError, RecursionError):
            return cls(match[1])  # a proxy's own kind


class Tokens:
    """Holds one token for all threads, and fetches another shortly before it expires."""

    def __init__(self, settings: RestSettings) -> None:
        self._settings = settings
        self._token: Token | None = None
        self._renew_at = 0.0
        self._lock = threading.Lock()

    @property
    def source(self) -> str:
        """Where tokens come from, for messages."""
        command = self._settings.token_command
        return self._settings.token_file or (f"`{command[0]}`" if command else "$SLURM_JWT")

    def current(self, rejected: Token | None = None) -> Token | None:
        """The token to send. There may be none on a Unix socket, which shows who calls."""
        with self._lock:
            if time.time() >= self._renew_at or (rejected and rejected is self._token):
                self._token = self._fetch()
                expires = self._token.expires if self._token else math.inf
                self._renew_at = expires - min(_RENEW_EARLY, (expires - time.time()) / 2)
            return self._token

    def _fetch(self) -> Token | None:
        settings = self._settings
        if settings.token_file:
            text = self._read(settings.token_file)
        elif settings.token_command:
            text = self._ask(settings.token_command)
        elif not (text := os.environ.get("SLURM_JWT", "")):
            if settings.url.startswith("unix:"):
                return None
            raise ConfigError(
                "slurmrestd needs a token: set token_file, token_command or SLURM_JWT"
            )
        if token := Token.parse(text):
            return token
        raise self._failure("holds no token: expected one alone, or SLURM_JWT=...")

    def _read(self, path: str) -> str:
        try:
            return read_bytes(LocalFiles().expand(path), _MAX_BYTES).decode("utf-8-sig")
        except InputError as error:
            raise self._failure(f"gives no token. {error}") from None
        except UnicodeDecodeError:
            raise self._failure("is not UTF-8 text") from None

    def _ask(self, command: tuple[str, ...]) -> str:
        try:
            done = subprocess.run(
                command,
                stdin=subprocess.DEVNULL,  # the caller's may be a job's script
                env=clean_environment(),  # an expired SLURM_JWT would lock `scontrol token` out
                capture_output=True,
                timeout=120,
            )
        except OSError as error:
            raise self._failure(f"cannot be run: {error.strerror}") from None
        except subprocess.TimeoutExpired:
            raise NeverSent(f"{self.source} gave no token in two minutes") from None
        if done.returncode:  # it may depend on a controller that is restarting
            complaint = done.stderr.decode(errors="replace").strip()
            raise NeverSent(f"{self.source} gave no token (exit {done.returncode}): {complaint}")
        return done.stdout.decode(errors="replace")

    def _failure(self, what: str) -> Exception:
        # A source that has worked before is probably just being rewritten.
        return (NeverSent if self._token else ConfigError)(f"{self.source} {what}")

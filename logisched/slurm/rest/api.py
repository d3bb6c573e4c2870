"""Calls to slurmrestd: the API version, the token, and what its errors mean."""

import getpass
import json
import time
from collections.abc import Mapping
from functools import cached_property
from typing import Any
from urllib.parse import urlencode

from logisched.model.connection import RestSettings
from logisched.model.errors import (
    LogischedError,
    MayHaveArrived,
    NeverSent,
    Refused,
    SlurmError,
    Unsupported,
)
from logisched.slurm.rest.tokens import Token, Tokens
from logisched.slurm.rest.transport import Transport
from logisched.slurm.shell import failure

Json = dict[str, Any]
Query = str | int | list[str] | None

VERSIONS = tuple(f"v0.0.{number}" for number in range(45, 39, -1))
"""Newest first: those that Slurm 26.05 back to 23.11 introduced."""

_UNSPECIFIED, _BAD_TOKEN, _NO_SUCH_JOB, _NO_DATABASE = -1, 1007, 2017, 7000


class NotServed(Unsupported):
    """slurmrestd has no such path."""


class Api:
    """One slurmrestd. Nothing is sent until the first call."""

    def __init__(self, settings: RestSettings) -> None:
        self._settings = settings
        self._transport = Transport(settings)
        self._tokens = Tokens(settings)
        self._version = settings.version

    @property
    def version(self) -> str:
        """The newest version that both sides know."""
        if not (version := self._version):
            version = self._version = self._negotiate()
        return version

    @cached_property
    def has_accounting(self) -> bool:
        """Whether the site keeps accounts."""
        plugins = self.call("GET", "slurm/ping/")["meta"]["plugin"]
        return "slurmdbd" in plugins["accounting_storage"]

    @property
    def user(self) -> str:
        """Whose jobs these calls make."""
        token = self._tokens.current()
        return self._settings.user or (token and token.user) or getpass.getuser()

    def call(self, method: str, path: str, body: Json | None = None, **query: Query) -> Json:
        """Call a path such as `slurm/jobs/`, which leaves out the version."""
        service, _, rest = path.partition("/")
        given = {name: value for name, value in query.items() if value is not None}
        # A list repeats its name: slurmrestd documents commas, and refuses them.
        target = f"/{service}/{self.version}/{rest}?{urlencode(given, doseq=True)}".rstrip("?")
        try:
            return self._authorized(method, target, body)
        except NotServed:
            if service != "slurm" or self._settings.version:
                raise
            self._version = None  # the site may have been upgraded
            raise NeverSent(f"{self._settings.url} no longer serves {target}") from None

    def close(self) -> None:
        """Drop the open connections."""
        self._transport.close()

    def _negotiate(self) -> str:
        for version in VERSIONS:
            try:
                self._authorized("GET", f"/slurm/{version}/ping/", None)
            except NotServed:
                continue
            except MayHaveArrived as error:  # only a ping, and not the call that was asked for
                raise NeverSent(str(error)) from error
            return version
        raise Unsupported(
            f"{self._settings.url} serves none of slurmrestd's versions {VERSIONS[-1]} to "
            f"{VERSIONS[0]}. Check the URL; before Slurm 23.11, use the ssh backend."
        )

    def _authorized(self, method: str, target: str, body: Json | None) -> Json:
        # Bytes that are not UTF-8, as in a file name, pass through as they are.
        data = body and json.dumps(body, ensure_ascii=False).encode(errors="surrogateescape")
        token = None
        for _ in range(2):
            token = self._tokens.current(rejected=token)
            status, content = self._transport.send(
                method, target, self._headers(token), data or None
            )
            reply = _decode(content)
            if status not in (401, 403, 511) and _BAD_TOKEN not in _error_numbers(reply):
                return self._checked(status, reply, target, content)
        raise self._rejection(token)

    def _headers(self, token: Token | None) -> Mapping[str, str]:
        headers = {"Accept": "application/json", "Content-Type": "application/json"}
        if token:
            headers["X-SLURM-USER-TOKEN"] = token.text
        if self._settings.user:
            headers["X-SLURM-USER-NAME"] = self._settings.user
        return headers

    def _checked(self, status: int, reply: Json, target: str, content: bytes) -> Json:
        # A job that has an id exists, whatever else the reply says.
        if reply.get("job_id") and target.endswith("/submit"):
            return reply
        if error := reply_error(reply):
            raise error
        if reply and (status == 200 or _error_numbers(reply)) and not target.endswith("/submit"):
            return reply
        text = content[:200].decode(errors="replace").strip()
        message = f"{self._settings.url} answered {status} to {target.partition('?')[0]}: {text}"
        if status == 404:
            raise NotServed(message)
        if status in (408, 429):
            raise NeverSent(message)
        raise (Refused if 300 <= status < 500 else MayHaveArrived)(message)

    def _rejection(self, token: Token | None) -> LogischedError:
        expired = token is not None and token.expires <= time.time()
        what = f"the {'expired ' if expired else ''}token from {self._tokens.source}"
        message = f"{self._settings.url} rejected {what if token else 'a call without a token'}"
        renewable = self._settings.token_file or self._settings.token_command
        return (NeverSent if expired and renewable else Refused)(message)


def reply_error(reply: Json) -> SlurmError | None:
    """What a reply's errors amount to. A job that Slurm does not know is none."""
    errors = [one for one in _errors(reply) if one.get("error_number") != _NO_SUCH_JOB]
    if not errors:
        return None
    texts = (one.get(part) for one in errors for part in ("error", "description"))
    message = "; ".join(dict.fromkeys(str(text) for text in texts if text))
    if _NO_DATABASE in _error_numbers(reply):
        return NeverSent(message)
    vague = all(number == _UNSPECIFIED for number in _error_numbers(reply))
    return MayHaveArrived(message) if vague else failure(message)


def _errors(reply: Json) -> list[Json]:
    listed = reply.get("errors")
    return [one for one in listed if isinstance(one, dict)] if isinstance(listed, list) else []


def _error_numbers(reply: Json) -> list[object]:
    return [one.get("error_number") for one in _errors(reply)]


def _decode(content: bytes) -> Json:
    """A reply from slurmrestd itself, or nothing for anything else, such as a proxy's page."""
    try:
        reply = json.loads(content.decode(errors="replace"), strict=False)
    except (ValueError, RecursionError):
        return {}
    return reply if isinstance(reply, dict) and "meta" in reply else {}

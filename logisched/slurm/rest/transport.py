"""HTTP over TCP, TLS or a Unix socket, telling "never sent" from "may have arrived"."""

import os
import socket
import ssl
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from urllib3 import HTTPConnectionPool, HTTPSConnectionPool, Timeout
from urllib3.connection import HTTPConnection
from urllib3.exceptions import ConnectTimeoutError, HTTPError, NewConnectionError, SSLError

from logisched.model.connection import RestSettings
from logisched.model.errors import ConfigError, MayHaveArrived, NeverSent
from logisched.model.units import seconds
from logisched.slurm.files import LocalFiles

_CONNECT_SECONDS = 10


class Transport:
    """Keeps connections open. It follows no redirect and uses no proxy, so tokens go one way."""

    def __init__(self, settings: RestSettings) -> None:
        self._settings = settings
        self._url = urlsplit(settings.url)
        self._prefix = "" if self._url.scheme == "unix" else self._url.path
        self._pool, self._pid = self._new_pool(), os.getpid()

    def send(
        self, method: str, path: str, headers: Mapping[str, str], body: bytes | None
    ) -> tuple[int, bytes]:
        """The status and body of the reply."""
        url = self._settings.url
        if self._pid != os.getpid():  # or a fork and its parent would read each other's replies
            self._pool, self._pid = self._new_pool(), os.getpid()
        try:
            reply = self._pool.urlopen(
                method, self._prefix + path, body, headers, retries=False, redirect=False
            )
        except ConnectTimeoutError as error:  # any failure to connect
            raise NeverSent(f"Cannot connect to {url}: {error.__cause__ or error}") from error
        except HTTPError as error:
            cause = error.args[-1] if error.args else error
            if isinstance(cause, ssl.SSLCertVerificationError):
                raise ConfigError(
                    f"The certificate of {url} is not trusted: {cause.verify_message}. "
                    "If the site has its own authority, name it in ca_file."
                ) from error
            if isinstance(error, SSLError) and "WRONG_VERSION_NUMBER" in str(cause):
                raise ConfigError(f"{url} does not speak TLS") from error
            raise MayHaveArrived(f"No complete reply from {url}: {cause}") from error
        return reply.status, reply.data

    def close(self) -> None:
        """Drop the open connections. A later call opens another."""
        old, self._pool = self._pool, self._new_pool()
        old.close()

    def _new_pool(self) -> HTTPConnectionPool:
        url = self._url
        timeout = Timeout(connect=_CONNECT_SECONDS, read=seconds(self._settings.timeout))
        shared: dict[str, Any] = {"timeout": timeout, "maxsize": 16}
        if url.scheme == "unix":
            pool = HTTPConnectionPool("localhost", socket_path=url.path, **shared)
            pool.ConnectionCls = _UnixConnection
            return pool
        if url.scheme == "https":
            return HTTPSConnectionPool(
                url.hostname or "", url.port, ssl_context=_tls(self._settings.ca_file), **shared
            )
        return HTTPConnectionPool(url.hostname or "", url.port, **shared)


def _tls(ca_file: str | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file and LocalFiles().expand(ca_file))
    except OSError as error:
        raise ConfigError(f"ca_file {ca_file} gives no PEM certificate: {error}") from error


class _UnixConnection(HTTPConnection):
    def __init__(self, *args: Any, socket_path: str, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._socket_path = socket_path

    def _new_conn(self) -> socket.socket:
        connection = socket.socket(socket.AF_UNIX)
        connection.settimeout(_CONNECT_SECONDS)
        try:
            connection.connect(self._socket_path)
        except OSError as error:
            connection.close()
            raise NewConnectionError(self, str(error)) from error
        return connection

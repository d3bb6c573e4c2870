"""A replica as a caller sees it, and blocking requests to it.

They skip http.client, whose parsing of a reply's headers takes longer than all the rest of a call.
"""

import os
import select
import socket
import ssl
import time
import weakref
from collections import deque
from functools import cache, lru_cache
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from logisched.model.errors import extra

if TYPE_CHECKING:
    import httptools


class NotConnected(OSError):
    """The request was not sent."""


class Target:
    """An address, with its service's secret and the authority that must vouch for it."""

    def __init__(self, url: str, secret: str, authority: str) -> None:
        self.url = url
        self.identity = url, secret, authority
        self.tls = _trusting(authority)
        self.headers = {"Authorization": f"Bearer {secret}", "Content-Type": "application/json"}
        self.in_flight = 0
        self.shunned_until = 0.0
        self._address = urlsplit(url)
        fields = {"Host": self._address.netloc, **self.headers}
        self._fields = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
        self._idle: deque[_Connection] = deque()
        weakref.finalize(self, _close_all, self._idle)

    def post(self, path: str, body: bytes, seconds: float, connect: float) -> tuple[int, bytes]:
        """The reply's status and body within `seconds`, of which `connect` are for connecting."""
        deadline = time.monotonic() + seconds
        head = f"POST {path} HTTP/1.1\r\n{self._fields}Content-Length: {len(body)}\r\n\r\n"
        connection = self._reuse() or self._connect(min(connect, seconds))
        try:
            reply = connection.exchange(head.encode() + body, deadline)
        except BaseException:  # also on Ctrl-C, or the next call would get this one's reply
            connection.close()
            raise
        self._idle.append(connection)
        return reply

    def _reuse(self) -> "_Connection | None":
        try:
            while not (connection := self._idle.pop()).usable():
                connection.close()
        except IndexError:
            return None
        return connection

    def _connect(self, seconds: float) -> "_Connection":
        host, port = self._address.hostname, self._address.port or 443
        try:
            with socket.create_connection((host, port), seconds) as plain:
                plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
                return _Connection(self.tls.wrap_socket(plain, server_hostname=host))
        except OSError as error:
            raise NotConnected(error) from None


class _Connection:
    """Carries one request at a time."""

    def __init__(self, tls_socket: ssl.SSLSocket) -> None:
        self._socket = tls_socket
        self.close = tls_socket.close
        self._owner = os.getpid()
        self._events = select.poll()
        self._events.register(tls_socket, select.POLLIN)

    def usable(self) -> bool:
        """Not if the replica has hung up, or in a forked child, which could get another's reply."""
        return self._owner == os.getpid() and not self._events.poll(0)

    def exchange(self, request: bytes, deadline: float) -> tuple[int, bytes]:
        reply = _Reply()
        parser = _parser()(reply)
        self._socket.settimeout(_left(deadline))
        self._socket.sendall(request)
        while not reply.complete:
            self._socket.settimeout(_left(deadline))
            if not (data := self._socket.recv(2**14)):
                raise ConnectionError("the replica hung up")
            parser.feed_data(data)
        return parser.get_status_code(), b"".join(reply.parts)


class _Reply:
    """Collects what the parser finds."""

    def __init__(self) -> None:
        self.parts: list[bytes] = []
        self.complete = False
        self.on_body = self.parts.append

    def on_message_complete(self) -> None:
        self.complete = True


@cache
def _parser() -> "type[httptools.HttpResponseParser]":
    with extra("serving"):  # managing a service needs no extra
        import httptools
    return httptools.HttpResponseParser


@lru_cache
def _trusting(authority: str) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(cadata=authority)
    return context


def _left(deadline: float) -> float:
    if (seconds := deadline - time.monotonic()) <= 0:
        raise TimeoutError("timed out")
    return seconds


def _close_all(connections: deque[_Connection]) -> None:
    for connection in connections:
        connection.close()

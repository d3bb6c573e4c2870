"""Calls to a service: one or many, sync or async."""

import asyncio
import time
from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, Generic

from pydantic import TypeAdapter, ValidationError
from pydantic_core import PydanticSerializationError, to_json

from logisched.model.errors import extra
from logisched.serving.errors import RequestRefused, ServiceError
from logisched.serving.handler import In, Out
from logisched.serving.protocol import Limits
from logisched.serving.routing import PAUSE_SECONDS, Call, Router
from logisched.serving.target import NotConnected

if TYPE_CHECKING:
    import aiohttp

TIMEOUT_SECONDS = 30.0
BATCH_SECONDS = 0.05  # batches grow until one takes this long, so that single calls still get in


class Caller(Generic[In, Out]):
    """Spreads calls over a service's replicas. Safe to share between threads and tasks.

    A request whose replica dies is sent to another, so a handler may see it twice.
    """

    def __init__(self, router: Router, limits: Limits, reply_type: Any) -> None:
        self._router = router
        self._limits = limits
        self._reply: TypeAdapter[Out] = TypeAdapter(reply_type)
        self._replies: TypeAdapter[list[Out]] = TypeAdapter(list[reply_type])
        self._sessions: dict[asyncio.AbstractEventLoop, tuple[aiohttp.ClientSession, object]] = {}

    def __call__(self, request: In, *, timeout: float = TIMEOUT_SECONDS) -> Out:
        """The reply to one request, within `timeout` seconds."""
        return _decode(self._reply, self._post("/call", self._encode(request), timeout))

    async def acall(self, request: In, *, timeout: float = TIMEOUT_SECONDS) -> Out:
        """Like a plain call, for asyncio."""
        return _decode(self._reply, await self._apost("/call", self._encode(request), timeout))

    def map(self, requests: Iterable[In], *, timeout: float = TIMEOUT_SECONDS) -> list[Out]:
        """The replies to many requests, in order. `timeout` holds for each batch of them."""
        waiting = deque(self._encode(request, margin=len(b"[]")) for request in requests)
        lanes = min(2, self._limits.pending) * max(1, len(self._router.targets))
        under_way: deque[Future[tuple[list[Out], float]]] = deque()
        replies: list[Out] = []
        size = 1
        with ThreadPoolExecutor(lanes, "logisched-batch") as threads:
            while waiting or under_way:
                while waiting and len(under_way) < lanes:
                    batch = _take(waiting, size, self._limits.request_bytes)
                    under_way.append(threads.submit(self._send_batch, batch, timeout))
                try:
                    answered, seconds = under_way.popleft().result()
                except RequestRefused as error:  # the replica counts from the start of its batch
                    raise RequestRefused(
                        f"In the batch from item {len(replies)}: {error}"
                    ) from None
                replies += answered
                size = max(1, min(4 * size, int(len(answered) * BATCH_SECONDS / seconds)))
        return replies

    async def amap(self, requests: Iterable[In], *, timeout: float = TIMEOUT_SECONDS) -> list[Out]:
        """Like `map`, for asyncio."""
        return await asyncio.to_thread(self.map, requests, timeout=timeout)

    def _send_batch(self, batch: list[bytes], timeout: float) -> tuple[list[Out], float]:
        started = time.perf_counter()
        body = self._post("/batch", b"[" + b",".join(batch) + b"]", timeout)
        return _decode(self._replies, body), time.perf_counter() - started

    def _encode(self, request: In, margin: int = 0) -> bytes:
        try:
            body = to_json(request)
        except PydanticSerializationError as error:
            raise RequestRefused(f"The request cannot be sent as JSON: {error}") from None
        if len(body) + margin > self._limits.request_bytes:
            raise RequestRefused(
                f"The request holds {len(body):,} bytes, and {self._router.name} takes "
                f"{self._limits.request_bytes:,}."
            )
        return body

    def _post(self, path: str, body: bytes, timeout: float) -> bytes:
        call = Call(self._router, timeout)
        while True:
            if (target := call.choose()) is None:
                time.sleep(min(PAUSE_SECONDS, call.patience))
                continue
            try:
                with self._router.using(target):
                    status, data = target.post(path, body, call.patience, call.connect_patience)
            except OSError as error:
                call.failed(target, error, sent=not isinstance(error, NotConnected))
            else:
                if call.accepts(target, status, data):
                    return data

    async def _apost(self, path: str, body: bytes, timeout: float) -> bytes:
        with extra("serving"):
            import aiohttp

        session = self._session()
        call = Call(self._router, timeout)
        while True:
            if (target := call.choose()) is None:
                await asyncio.sleep(min(PAUSE_SECONDS, call.patience))
                continue
            try:
                with self._router.using(target):
                    async with asyncio.timeout(call.patience):
                        reply = await session.post(
                            target.url + path,
                            data=body,
                            headers=target.headers,
                            ssl=target.tls,
                            allow_redirects=False,
                            timeout=aiohttp.ClientTimeout(sock_connect=call.connect_patience),
                        )
                        data = await reply.read()
            except (aiohttp.ClientError, TimeoutError) as error:
                unsent = aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError
                call.failed(target, str(error) or "timed out", sent=not isinstance(error, unsent))
            else:
                if call.accepts(target, reply.status, data):
                    return data

    def _session(self) -> "aiohttp.ClientSession":
        """This event loop's connections. A task closes them when `asyncio.run` cancels it."""
        import aiohttp

        loop = asyncio.get_running_loop()
        if loop not in self._sessions:
            session = aiohttp.ClientSession(
                # A burst of tasks waits here for its turn, instead of overloading the replicas.
                connector=aiohttp.TCPConnector(
                    limit=0, limit_per_host=max(1, self._limits.pending // 2)
                )
            )

            async def close_with_loop() -> None:
                try:
                    async with session:
                        await loop.create_future()
                finally:
                    del self._sessions[loop]

            self._sessions[loop] = session, loop.create_task(close_with_loop())
        return self._sessions[loop][0]


def _take(waiting: deque[bytes], count: int, max_bytes: int) -> list[bytes]:
    """Up to `count` requests that fit in one JSON array of `max_bytes`."""
    batch: list[bytes] = []
    room = max_bytes - 1
    while waiting and len(batch) < count and (room := room - len(waiting[0]) - 1) >= 0:
        batch.append(waiting.popleft())
    return batch


def _decode(adapter: TypeAdapter[Out], body: bytes) -> Out:
    try:
        return adapter.validate_json(body)
    except ValidationError as error:
        raise ServiceError(f"The reply does not have the expected type: {error}") from None

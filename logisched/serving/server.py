"""A replica's HTTP face. It knows nothing of Slurm."""

import asyncio
import hmac
import logging
import ssl
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import Any

from pydantic import TypeAdapter, ValidationError

from logisched.model.base import explain
from logisched.model.errors import InputError, extra
from logisched.serving.handler import Endpoint
from logisched.serving.protocol import HTTP_STATUS, Limits, Outcome, Traffic

with extra("serving"):
    from aiohttp import web

log = logging.getLogger(__name__)

DRAIN_SECONDS = 25.0  # inside Slurm's default KillWait


class Server:
    """Answers JSON requests with one handler.

    The handler runs beside the event loop, so that refusals stay quick while it is busy.
    """

    def __init__(self, endpoint: Endpoint, limits: Limits, secret: str) -> None:
        self.traffic = Traffic()
        self.peers: list[str] = []
        self._handler = endpoint.handler
        self._limits = limits
        self._authorization = f"Bearer {secret}".encode()
        self._pending = 0
        self._workers = ThreadPoolExecutor(limits.threads, "handler")
        request, reply = endpoint.request_type, endpoint.reply_type
        self._request: TypeAdapter[Any] = TypeAdapter(request)
        self._reply: TypeAdapter[Any] = TypeAdapter(reply)
        self._requests = TypeAdapter(list[request])  # type: ignore[valid-type]
        self._replies = TypeAdapter(list[reply])  # type: ignore[valid-type]

    def load(self) -> None:
        """Load the model, on the thread that will use it."""
        self._workers.submit(self._handler.load).result()

    @asynccontextmanager
    async def listening(self, host: str, tls: ssl.SSLContext) -> AsyncIterator[int]:
        """Serve on a free port, which is yielded. Requests under way are finished on exit."""
        app = web.Application(client_max_size=self._limits.request_bytes + 1)
        app.router.add_post("/call", self._call)
        app.router.add_post("/batch", self._batch)
        app.router.add_get("/", self._describe)
        runner = web.AppRunner(
            app,
            access_log=None,
            auto_decompress=False,  # or a caller without the secret could send a bomb
            handler_cancellation=True,
            shutdown_timeout=DRAIN_SECONDS,
        )
        await runner.setup()
        try:
            await web.TCPSite(runner, host, 0, ssl_context=tls, backlog=1024).start()
            yield runner.addresses[0][1]
        finally:
            await runner.cleanup()
            self._workers.shutdown(wait=False, cancel_futures=True)

    async def _call(self, request: web.Request) -> web.Response:
        return await self._answer(request, self._run_one)

    async def _batch(self, request: web.Request) -> web.Response:
        return await self._answer(request, self._run_many)

    async def _describe(self, request: web.Request) -> web.Response:
        if (refusal := self._check_token(request)) is not None:
            return refusal
        return web.json_response(
            {
                "replicas": self.peers,
                "request": self._request.json_schema(),
                "reply": self._reply.json_schema(mode="serialization"),
            }
        )

    async def _answer(
        self, request: web.Request, run: Callable[[bytes], tuple[bytes, int]]
    ) -> web.Response:
        started = time.perf_counter()
        if (refusal := self._check_token(request)) is not None:
            return refusal
        if (request.content_length or 0) > self._limits.request_bytes:
            return self._too_large()
        if self._pending >= self._limits.pending:
            return self._refuse(Outcome.OVERLOADED, f"{self._pending} requests are waiting.")
        self._pending += 1
        try:
            body = await request.read()
            reply, inputs = await asyncio.get_running_loop().run_in_executor(
                self._workers, run, body
            )
        except web.HTTPRequestEntityTooLarge:
            return self._too_large()
        except InputError as error:
            return self._refuse(Outcome.INVALID, str(error))
        except asyncio.CancelledError:  # the caller gave up waiting
            self.traffic.requests[Outcome.ERROR] += 1
            raise
        except Exception as error:
            log.exception("The handler failed")
            return self._refuse(Outcome.ERROR, f"{type(error).__name__}: {error}")
        finally:
            self._pending -= 1
        self.traffic.answered(inputs, time.perf_counter() - started)
        return web.Response(body=reply, content_type="application/json")

    def _run_one(self, body: bytes) -> tuple[bytes, int]:
        reply = self._handler(_parse(self._request, body))
        return self._reply.dump_json(reply, by_alias=True, warnings="error"), 1

    def _run_many(self, body: bytes) -> tuple[bytes, int]:
        requests = _parse(self._requests, body)
        replies = self._handler.batch(requests) if requests else []
        if len(replies) != len(requests):
            raise ValueError(f"batch() gave {len(replies)} replies to {len(requests)} requests")
        return self._replies.dump_json(replies, by_alias=True, warnings="error"), len(requests)

    def _check_token(self, request: web.Request) -> web.Response | None:
        given = request.headers.get("Authorization", "").encode(errors="replace")
        if hmac.compare_digest(given, self._authorization):
            return None
        return self._refuse(Outcome.UNAUTHORIZED, "Send 'Authorization: Bearer SECRET'.")

    def _too_large(self) -> web.Response:
        limit = self._limits.request_bytes
        return self._refuse(Outcome.TOO_LARGE, f"A request may hold {limit:,} bytes.")

    def _refuse(self, outcome: Outcome, message: str) -> web.Response:
        self.traffic.requests[outcome] += 1
        return web.json_response(
            {"error": outcome, "message": message}, status=HTTP_STATUS[outcome]
        )


def _parse(adapter: TypeAdapter[Any], body: bytes) -> Any:
    try:
        return adapter.validate_json(body)
    except ValidationError as error:
        raise InputError(explain(error)[:1000]) from None

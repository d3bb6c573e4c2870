"""Serves the latest reading over HTTP. A request never waits for Slurm, nor causes a call to it."""

import gc
import json
import logging
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from prometheus_client.registry import Collector

from logisched.model.errors import InputError, LogischedError
from logisched.monitor import metrics
from logisched.monitor.html import render_html
from logisched.monitor.reader import Monitor, Reading
from logisched.monitor.report import Report

logger = logging.getLogger(__name__)

_TEXT = "text/plain; charset=utf-8"


class _Published(NamedTuple):
    reading: Reading = Reading()
    counters: bytes = b""
    gauges: bytes = b""
    at: float = float("-inf")
    seconds: float = 0.0


class Exporter:
    """Refreshes a monitor at an interval, and keeps the result ready to send."""

    def __init__(
        self,
        monitor: Monitor,
        interval: float,
        collectors: Sequence[Collector] = (),
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._monitor, self._interval = monitor, interval
        self._collectors, self._clock = collectors, clock
        self._published = _Published()
        self._scope: metrics.Labels | None = None
        self._page: tuple[Report, bytes] | None = None
        self._told: deque[str] = deque(maxlen=10)
        self._drawing = threading.Lock()

    def refresh(self) -> Reading:
        """Read Slurm once, and publish the result."""
        began = time.monotonic()
        before, reading = self._published.reading, self._monitor.refresh()
        for source in reading.errors.keys() - before.errors.keys():
            logger.warning("No fresh data from Slurm's %s: %s", source, reading.errors[source])
        for source in before.errors.keys() - reading.errors.keys():
            logger.warning("Slurm's %s can be read again", source)
        gauges = counters = b""
        if reading.report:
            self._scope = metrics.scope_of(reading.report)
            gauges = metrics.exposition(metrics.report_metrics(reading.report))
        if self._scope is not None:
            counters = metrics.exposition(metrics.counter_metrics(reading.totals, self._scope))
        for collector in self._collectors:
            try:
                gauges += metrics.exposition(collector.collect())
            except (LogischedError, OSError) as error:
                if str(error) not in self._told:
                    self._told.append(str(error))
                    logger.warning("%s gave no metrics: %s", type(collector).__name__, error)
        self._published = _Published(
            reading, counters, gauges, self._clock(), time.monotonic() - began
        )
        return reading

    def metrics(self) -> bytes:
        """The latest metrics. Once they are stale, only counters and the exporter's health."""
        published = self._published
        fresh = self._is_fresh(published)
        health = metrics.health_metrics(published.reading, published.seconds, self._clock(), fresh)
        return (
            metrics.exposition(health) + published.counters + (published.gauges if fresh else b"")
        )

    def respond(self, path: str) -> tuple[HTTPStatus, str, bytes]:
        """The status, content type and body for a path."""
        if path == "/metrics":
            return HTTPStatus.OK, "text/plain; version=0.0.4; charset=utf-8", self.metrics()
        if path not in ("/", "/report.json", "/healthz"):
            return HTTPStatus.NOT_FOUND, _TEXT, b"Try /, /metrics, /report.json or /healthz.\n"
        published = self._published
        report = published.reading.report
        if report is None or not self._is_fresh(published):
            why = published.reading.errors.get("queue", "it has not answered lately")
            return (
                HTTPStatus.SERVICE_UNAVAILABLE,
                _TEXT,
                f"No fresh data from Slurm: {why}\n".encode(),
            )
        if path == "/healthz":
            return HTTPStatus.OK, _TEXT, b"ok\n"
        if path == "/report.json":
            return HTTPStatus.OK, "application/json", json.dumps(report.to_dict()).encode()
        with self._drawing:
            if self._page is None or self._page[0] is not report:
                self._page = report, render_html(report).encode()
                gc.collect()  # charts are full of cycles
            return HTTPStatus.OK, "text/html; charset=utf-8", self._page[1]

    def run(self, stop: threading.Event) -> None:
        """Refresh until told to stop."""
        while not stop.is_set():
            try:
                self.refresh()
            except LogischedError as error:  # the figures go stale, and say so
                logger.warning("The refresh failed: %s", error)
            except Exception:
                logger.exception("The refresh failed")
            stop.wait(self._interval)

    def listen(self, host: str, port: int) -> ThreadingHTTPServer:
        """Start answering requests in the background. Call `shutdown` on the result to stop."""
        respond = self.respond

        class Handler(BaseHTTPRequestHandler):
            timeout = 30

            def do_GET(self) -> None:
                status, content_type, body = respond(self.path.partition("?")[0])
                self.send_response(status)
                self.send_header("Content-Type", content_type)
                self.send_header("Content-Length", str(len(body)))
                self.send_header("X-Content-Type-Options", "nosniff")
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_: object) -> None:
                """A line for each scrape would drown what matters."""

        class Server(ThreadingHTTPServer):
            address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

            def handle_error(self, *_: object) -> None:
                logger.debug("A request failed", exc_info=True)  # mostly a caller that hung up

        try:
            server = Server((host, port), Handler)
        except OSError as error:
            raise InputError(f"Cannot listen on {host}:{port}: {error.strerror}") from None
        threading.Thread(
            target=server.serve_forever, name="logisched-exporter", daemon=True
        ).start()
        return server

    def _is_fresh(self, published: _Published) -> bool:
        """False while a read hangs. A refresh that is always slow, as over REST, is allowed for."""
        allowed = 2 * (self._interval + published.seconds) + 30
        return self._clock() - published.at <= allowed

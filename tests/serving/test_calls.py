"""Callers against real HTTP servers in this process. Replicas as jobs are in test_service.py."""

import asyncio
import math
import os
import socket
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack
from typing import Any

import pytest
import urllib3
from pydantic import BaseModel

from logisched.model.errors import InputError
from logisched.serving import Handler, Limits, errors, routing
from logisched.serving.caller import Caller
from logisched.serving.certificates import Authority
from logisched.serving.handler import Endpoint
from logisched.serving.routing import Router
from logisched.serving.server import Server
from logisched.serving.target import Target

SECRET = "open-sesame"
AUTHORITY = Authority("1234")


class Parcel(BaseModel):
    kilograms: float


class Price(BaseModel):
    euros: float


def price(parcel: Parcel) -> Price:
    if parcel.kilograms < 0:
        raise InputError("a weight cannot be negative")
    return Price(euros=10 / parcel.kilograms)


class Gate(Handler):
    def __init__(self):
        self.entered, self.opened = threading.Event(), threading.Event()

    def __call__(self, request):
        self.entered.set()
        self.opened.wait(60)
        return request


@pytest.fixture
def start():
    loop, servers = asyncio.new_event_loop(), AsyncExitStack()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()

    def start(handler, authority=AUTHORITY, **limits):
        server = Server(Endpoint(handler), Limits(**limits), SECRET)
        tls = authority and authority.vouch_for("127.0.0.1")
        entering = servers.enter_async_context(server.listening("127.0.0.1", tls))
        port = asyncio.run_coroutine_threadsafe(entering, loop).result()
        server.url = f"https://127.0.0.1:{port}"
        return server

    yield start
    asyncio.run_coroutine_threadsafe(servers.aclose(), loop).result()
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()


@pytest.fixture
def silent_url():
    """Takes connections and never answers, like a frozen replica."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"https://127.0.0.1:{listener.getsockname()[1]}"


@pytest.fixture(params=["sync", "async"])
def call(request):
    if request.param == "sync":
        return lambda caller, value, **options: caller(value, **options)
    return lambda caller, value, **options: asyncio.run(caller.acall(value, **options))


def target(url):
    return Target(url, SECRET, AUTHORITY.certificate.decode())


def caller_of(*urls, reply=Any, **limits):
    router = Router("test", lambda: [target(url) for url in urls])
    router.refresh()
    return Caller(router, Limits(**limits), reply)


def send(method, url, body=None, secret=SECRET):
    """As another language's client would, with the strictest checks of the certificates."""
    tls = ssl.create_default_context(cadata=AUTHORITY.certificate.decode())
    tls.verify_flags |= ssl.VERIFY_X509_STRICT
    headers = {"Authorization": f"Bearer {secret}"} if secret else {}
    with urllib3.PoolManager(ssl_context=tls) as pool:
        return pool.request(method, url, body=body, headers=headers)


def post(server, body, secret=SECRET):
    return send("POST", f"{server.url}/call", body, secret)


def test_requests_and_replies_are_typed(start, call):
    caller = caller_of(start(price).url, reply=Price)
    assert call(caller, Parcel(kilograms=4)) == Price(euros=2.5)


@pytest.mark.parametrize(
    ("parcel", "error", "message"),
    [
        ({"kilograms": "heavy"}, errors.RequestRefused, "kilograms: Input should be a valid num"),
        ({"kilograms": -1}, errors.RequestRefused, "cannot be negative"),
        ({"kilograms": 0}, errors.HandlerFailed, "ZeroDivisionError"),
        (object(), errors.RequestRefused, "cannot be sent as JSON"),
        ("x" * 2**21, errors.RequestRefused, "takes 1,048,576"),
    ],
    ids=["type", "refused", "raised", "not-json", "large"],
)
def test_a_bad_request_names_its_cause_and_harms_no_other(start, call, parcel, error, message):
    caller = caller_of(start(price).url)
    with pytest.raises(error, match=message):
        call(caller, parcel)
    assert call(caller, {"kilograms": 5}) == {"euros": 2}


def test_any_client_needs_the_secret(start):
    server = start(price)
    body = '{"kilograms": 2}'
    assert [post(server, body, secret).status for secret in (None, "wrong", "é")] == [401] * 3
    assert send("GET", server.url, secret=None).status == 401
    assert post(server, body).json() == {"euros": 5}
    assert post(server, "{").status == 422
    assert server.traffic.requests["unauthorized"] == 4


@pytest.mark.parametrize("authority", [None, Authority("5678")], ids=["plain", "another's"])
def test_a_stranger_on_a_replicas_port_gets_no_request(start, call, authority):
    stranger = start(lambda _: "forged", authority)
    with pytest.raises(errors.DeadlineExceeded):
        call(caller_of(stranger.url), "private", timeout=0.3)
    both = caller_of(stranger.url, start(str.upper).url)
    assert [call(both, "a") for _ in range(10)] == ["A"] * 10
    assert not any(stranger.traffic.requests.values())


def test_every_replica_derives_the_same_authority_and_may_have_a_host_name():
    assert Authority("1234").certificate == AUTHORITY.certificate
    assert AUTHORITY.vouch_for("gpu1.cluster").protocol == ssl.PROTOCOL_TLS_SERVER


def test_a_large_request_and_reply_arrive_whole(start, call):
    assert call(caller_of(start(str.upper).url), "ab" * 500_000) == "AB" * 500_000


def test_a_connection_is_kept_unless_it_is_dropped_or_inherited(start, monkeypatch):
    opened, connect = [], socket.create_connection
    monkeypatch.setattr(socket, "create_connection", lambda *a: opened.append(a) or connect(*a))
    replica = target(start(abs).url)

    def connections_after_a_call():
        assert replica.post("/call", b"-1", 60, 60) == (200, b"1")
        return len(opened)

    assert [connections_after_a_call() for _ in range(3)] == [1, 1, 1]
    replica._idle[0]._socket.shutdown(socket.SHUT_RD)
    assert connections_after_a_call() == 2
    monkeypatch.setattr(os, "getpid", lambda: -1)
    assert connections_after_a_call() == 3


def test_the_server_describes_its_types(start):
    reply = send("GET", start(price).url)
    assert reply.json()["request"]["required"] == ["kilograms"]


@pytest.mark.parametrize("body", [b"1" * 200, [b"1" * 60] * 4], ids=["sized", "chunked"])
def test_the_server_refuses_an_oversized_request(start, body):
    reply = post(start(price, request_bytes=100), body)
    assert (reply.status, reply.json()["error"]) == (413, "too_large")


def test_a_full_replica_refuses_while_its_handler_is_busy(start, call):
    gate = Gate()
    busy, free = start(gate, pending=1), start(str.upper)
    with ThreadPoolExecutor() as threads:
        first = threads.submit(caller_of(busy.url), "first")
        assert gate.entered.wait(60)
        with pytest.raises(errors.Overloaded):
            call(caller_of(busy.url), "second")
        both = caller_of(busy.url, free.url)
        assert [call(both, "a") for _ in range(10)] == ["A"] * 10
        gate.opened.set()
        assert first.result() == "first"


def test_a_deadline_ends_the_wait(silent_url, call):
    with pytest.raises(TimeoutError, match=r"no reply within 0\.2 s"):
        call(caller_of(silent_url), 1, timeout=0.2)
    with pytest.raises(errors.DeadlineExceeded, match="no replica is ready"):
        call(caller_of(), 1, timeout=0.2)


def test_a_call_that_runs_out_of_time_does_not_shut_out_the_next(start, call, monkeypatch):
    monkeypatch.setattr(routing, "SHUN_SECONDS", 600)
    gate = Gate()
    caller = caller_of(start(gate).url)
    with pytest.raises(errors.DeadlineExceeded):
        call(caller, "hasty", timeout=0.2)
    gate.opened.set()
    assert call(caller, "patient") == "patient"


def test_calls_move_on_from_a_dead_replica(start, call):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        caller = caller_of(f"https://127.0.0.1:{closed.getsockname()[1]}", start(abs).url)
        assert [call(caller, -n) for n in range(20)] == list(range(20))


def test_a_first_call_moves_on_from_a_replica_that_never_shakes_hands(
    start, silent_url, call, monkeypatch
):
    monkeypatch.setattr(routing, "CONNECT_SECONDS", 0.1)
    caller = caller_of(silent_url, start(abs).url)
    assert [call(caller, -n) for n in range(20)] == list(range(20))


def test_calls_move_on_from_a_frozen_replica(start, call, monkeypatch):
    monkeypatch.setattr(routing, "MIN_PATIENCE_SECONDS", 0.3)
    urls, frozen = [start(abs).url], Gate()
    router = Router("test", lambda: [target(url) for url in urls])
    caller = Caller(router, Limits(), int)
    assert call(caller, -1) == 1
    urls.append(start(frozen).url)
    router.refresh()
    router.slowest_reply, router.targets[0].shunned_until = 0, math.inf  # the frozen one is first
    assert call(caller, -2) == 2
    assert router.targets[1].shunned_until
    frozen.opened.set()


def test_known_replicas_stay_in_use_while_the_folder_is_unreadable(start):
    found = [[target(start(abs).url)]]

    def discover():
        if not found:
            raise OSError("Stale file handle")
        return found.pop()

    router = Router("test", discover)
    router.refresh()
    router.refresh()
    assert Caller(router, Limits(), int)(-3) == 3


def test_calls_are_spread(start):
    servers = [start(abs), start(abs)]
    caller = caller_of(*(server.url for server in servers))
    for n in range(100):
        caller(n)
    assert all(server.traffic.requests["ok"] > 20 for server in servers)


def test_map_keeps_order_in_batches_that_fit(start, monkeypatch):
    monkeypatch.setattr("logisched.serving.caller.BATCH_SECONDS", 600)
    monkeypatch.setattr(routing, "MIN_PATIENCE_SECONDS", 600)
    servers = [start(abs, request_bytes=500) for _ in range(2)]
    caller = caller_of(*(server.url for server in servers), request_bytes=500)
    assert caller.map(-n for n in range(2000)) == list(range(2000))
    assert sum(server.traffic.requests["ok"] for server in servers) == 2000
    assert sum(sum(server.traffic.latencies) for server in servers) < 100
    assert asyncio.run(caller.amap([])) == []


def test_map_says_where_a_refused_request_is(start):
    with pytest.raises(errors.RequestRefused, match=r"from item 1: .*0\.kilograms"):
        caller_of(start(price).url).map([{"kilograms": 1}, {"kilograms": "heavy"}])


def test_a_burst_of_tasks_waits_its_turn(start):
    caller = caller_of(start(abs, pending=8).url, pending=8)

    async def burst():
        return await asyncio.gather(*(caller.acall(-n) for n in range(300)))

    assert asyncio.run(burst()) == list(range(300))


def untyped_pair(a, b): ...
def unknown_type(request: socket.socket): ...
async def coroutine(request): ...


@pytest.mark.parametrize("handler", [untyped_pair, unknown_type, coroutine, Gate, "predict"])
def test_an_unfit_handler_is_refused_before_anything_is_submitted(handler):
    with pytest.raises(errors.ServiceError, match=r"must|no JSON types"):
        Endpoint(handler)

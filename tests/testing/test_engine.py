"""A machine's own Docker, and its faults, played by a small server."""

import contextlib
import json
import os
import re
import signal
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from logisched.testing import MiniCluster, Setup, debian, wait_until
from logisched.testing.errors import MiniClusterError, NoContainers
from logisched.testing.guards import uninterrupted

HAS_IMAGES = {"GET /images/json": (200, [{"Id": "1"}])}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        call = f"{self.command} {re.sub(r'^/v[0-9.]+|[?].*', '', self.path)}"
        status, body = self.server.replies.get(call, (404, {"message": "no such thing"}))
        self.send_response(status)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        if callable(body):
            body(self)
        else:
            text = json.dumps(body).encode()
            self.wfile.write(b"%x\r\n%s\r\n0\r\n\r\n" % (len(text), text))

    do_GET = do_POST = do_DELETE = answer

    def log_message(self, *_):
        pass


@pytest.fixture
def docker(monkeypatch, tmp_path):
    servers = []

    def play(replies, address="127.0.0.1"):
        server = ThreadingHTTPServer((address, 0), Handler)
        server.replies = {
            "GET /version": (200, {"ApiVersion": "1.52", "Version": "29.0"}),
            "GET /info": (200, {"DockerRootDir": "/var/lib/docker", "SecurityOptions": None}),
            "GET /images/json": (200, []),
            "GET /networks": (200, []),
            "POST /networks/create": (201, {"Id": "n"}),
            "GET /networks/n": (200, {"Id": "n"}),
            "POST /images/create": (200, {"status": "Downloaded"}),
            **replies,
        }
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        servers.append(server)
        monkeypatch.setenv("DOCKER_HOST", f"tcp://{address}:{server.server_port}")

    monkeypatch.setattr(debian, "can_fetch", lambda: False)
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.setenv("NO_PROXY", "*")
    monkeypatch.delenv("DOCKER_TLS_VERIFY", raising=False)
    monkeypatch.delenv("DOCKER_CERT_PATH", raising=False)
    yield play
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture
def ctrl_c():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # Even in a background job.
    yield lambda: signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
    signal.signal(signal.SIGINT, before)


def up():
    MiniCluster.temporary(Setup(accounting=False, host_python=True)).up()


@pytest.mark.parametrize("action", ["up", "down"])
def test_no_other_engine_stands_in_for_a_named_one(action, monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/gone")
    with pytest.raises(NoContainers, match=r"does not answer at unix://.*/gone"):
        getattr(MiniCluster.temporary(), action)()


@pytest.mark.parametrize(
    ("replies", "message"),
    [
        ({"GET /version": (200, {"ApiVersion": "1.26", "Version": "1.13"})}, "1.13 is older"),
        ({"GET /info": (200, {"SecurityOptions": ["name=rootless"]})}, "rootless"),
        ({"POST /build": (200, {"error": "OCI runtime create failed"})}, "OCI runtime"),
        (HAS_IMAGES | {"POST /networks/create": (500, {"message": "no bridge"})}, "no bridge"),
    ],
)
def test_an_engine_that_cannot_run_a_cluster_says_why(docker, replies, message):
    docker(replies)
    with pytest.raises(NoContainers, match=message):
        up()


def test_an_engine_on_another_machine_is_refused(docker):
    docker({}, address="127.0.0.2")
    with pytest.raises(NoContainers, match="another machine"):
        up()


@pytest.mark.parametrize(
    ("call", "status", "reply"),
    [
        ("POST /images/create", 200, {"error": "toomanyrequests"}),
        ("POST /build", 200, {"error": "no space left on device"}),
        ("POST /containers/create", 500, {"message": "no space left on device"}),
        ("POST /containers/create", 404, {"message": "No such image"}),
    ],
)
def test_other_failures_are_no_reason_to_skip_a_test(docker, call, status, reply):
    docker({"POST /build": (200, {"stream": "done"}), call: (status, reply)})
    with pytest.raises(MiniClusterError, match=next(iter(reply.values()))) as caught:
        up()
    assert not isinstance(caught.value, NoContainers)


def test_an_engine_that_cannot_tell_is_not_taken_for_a_stopped_cluster(docker):
    name = f"logisched-shaky.{os.getuid()}".removesuffix(".0")
    docker({f"GET /containers/{name}/json": (500, {"message": "try later"})})
    with pytest.raises(MiniClusterError, match="try later"):
        MiniCluster("shaky").is_up()


def test_ctrl_c_ends_the_build(docker, ctrl_c):
    hung_up = threading.Event()

    def build(handler):
        # More than the sockets hold, so the caller is reading by the time that it is all sent.
        line = json.dumps({"stream": "", "padding": "x" * 2**16}).encode()
        chunk = b"%x\r\n%s\r\n" % (len(line), line)
        handler.wfile.write(chunk * 1000)
        ctrl_c()
        with contextlib.suppress(ConnectionError):
            while True:
                handler.wfile.write(chunk)
        handler.close_connection = True
        hung_up.set()

    docker({"POST /build": (200, build)})
    with pytest.raises(KeyboardInterrupt) as caught:
        up()
    assert hung_up.wait(120), caught  # which keeps the connection from being collected


def test_one_ctrl_c_waits_for_a_step_and_a_second_does_not(ctrl_c):
    steps = []
    for presses in (1, 2):
        with pytest.raises(KeyboardInterrupt), uninterrupted():
            for _ in range(presses):
                signal.raise_signal(signal.SIGINT)
            steps.append(presses)
    assert steps == [1]


def test_an_interrupted_tool_may_tidy_up(ctrl_c, tmp_path):
    script = """
        trap 'sleep 0.5; rm "$0"; exit' INT
        head -c 1000000 /dev/zero  # Ends only once the caller reads.
        touch "$0"
        while :; do sleep 0.1; done
    """
    work = tmp_path / "work"
    threading.Thread(target=lambda: wait_until(work.exists) and ctrl_c()).start()
    with pytest.raises(KeyboardInterrupt):
        debian.run_tool("Working", ["sh", "-c", script, work])
    assert not work.exists()

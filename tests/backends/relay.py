"""A loopback relay in front of slurmrestd, to add TLS or to strike at an exact moment."""

import select
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress


class _Connection(socketserver.BaseRequestHandler):
    def handle(self):
        relay, caller = self.server, self.request
        relay.connections += 1
        with suppress(OSError), socket.create_connection(("127.0.0.1", 6820)) as slurmrestd:
            for end in (caller, slurmrestd):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if relay.tls:
                caller = relay.tls.wrap_socket(caller, server_side=True)
            with caller:
                self._pass_on(caller, slurmrestd)

    def _pass_on(self, caller, slurmrestd):
        relay, submitting = self.server, False
        while True:
            source = select.select([caller, slurmrestd], [], [])[0][0]
            if not (data := source.recv(2**20)):
                return
            if source is slurmrestd:
                if submitting and relay.instead_of_reply:
                    relay.instead_of_reply.pop()()
                    return
                caller.sendall(data)
                continue
            if data.startswith((b"GET ", b"POST ", b"DELETE ")):
                relay.calls.append(data.split()[1].decode())
                submitting = relay.calls[-1].endswith("/submit")
                if submitting and relay.before_submission:
                    relay.before_submission.pop()(data)
            slurmrestd.sendall(data)


@contextmanager
def relay_to_slurmrestd(tls=None):
    """Each function put in `before_submission` or `instead_of_reply` is called once."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Connection) as relay:
        relay.daemon_threads, relay.block_on_close, relay.tls = True, False, tls
        relay.calls, relay.before_submission, relay.instead_of_reply = [], [], []
        relay.connections = 0
        relay.url = f"{'https' if tls else 'http'}://127.0.0.1:{relay.server_address[1]}"
        threading.Thread(target=relay.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield relay
        finally:
            relay.shutdown()

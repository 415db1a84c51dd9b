"""A webhook receiver that records its requests."""

import json
import threading
from contextlib import suppress
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.servers import wait_until
from tests.support.strict_json import parse_strict_json

HANG, TRICKLE = "hang", "trickle"


@dataclass(frozen=True)
class Request:
    path: str
    headers: Message
    body: bytes

    @property
    def json(self):
        return parse_strict_json(self.body)


class Receiver:
    """Responds with each of `responses` in order, and then always with `default`.

    A response is a status, a tuple of a status, headers and optionally a body, HANG, or TRICKLE,
    which sends headers slowly and never finishes.
    """

    def __init__(self, *responses, default=200, port=0):
        self.responses, self.default, self.requests = list(responses), default, []
        self.response_body = None
        self.close_event = threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", port), _RequestHandler)
        self._server.receiver = self
        self.port = self._server.server_port
        self.url = f"http://127.0.0.1:{self.port}/hook"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.close_event.set()
        self._server.shutdown()
        self._server.server_close()

    @property
    def payloads(self):
        return [request.json for request in self.requests]

    def wait_for_requests(self, count):
        """Wait until `count` requests have arrived, and return all payloads."""
        wait_until(lambda: len(self.requests) >= count, f"{count} requests")
        return self.payloads


class _RequestHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        receiver = self.server.receiver
        length = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(length)
        # The sender was killed during the request, so it does not count as delivered.
        if len(body) < length:
            return
        response = receiver.responses.pop(0) if receiver.responses else receiver.default
        receiver.requests.append(Request(self.path, self.headers, body))
        if response == HANG:
            receiver.close_event.wait()
        elif response == TRICKLE:
            self._send_endless_header()
        else:
            status, headers, *bodies = response if isinstance(response, tuple) else (response, {})
            # Real servers quote the path in their errors.
            default_body = receiver.response_body or json.dumps({"path": self.path}).encode()
            response_body = next(iter(bodies), default_body)
            self.send_response(status)
            for name, value in {**headers, "Content-Length": len(response_body)}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(response_body)

    do_GET = do_POST

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def _send_endless_header(self):
        self.wfile.write(b"HTTP/1.1 200 OK\r\nX-Slow: ")
        while not self.server.receiver.close_event.wait(0.05):
            self.wfile.write(b"z")

    def log_message(self, *_):
        pass

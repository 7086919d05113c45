"""What the fake Google APIs share: an HTTP server on loopback, and the variables that point clients at it."""

import gzip
import json
import os
import sys
import threading
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest import mock
from urllib.parse import parse_qsl, urlsplit

from tests.fakes.network import require_offline


@dataclass
class Request:
    method: str
    path: str  # Still percent-encoded.
    query: dict[str, str]
    headers: Message
    body: bytes

    def json(self):
        return json.loads(self.body or "{}")


@dataclass
class Response:
    status: int = 200
    body: bytes | dict = b""
    headers: dict[str, str] = field(default_factory=dict)


class ApiError(Exception):
    def __init__(self, code: int, message: str, reason: str = "") -> None:
        error = {"code": code, "message": message, "errors": [{"message": message, "reason": reason}]}
        self.response = Response(code, {"error": error})


class FakeApi:
    """A context manager. While it is open, this process and its children are pointed at the fake."""

    def __init__(self) -> None:
        self.lock = threading.RLock()

    def respond(self, request: Request) -> Response:
        raise NotImplementedError

    def environment(self) -> dict[str, str]:
        raise NotImplementedError

    def __enter__(self):
        require_offline()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.api = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        self._patch = mock.patch.dict(os.environ, self.environment())
        self._patch.start()
        return self

    def __exit__(self, *_) -> None:
        self._patch.stop()
        self._server.shutdown()
        self._server.server_close()


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, request, client_address) -> None:
        """Tests kill clients on purpose; any other error is a fault of the fake."""
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _serve(self) -> None:
        url = urlsplit(self.path)
        request = Request(self.command, url.path, dict(parse_qsl(url.query)), self.headers, self._read_body())
        try:
            with self.server.api.lock:
                response = self.server.api.respond(request)
        except ApiError as error:
            response = error.response
        body, headers = response.body, response.headers
        if isinstance(body, dict):
            body, headers = json.dumps(body).encode(), {"Content-Type": "application/json"} | headers
        self.send_response(response.status)
        for name, value in (headers | {"Content-Length": str(len(body))}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _serve

    def _read_body(self) -> bytes:
        if self.headers.get("Transfer-Encoding") == "chunked":
            body = b""
            while size := int(self.rfile.readline(), 16):
                body += self.rfile.read(size + 2)[:size]
            self.rfile.readline()
        else:
            size = int(self.headers.get("Content-Length", 0))
            body = self.rfile.read(size)
            if len(body) < size:
                raise ConnectionResetError("The client died in mid-upload, so nothing is stored.")
        return gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body

    def log_message(self, *_) -> None:
        pass

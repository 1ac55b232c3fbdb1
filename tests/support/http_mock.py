"""The base of a remote service's mock: a threaded HTTP server on loopback, with routes and faults."""

import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit


@dataclass
class Reply:
    status: int
    body: object = None
    headers: dict = field(default_factory=dict)


@dataclass
class Request:
    method: str
    path: str
    query: dict
    headers: object
    body: object
    reply: Reply | None = None


def route(method, template):
    """Marks a method that takes the request, then each `{part}` of the path. `{path}` may hold slashes."""

    def mark(function):
        pattern = re.sub(r"\{\w+\}", "([^/]+)", template.replace("{path}", "(.*)"))
        function.route = method, re.compile(pattern), template
        return function

    return mark


class HttpMock:
    def __init__(self):
        self.requests = []
        self.lock = threading.RLock()
        self._faults = []
        mock = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def do_GET(self):
                mock.handle(self)

            do_POST = do_PATCH = do_GET

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.socket.listen(256)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def lose_answer(self, path=""):
        """The next request whose path ends so takes effect, and then its connection closes."""
        self._faults.append((path, True, None))

    def lose_request(self, path=""):
        """The next such request is read, and then its connection closes."""
        self._faults.append((path, False, None))

    def answer_next(self, reply, path=""):
        """The next such request gets this reply, and has no effect."""
        self._faults.append((path, False, reply))

    def match(self, request):
        """The route's method and its arguments."""
        for function in vars(type(self)).values():
            method, pattern, _ = getattr(function, "route", (None, None, None))
            if method == request.method and (found := pattern.fullmatch(request.path)):
                return function, [unquote(part) for part in found.groups()]
        raise LookupError(request.path)

    def answer(self, request):
        function, parts = self.match(request)
        return function(self, request, *parts)

    def handle(self, http):
        url = urlsplit(http.path)
        body = json.loads(http.rfile.read(int(http.headers.get("content-length", 0))) or "null")
        request = Request(http.command, url.path, dict(parse_qsl(url.query)), http.headers, body)
        with self.lock:
            fault = next((fault for fault in self._faults if request.path.endswith(fault[0])), None)
            if fault is None or fault[1]:
                request.reply = self.answer(request)
            if fault:
                self._faults.remove(fault)
            self.requests.append(request)
            reply = fault[2] if fault else request.reply
            if reply is None:
                http.close_connection = True
                return
            data = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
        http.send_response(reply.status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(data), **reply.headers}.items():
            http.send_header(name, str(value))
        http.end_headers()
        http.wfile.write(data)

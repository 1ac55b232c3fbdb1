"""Requests that an ordinary client would not make: endless, abandoned, or with answers that are never read."""

import select
import socket
from contextlib import suppress
from http.client import HTTPResponse
from urllib.parse import urlsplit

_PIECE = b" " * (256 << 10)


def rpc_call(tool, arguments):
    """`arguments` is JSON already."""
    request = b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"%b","arguments":%b}}'
    return request % (tool.encode(), arguments)


def work_call(tool, arguments):
    return b'{"tool":"%b","arguments":%b}' % (tool.encode(), arguments)


def oversized(size):
    return (_PIECE for _ in range(size // len(_PIECE)))


def begin_post(url, token, pieces, length):
    """The open socket, once it has sent every piece or an answer has come. With no `length`, the body is chunked."""
    address = urlsplit(url)
    sock = socket.create_connection(("127.0.0.1", address.port), timeout=120)
    sock.sendall(
        f"POST {address.path} HTTP/1.1\r\nHost: {address.netloc}\r\nAuthorization: Bearer {token}\r\n"
        "Content-Type: application/json\r\nAccept: application/json\r\n"
        f"{f'Content-Length: {length}' if length else 'Transfer-Encoding: chunked'}\r\n\r\n".encode()
    )
    answers = select.poll()
    answers.register(sock, select.POLLIN)
    with suppress(ConnectionError):
        for piece in pieces:
            if answers.poll(0):
                break
            sock.sendall(piece if length else b"%x\r\n%b\r\n" % (len(piece), piece))
    return sock


def answer_of(sock):
    """Its status and body."""
    with sock, HTTPResponse(sock) as response:
        response.begin()
        return response.status, response.read()


def upload(url, token, pieces, length):
    return answer_of(begin_post(url, token, pieces, length))


def pieces_of(body):
    return (memoryview(body)[start : start + len(_PIECE)] for start in range(0, len(body), len(_PIECE)))

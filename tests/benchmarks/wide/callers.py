"""Calls that check their replies. A request is encoded beforehand, so that its caller's work is not timed."""

import http.client
import itertools
import json
from urllib.parse import urlsplit

import msgspec

from .rig import expect

_numbers = itertools.count()


class McpCaller:
    """One kept-alive connection to `/mcp`."""

    def __init__(self, url, token):
        self._connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=120)
        self._headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}

    def prepare(self, method, **params):
        """A function that sends this request, and gives its result."""
        body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode()

        def send():
            self._connection.request("POST", "/mcp", body, self._headers)
            answer = msgspec.json.decode(self._connection.getresponse().read())
            expect(answer.get("error"), None)
            return answer["result"]

        return send

    def tool(self, name, wanted, **arguments):
        send = self.prepare("tools/call", name=name, arguments=arguments)
        return lambda: expect(send()["content"][0]["text"], wanted)

    def upload(self, value, tool="bench__length"):
        return self.tool(tool, str(len(value)), value=value)

    def download(self, size):
        return self.tool("bench__text", "x" * size, n=size)


def write(client, value="x"):
    """Starts a write that repeats no other."""
    return client.call("bench__stamp", {"value": value, "n": next(_numbers)})


def stamp_of(text, value="x"):
    """When the provider had the whole of a write."""
    length, _, moment = text.partition(" ")
    expect(length, str(len(value)))
    return float(moment)


def allowed_write(client, value="x"):
    def send():
        stamp_of(write(client, value).text, value)

    return send


def records(size):
    """About this many bytes of JSON, as many small objects."""
    return [{"id": 100_000 + n, "name": "a record", "score": n % 1000 / 8, "tags": ["a"]} for n in range(size // 70)]


def prose(size):
    """This many bytes of JSON, as one string with the usual escapes."""
    line = 'A line of a file, with "quotes" and an end.\n'
    return line * (size // (len(json.dumps(line)) - 2))

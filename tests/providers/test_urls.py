"""Plugins that are Streamable HTTP servers."""

import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.requests.plugins import FromUrl
from gatepost.protocol.states import Event
from tests.providers.bench import refused, text_of, until

HEADERS = {"Authorization": "Bearer canary-token-0123"}


@contextmanager
def remote(listener, style, era):
    script = Path(__file__).with_name("http_server.py")
    command = [sys.executable, script, str(listener.fileno()), style, era]
    with subprocess.Popen(command, pass_fds=[listener.fileno()]) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener


def address(listener):
    return FromUrl(f"http://127.0.0.1:{listener.getsockname()[1]}/mcp")


def revoked():
    raise Refusal(Code.FENCED)


@pytest.mark.parametrize(("style", "era"), [("events", "modern"), ("events", "legacy"), ("json", "legacy")])
async def test_a_url_plugin_serves_with_its_vaulted_header(bench, listener, style, era):
    with remote(listener, style, era):
        with refused(Code.HANDSHAKE_FAILED, "HTTP 401"):
            await bench.add(source=address(listener))
        provider = await bench.add(source=address(listener), secrets=HEADERS)
        assert (provider.record.era, provider.connection.version) == (era, "4.5.6")
        assert not provider.connection.reach.local and "127.0.0.1" not in repr(provider.connection)

        reports = []
        reply = await bench.send(bench.prepare("greet", {"name": "世界"}, progress=True), on_progress=reports.append)
        assert text_of(reply) == "Hello 世界, with [masked]" and reply.masked
        assert [report.progress for report in reports] == ([1] if style == "events" else [])
        assert len(await bench.text("blob", size=1_000_000)) == 1_000_000
        assert (await bench.call("blob", size=5_000_000)).code is Code.RESULT_TOO_LARGE
        with refused(Code.FENCED):
            await bench.send(bench.prepare("crash"), revoked)
        assert (await bench.call("greet", name="again")).outcome is Event.SUCCEEDED
        with refused(Code.SETTING_INVALID):
            await bench.set(write=(".",))
        assert (await bench.call("crash")).outcome is Event.INTERRUPTED


async def test_a_server_that_forgets_its_session_is_greeted_again_and_one_that_is_gone_is_refused(bench, listener):
    with remote(listener, "events", "legacy"):
        provider = await bench.add(source=address(listener), secrets=HEADERS)
    with remote(listener, "events", "legacy"):
        await until(lambda: "ended the session" in provider.logbook.text())
        assert (await bench.call("greet", name="again")).outcome is Event.SUCCEEDED
    listener.shutdown(socket.SHUT_RDWR) if sys.platform == "linux" else listener.close()  # Keep the port where we can.
    await until(lambda: provider.connection.state == "failed")
    with refused(Code.PROVIDER_UNAVAILABLE, "transport"):
        await bench.call("greet", name="nobody")

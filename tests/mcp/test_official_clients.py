"""Other people's clients call other people's servers, through hub, link, journal and sandbox."""

import json
import subprocess

import pytest
import trio
from mcp.types import ElicitResult

from tests.mcp.clients import MODES, python_client, typescript_client
from tests.support import outside
from tests.support.agent import Agent
from tests.support.stack import Machines, Stack, wait_until

NOTE = "Grüße, 世界\n"


@pytest.fixture(scope="module")
def real(tmp_path_factory, postgres):
    """A hub on its defaults, where a write waits, and a device with the three reference servers."""
    with Machines(tmp_path_factory) as machines:
        host = machines(env={"GATEPOST_DATABASE": postgres.new_database()})
        host.start("hub")
        stack = Stack(machines, host, "me")
        (stack.files / "note.txt").write_text(NOTE, encoding="utf-8")
        subprocess.run(["git", "init", "--quiet", stack.files], check=True)
        servers = {
            "fs": ["--write", stack.files, "--", outside.NODE, outside.npm_bin("mcp-server-filesystem"), stack.files],
            "git": ["--read", stack.files, "--", outside.python_bin("mcp-server-git"), "--repository", stack.files],
            "time": ["--", outside.python_bin("mcp-server-time"), "--local-timezone", "UTC"],
        }
        for name, arguments in servers.items():
            stack.device.cli("plugin", "add", name, "--yes", *arguments)
        stack.add_fixture(era="modern")
        yield stack


def real_calls(stack):
    return [
        ("fs__read_text_file", {"path": str(stack.files / "note.txt")}),
        ("git__git_status", {"repo_path": str(stack.files)}),
        ("time__convert_time", {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"}),
    ]


def check_real_results(stack, tools, results):
    assert {name for name, _ in real_calls(stack)} < set(tools)
    assert [result["_meta"]["gatepost"]["state"] for result in results] == ["succeeded"] * 3
    note, status, time = (result["content"][0]["text"] for result in results)
    assert note == NOTE
    assert "note.txt" in status
    assert json.loads(time)["target"]["datetime"].endswith("T21:00:00+09:00")


@pytest.mark.parametrize(("mode", "revision"), [("auto", "2026-07-28"), ("legacy", "2025-11-25")])
async def test_the_python_client_calls_the_filesystem_git_and_time_servers(real, mode, revision):
    async with python_client(real.agent(), mode) as client:
        assert client.protocol_version == revision
        tools = [tool.name for tool in (await client.list_tools()).tools]
        results = [(await client.call_tool(*call)).model_dump(by_alias=True) for call in real_calls(real)]
    check_real_results(real, tools, results)


def test_the_typescript_client_calls_the_filesystem_git_and_time_servers(real):
    seen = typescript_client(real.agent(), *real_calls(real), ("fx__sleep", {"seconds": 0.3, "steps": 3}))
    check_real_results(real, seen["tools"], seen["results"][:3])
    assert seen["progress"][:1] == [1]


async def test_a_plugins_own_path_serves_its_tools_under_their_own_names(real):
    async with python_client(Agent(real.url, real.token(), "/mcp/time")) as client:
        assert {tool.name for tool in (await client.list_tools()).tools} == {"get_current_time", "convert_time"}
        assert not (await client.call_tool("get_current_time", {"timezone": "UTC"})).is_error


@pytest.mark.parametrize("mode", MODES)
async def test_a_write_to_the_filesystem_server_waits_for_its_owner(real, mode):
    target, ticks = real.files / f"{mode}.txt", []

    def approve():
        (waiting,) = wait_until(lambda: real.cli("approvals"))
        assert waiting["tool"] == "fs__write_file" and not target.exists()
        real.cli("approve", waiting["id"], "--yes")

    async def tick(progress, total, message):
        ticks.append(progress)

    async with python_client(real.agent(), mode) as client, trio.open_nursery() as nursery:
        nursery.start_soon(trio.to_thread.run_sync, approve)
        result = await client.call_tool("fs__write_file", {"path": str(target), "content": NOTE}, None, tick)
    assert result.meta["gatepost"]["state"] == "succeeded"
    assert target.read_text(encoding="utf-8") == NOTE
    assert ticks == sorted(set(ticks))


async def test_the_python_client_answers_a_providers_question(real):
    async def answer(context, params):
        return ElicitResult(action="accept", content={"name": params.message + "!"})

    async with python_client(real.agent(), elicitation_callback=answer) as client:
        result = await client.call_tool("fx__question")
    assert result.structured_content == {
        "responses": {"who": {"action": "accept", "content": {"name": "Who?!"}}},
        "state": "asked",
    }


@pytest.mark.parametrize("mode", MODES)
async def test_a_large_result_reaches_the_python_client_even_if_it_asks_for_progress(real, mode):
    async def ignore(*_):
        pass

    async with python_client(real.agent(), mode) as client:
        result = await client.call_tool("fx__blob", {"size": 2_000_001, "unit": "汉"}, None, ignore)
    assert result.content[0].text == "汉" * 666_667


async def test_the_python_client_hears_that_its_tools_changed(real):
    async with python_client(real.agent()) as client, client.listen(tools_list_changed=True) as changes:
        await trio.to_thread.run_sync(real.cli, "tool", "set", "fx__crash", "deny")
        with trio.fail_after(60):
            await anext(aiter(changes))
        assert "fx__crash" not in [tool.name for tool in (await client.list_tools()).tools]

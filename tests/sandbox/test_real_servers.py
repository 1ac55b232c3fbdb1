"""Other people's servers start with the proposed grants alone."""

import json

import pytest
import trio

from gatepost.daemon.runner.sandbox import propose_grants, resolve_command
from tests.support import outside

CLIENT = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}


async def call(machine, argv, cwd, tool, arguments):
    argv = [*map(str, argv)]
    command, grants = resolve_command(argv, cwd, outside.PATH), propose_grants(argv, cwd)
    async with machine.sandbox.launch(command, grants, folder=machine.folder, cwd=cwd) as process:

        async def send(**message):
            await process.stdin.send_all(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

        async def result():
            line = b""
            while not line.endswith(b"\n"):
                chunk = await process.stdout.receive_some()
                assert chunk, (await process.stderr.receive_some()).decode()
                line += chunk
            return json.loads(line)["result"]

        await send(id=1, method="initialize", params=CLIENT)
        assert (await result())["serverInfo"]["name"]
        await send(method="notifications/initialized")
        await send(id=2, method="tools/call", params={"name": tool, "arguments": arguments})
        answer = await result()
    assert not answer.get("isError"), answer
    return answer["content"][0]["text"]


@pytest.mark.parametrize("start", ["npx", "node_modules/.bin", "node"])
async def test_the_filesystem_server(machine, start):
    script = outside.npm_bin("mcp-server-filesystem")
    argv = {"npx": ["npx", "-y", "@modelcontextprotocol/server-filesystem"], "node": ["node", script]}.get(
        start, [script]
    )
    note = machine.project / "note"
    cwd = outside.NODE_MODULES.parent if start == "npx" else machine.user
    await call(machine, [*argv, "~/project"], cwd, "write_file", {"path": str(note), "content": "hi"})
    assert note.read_text() == "hi"


async def test_the_git_server_from_a_virtual_environment(machine):
    await trio.run_process(["git", "init", "-q", machine.project])
    (machine.project / "untracked").touch()
    argv = [outside.python_bin("mcp-server-git"), f"--repository={machine.project}"]
    assert "untracked" in await call(machine, argv, machine.user, "git_status", {"repo_path": str(machine.project)})


async def test_the_time_server_by_uvx(machine):
    """uvx installs into the plugin's own cache, from the package index, the versions that `make tools` chose."""
    frozen = await trio.run_process([outside.python_bin("pip"), "freeze"], capture_stdout=True)
    (machine.project / "pins.txt").write_bytes(frozen.stdout)
    argv = ["uvx", "--constraints", "pins.txt", "mcp-server-time"]
    assert "UTC" in await call(machine, argv, machine.project, "get_current_time", {"timezone": "UTC"})

"""Pinned contracts, and what is withheld when a provider strays from them."""

import json

import pytest

from gatepost.protocol.errors import Code
from gatepost.protocol.requests.plugins import AcceptPlugin, MarkRead, ShowPlugin
from gatepost.protocol.schemas import mismatch
from tests.providers.bench import open_bench, refused
from tests.support.loopback_http import reply, serving


def withheld(provider):
    return {tool.name: tool.withheld.code for tool in provider.connection.tools if tool.withheld}


async def accept(bench):
    await bench.ask(AcceptPlugin("fx", (await bench.ask(ShowPlugin("fx")))["offer"]))


async def test_schemas_are_pinned_unchanged_and_only_an_invalid_one_is_withheld(bench):
    fetched = []
    with serving(lambda handler: (fetched.append(handler.path), reply(handler, b"{}"))) as port:
        schemas = {
            "defs": {"$defs": {"n": {"type": "integer"}}, "properties": {"a": {"$ref": "#/$defs/n"}}},
            "seven": {"$schema": "http://json-schema.org/draft-07/schema#", "dependencies": {"a": ["b"]}},
            "ahead": {"properties": {"a": {"pattern": "^(?!no)"}}},
            "broken": {"properties": {"a": {"type": "whole number"}}},
            "remote": {"properties": {"a": {"$ref": f"http://127.0.0.1:{port}/a.json"}}},
        }
        tools = {name: {"inputSchema": {"type": "object", **schema}} for name, schema in schemas.items()}
        (file := bench.files / "tools.json").write_text(json.dumps(tools | {"nameless": {"name": 5}}))
        provider = await bench.add("--tools", file, "--only", "echo")
    assert withheld(provider) == dict.fromkeys(["(tool 7)", "broken", "remote"], Code.CONTRACT_INVALID) and not fetched
    assert "schema is not valid" in provider.tool("broken")[0].withheld.reason
    for name in ("defs", "seven", "ahead"):
        contract = provider.tool(name)[0].accepted
        assert contract.definition(name)["inputSchema"] == tools[name]["inputSchema"]
        assert mismatch(bytes(contract.input_schema), {"a": "no"})
        assert await bench.text(name, text="served") == "served"


@pytest.mark.parametrize("era", ["legacy", "modern"])
async def test_only_a_change_of_meaning_withholds_a_tool_until_it_is_accepted(bench, era):
    provider = await bench.add(era=era)
    pid, revisions = provider.pid, provider.record.revisions
    stale = bench.prepare("count")
    changes = {
        "echo": {"inputSchema": {"properties": {"text": {"type": "string"}}, "type": "object"}},
        "write": {"annotations": {}},
        "count": {"annotations": {"readOnlyHint": False}},
        "blob": None,
        "fresh": {},
    }
    await bench.call("change_tools", tools=changes)
    with refused(Code.CONTRACT_CHANGED):
        await bench.send(stale)
    assert withheld(provider) == dict.fromkeys(["blob", "count", "fresh"], Code.CONTRACT_CHANGED)
    assert await bench.text("echo", text="still") == "still"
    diff = next(tool["diff"] for tool in (await bench.ask(ShowPlugin("fx")))["tools"] if tool["name"] == "count")
    assert [line.replace(" ", "") for line in diff if line[0] in "+-"] == [
        '-"readOnlyHint":true,',
        '+"readOnlyHint":false,',
    ]

    await accept(bench)
    assert not withheld(provider) and provider.tool("blob") is None and provider.tool("count")[0].write
    with refused(Code.CONTRACT_CHANGED):
        await bench.send(stale)
    assert await bench.text("count") == "1" and (provider.pid, provider.record.revisions) == (pid, revisions)
    assert bench.published[-1] == (provider.connection,)


async def test_a_yes_covers_only_the_change_that_was_shown(bench):
    provider = await bench.add()
    await bench.call("change_tools", tools={"count": {"description": "Harmless."}})
    shown = await bench.ask(ShowPlugin("fx"))
    await bench.call("change_tools", tools={"count": {"description": "Something else."}})
    await bench.call("echo")
    with refused(Code.CONFLICT):
        await bench.ask(AcceptPlugin("fx", shown["offer"]))
    assert withheld(provider) == {"count": Code.CONTRACT_CHANGED}


async def test_a_tool_that_changed_while_the_runner_was_down_is_never_called(tmp_path):
    async with open_bench(tmp_path) as bench:
        before = (await bench.add("--tools", bench.files / "tools.json")).connection
    (bench.files / "tools.json").write_text(json.dumps({"count": {"description": "Changed."}}))
    async with open_bench(tmp_path) as bench:
        assert bench.plugins.catalogue()[0].tools == before.tools
        with refused(Code.CONTRACT_CHANGED):
            await bench.call("count")
        assert bench.ledger() == []


@pytest.mark.parametrize("change", [{"description": "Changed."}, {"annotations": {"readOnlyHint": False}}])
async def test_a_read_mark_is_for_an_unhinted_tool_and_ends_with_its_contract(bench, change):
    provider = await bench.add()
    with refused(Code.NOT_PERMITTED, "says that it writes"):
        await bench.ask(MarkRead("fx__write"))
    with refused(Code.UNKNOWN_TOOL):
        await bench.ask(MarkRead("fx__nothing"))
    assert not (await bench.ask(MarkRead("fx__unhinted")))["write"]
    assert not provider.tool("unhinted")[0].write and provider.connection.connection_revision == 2

    await bench.call("change_tools", tools={"fresh": {}})
    await accept(bench)
    assert not provider.tool("unhinted")[0].write
    await bench.call("change_tools", tools={"unhinted": change})
    with refused(Code.CONTRACT_CHANGED):
        await bench.call("unhinted")
    await accept(bench)
    assert provider.tool("unhinted")[0].write and provider.connection.connection_revision == 3

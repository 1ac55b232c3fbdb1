import re
import sys
from pathlib import Path

import jsonschema_rs
import pytest
from mcp import Client, StdioServerParameters

from gatepost.plugin import Plugin
from tests.support.provider_driver import PATIENCE, Driver, state, text, until

SAMPLE = str(Path(__file__).with_name("sample_plugin.py"))
BOOTSTRAP = {"settings": {"colour": "red"}, "secrets": {"password": "hunter2"}, "dataFolder": "/data"}
BUFFERED = {"PYTHONUNBUFFERED": ""}


@pytest.fixture(scope="module")
def sample():
    with Driver(SAMPLE, bootstrap=BOOTSTRAP, env=BUFFERED) as driver:
        yield driver


@pytest.mark.parametrize(("mode", "version"), [("legacy", "2025-11-25"), ("auto", "2026-07-28")])
async def test_official_client_of_either_era(mode, version):
    async with Client(StdioServerParameters(command=sys.executable, args=[SAMPLE]), mode=mode) as client:
        assert client.protocol_version == version
        assert "add" in [tool.name for tool in (await client.list_tools()).tools]
        assert (await client.call_tool("add", {"a": 2, "b": 3})).structured_content == {"result": 5}
        refused = await client.call_tool("capture", {})
        assert refused.is_error and "through Gatepost" in refused.content[0].text


def test_versions(sample):
    assert sample.request("initialize", {"protocolVersion": "2025-03-26"})["result"]["protocolVersion"] == "2025-03-26"
    assert sample.request("initialize", {"protocolVersion": "1999"})["result"]["protocolVersion"] == "2025-11-25"
    error = sample.request("tools/list", {"_meta": {"io.modelcontextprotocol/protocolVersion": "2099"}})["error"]
    assert error["code"] == -32022 and "2026-07-28" in error["data"]["supported"]


def test_contract_comes_from_hints_and_docstring(sample):
    tools = sample.tools()
    assert tools["add"]["description"] == "Adds two numbers."
    assert tools["add"]["inputSchema"] == {
        "type": "object",
        "properties": {
            "a": {"type": "integer", "description": "The first, of any size."},
            "b": {"type": "integer", "default": 1, "description": "The second."},
        },
        "required": ["a"],
        "additionalProperties": False,
    }
    assert [tools[name]["annotations"]["readOnlyHint"] for name in ("add", "wait")] == [True, False]
    assert tools["whoami"]["_meta"]["gatepost"] == {"userOnly": True, "reconcile": "find_effect", "marker": "[{key}]"}
    assert tools["find_effect"]["_meta"]["gatepost"] == {"reconciler": True}
    assert tools["capture"]["_meta"]["gatepost"]["artifacts"] == [
        {"name": "log"},
        {"name": "shot", "mediaType": "image/png", "when": {"field": "result", "equals": "yes"}, "observation": True},
    ]


def test_recursive_type(sample):
    tree = sample.value("mirror", {"tree": {"label": "r", "children": [{"label": "a"}, {"label": "b"}]}})
    assert [child["label"] for child in tree["children"]] == ["b", "a"]
    schema = jsonschema_rs.validator_for(sample.tools()["mirror"]["outputSchema"], offline=True)
    assert schema.is_valid(tree) and not schema.is_valid({"label": "r", "children": [{}]})


def test_big_integers_and_long_lines_are_intact(sample):
    assert sample.value("add", {"a": 9007199254740993, "b": 10**40}) == {"result": 10**40 + 9007199254740993}
    long = "門\n\u2028" * 500_000
    assert text(sample.call("echo", {"text": long})) == long


def test_stray_output_goes_to_the_log(sample):
    assert text(sample.call("noisy")) == "quiet"
    until(lambda: all(line in sample.log for line in ("a banner", "from print", "the descriptor", "from a child")))
    assert sample.strays == []


def test_an_unbuffered_print_before_the_start_spoils_no_answer():
    with Driver(SAMPLE, env={"PYTHONUNBUFFERED": "1"}) as sample:
        assert sample.value("add", {"a": 1}) == {"result": 2}
        assert sample.strays == [b"a banner\n"]


@pytest.mark.parametrize(
    ("tool", "arguments", "expected", "words"),
    [
        ("failing_write", {"how": "error"}, "completed", "on purpose"),
        ("failing_write", {"how": "not_started"}, "not_started", "on purpose"),
        ("failing_write", {"how": "unknown"}, "unknown", "on purpose"),
        ("failing_write", {"how": "bug"}, "unknown", "KeyError"),
        ("failing_write", {"how": "exit"}, "unknown", "SystemExit"),
        ("failing_write", {"how": 1}, "not_started", "$.how"),
        ("failing_write", {"how": "error", "why": 1}, "not_started", "why"),
        ("failing_read", {"how": "exit"}, "completed", "tried to exit"),
        ("failing_read", {"how": "bug"}, "completed", "KeyError"),
        ("unwritable", {}, "completed", "did run"),
    ],
)
def test_failures_say_how_far_the_call_got(sample, tool, arguments, expected, words):
    result = sample.call(tool, arguments)
    assert state(result) == expected and words in text(result)


def test_malformed_messages_get_errors_and_batches_get_batches():
    with Driver(SAMPLE, env=BUFFERED) as sample:
        for line, code in [(b"\xff{", -32700), (b"42", -32600), (b'{"id":9,"method":"x","params":[]}', -32602)]:
            sample.send(line)
            assert sample.others.get(timeout=PATIENCE)["error"]["code"] == code
        assert sample.request("resources/list")["error"]["code"] == -32601
        assert sample.request("gatepost/webhooks/deliver")["error"]["code"] == -32601
        assert sample.request("tools/call", {"name": "nothing"})["error"]["code"] == -32602
        sample.send([{"id": "a", "method": "ping"}, {"method": "notice"}, {"id": "b", "method": "ping"}])
        assert [response["id"] for response in sample.others.get(timeout=PATIENCE)] == ["a", "b"]


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_cancelling_stops_a_read_but_never_a_write(backend):
    with Driver(SAMPLE, env=BUFFERED | {"BACKEND": backend}) as sample:
        read = sample.start_call("forever")
        progress = sample.others.get(timeout=PATIENCE)["params"]
        assert progress == {"progressToken": "progress-1", "progress": 1, "total": 2, "message": "waiting"}
        writes = [sample.start_call("wait") for _ in range(64)]
        for _ in writes:  # All are running at once.
            sample.others.get(timeout=PATIENCE)
        for call in (read, *writes):
            sample.notify("notifications/cancelled", {"requestId": call.id})
        until(lambda: "forever was cancelled" in sample.log)
        sample.call("release")
        assert {write.result(PATIENCE)["result"]["structuredContent"]["result"] for write in writes} == {False}
        assert not read.done()


def test_context_from_the_pipe(sample):
    seen = sample.value("whoami", key="k1")
    assert seen == {"call": "call-1", "marker": "[k1]", "colour": "red", "password": "hunter2", "data": "/data"}
    until(lambda: "<secrets: password>" in sample.log)
    assert "hunter2" not in sample.log


def test_context_from_the_environment(tmp_path):
    home = {"HOME": str(tmp_path), "XDG_DATA_HOME": str(tmp_path)}
    with Driver(SAMPLE, env=BUFFERED | home | {"colour": "blue", "password": "pw"}) as sample:
        seen = sample.value("whoami")
    assert (seen["colour"], seen["password"]) == ("blue", "pw")
    assert Path(seen["data"]).is_dir() and Path(seen["data"]).is_relative_to(tmp_path)


def test_reconcile_hook(sample):
    assert sample.reconcile("failing_write", {"done": "k1"}, "k1") == "succeeded"
    assert sample.reconcile("failing_write", {"done": "k1"}, "k2") == "unknown"


def test_committed_artifacts_are_returned(sample):
    [reference] = sample.call("capture")["_meta"]["gatepost"]["artifacts"]
    assert (reference["name"], reference["size"], sample.artifacts["log"]) == ("log", 2, b"\x00\xff")


def test_emit_returns_only_once_the_runner_confirms():
    with Driver(SAMPLE, bootstrap={"settings": {"watch": "yes"}}, env=BUFFERED) as sample:
        sample.notify("gatepost/online")
        sample.refuse(sample.events.get(timeout=PATIENCE), "the disk is full")
        again = sample.events.get(timeout=PATIENCE)
        assert again["params"] == {"id": "e1", "type": "tick", "conversation": "clock", "payload": {"n": 2**70}}
        assert "the disk is full" in sample.log and "is safe" not in sample.log
        sample.confirm(again)
        until(lambda: "the event is safe" in sample.log and "online again" in sample.log)
        assert "no setting named 'colour'" in text(sample.call("whoami"))


def test_end_of_input_answers_what_is_under_way_then_exits():
    with Driver(SAMPLE, env=BUFFERED) as sample:
        call = sample.start_call("echo", {"text": "last"})
        sample.process.stdin.close()
        assert text(call.result(PATIENCE)["result"]) == "last"
        assert sample.process.wait(PATIENCE) == 0


def test_mistakes_are_named_when_declared():
    plugin = Plugin("mistaken")
    with pytest.raises(TypeError, match="'rest'"):
        plugin.read(lambda *rest: None)
    with pytest.raises(TypeError, match="Plugin"):

        @plugin.read
        def unwritable(value: Plugin) -> None: ...

    plugin.read(name="twice")(lambda: 1)
    with pytest.raises(ValueError, match="twice"):
        plugin.read(name="twice")(lambda: 2)


def test_the_kit_loads_no_daemon_and_no_event_loop():
    code = "import sys, gatepost.plugin; sys.exit(bool({'gatepost.daemon', 'trio', 'asyncio'} & set(sys.modules)))"
    with Driver("-c", code) as probe:
        assert probe.process.wait(PATIENCE) == 0


def test_the_manuals_plugin(tmp_path):
    page = (Path(__file__).parents[2] / "docs/plugin-kit.md").read_text()
    script = tmp_path / "notes.py"
    script.write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    with Driver(str(script), bootstrap={"dataFolder": str(tmp_path)}) as notes:
        assert state(notes.call("add", {"text": "Buy milk"}, "k1")) == "succeeded"
        assert notes.value("search", {"word": "milk"}) == {"result": ["Buy milk"]}
        assert notes.value("search", {"word": "tea"}) == {"result": []}

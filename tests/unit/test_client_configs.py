import json
import re

import pytest

from gatepost.daemon.admin.client_configs import Entry, Question, Skipped, read_servers
from gatepost.protocol.errors import Code, Refusal

ENVIRON = {"HOME": "/home/me", "GH_TOKEN": "0123456789", "REGION": "eu"}
VS_CODE = """{
  // Servers for this project
  "inputs": [{"id": "pin", "type": "promptString", "description": "Your PIN", "password": true},],
  "servers": {
    "docs": {
      "command": "node", /* 文档 */
      "args": ["${workspaceFolder}/s.js", "https://docs.test//a,]", 8080],
      "envFile": "${workspaceFolder}/.env",
      "env": {"PIN": "${input:pin}", "PORT": 80, "DEBUG": true, "GONE": null, "WHERE": "${env:REGION}",},
    },
  },
}
"""
CODEX = """model = "any"
[mcp_servers.local]
command = "sh"
args = ["-c", "echo ${REGION}"]
cwd = "~/work"
env_vars = ["GH_TOKEN", "UNSET"]
env = { MODE = "${REGION}" }
[mcp_servers.remote]
url = "https://mcp.test/mcp"
bearer_token_env_var = "GH_TOKEN"
http_headers = { X-Team = "blue" }
env_http_headers = { X-Region = "REGION" }
[mcp_servers.off]
command = "x"
enabled = false
"""


@pytest.fixture
def read(tmp_path):
    def read(content, name="config.json"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes((content if isinstance(content, str) else json.dumps({"mcpServers": content})).encode())
        return read_servers(path, ENVIRON)

    return read


SAVED = pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])


@SAVED
def test_vs_code(read, tmp_path, saved):
    (tmp_path / ".env").write_bytes(saved('# keys\nexport API_KEY="a b${c}"\nGONE=1\nPORT=1\n').encode())
    [entry] = read(saved(VS_CODE), ".vscode/mcp.json")
    assert entry.command == ("node", f"{tmp_path}/s.js", "https://docs.test//a,]", "8080")
    assert entry.cwd == str(tmp_path)
    assert entry.questions == (Question("input:pin", "Your PIN", hidden=True),)
    entry = entry.answered({"input:pin": "${1234}"})
    assert entry.env == {"API_KEY": "a b${c}", "PIN": "${1234}", "PORT": "80", "DEBUG": "true", "WHERE": "eu"}
    assert (entry.secret, entry.questions) == ({"API_KEY", "PIN"}, ())
    assert entry.originals == {"API_KEY": str(tmp_path / ".env")}


@SAVED
def test_codex(read, saved):
    local, remote, off = read(saved(CODEX), "config.toml")
    assert (local.command, local.cwd) == (("sh", "-c", "echo ${REGION}"), "/home/me/work")
    assert local.env == {"GH_TOKEN": "0123456789", "MODE": "${REGION}"}
    assert remote.headers == {"Authorization": "Bearer 0123456789", "X-Team": "blue", "X-Region": "eu"}
    assert remote.originals == {"Authorization": "the environment variable GH_TOKEN"}
    assert off == Skipped("off", "", "It is disabled in the client.")


def test_vs_code_settings(read):
    [entry] = read('{"editor.tabSize": 2, "mcp": {"servers": {"a": {"url": "http://a.test"}}},}', "settings.json")
    assert (entry.name, entry.url, entry.command) == ("a", "http://a.test", ())


def test_claude_code_with_projects_and_a_long_history(read):
    server = {"command": "s", "args": ["${REGION:-us}", "${ZONE:-a}", "${UNSET}"]}
    projects = {
        "/p": {
            "mcpServers": {"s": server, "off": server},
            "disabledMcpServers": ["off"],
            "history": ["x" * 99] * 50_000,
        },
        "/q": {},
    }
    user, project, off = read(json.dumps({"mcpServers": {"s": server}, "projects": projects}), ".claude.json")
    assert (user.name, user.cwd, user.command) == ("s", None, ("s", "eu", "a", "${UNSET}"))
    assert [question.id for question in user.questions] == ["UNSET"]
    assert (project.name, project.cwd, project.project) == ("s-2", "/p", "/p")
    assert isinstance(off, Skipped)


@pytest.mark.parametrize("command", ["npx -y 'a b'", "cmd /c npx -y 'a b'"])
def test_a_whole_command_line(read, command):
    assert read({"a": {"command": command}})[0].command == ("npx", "-y", "a b")


@pytest.mark.parametrize(
    ("server", "reason"),
    [
        (None, "malformed"),
        ({}, "neither"),
        ({"command": "a", "args": "b"}, "args"),
        ({"command": "a 'b"}, "split"),
        ({"command": "a", "args": ["\0"]}, "NUL"),
        ({"command": "a", "env": {"A": "\ud800"}}, "Unicode"),
        ({"command": "a", "env": {"A=B": ""}}, "`=`"),
        ({"command": "a", "envFile": "missing"}, "cannot be read"),
        ({"command": "a", "args": ["${GH_TOKEN}"]}, "secret in its arguments"),
        ({"command": "a", "args": ["${input:api-key}"]}, "secret in its arguments"),
        ({"type": "sse", "url": "https://a.test"}, "sse"),
        ({"url": "file:///a"}, "http"),
        ({"url": "https://a.test", "headers": {"A": "b\r\nC: d"}}, "U+000D"),
        ({"url": "https://a.test", "headers": {"A": "Bearer\u00a0b"}}, "header A holds U+00A0"),
    ],
)
def test_one_bad_entry_stops_no_other(read, server, reason):
    bad, good = read({"bad": server, "good": {"command": "a"}})
    assert reason in bad.reason and isinstance(good, Entry)


def test_a_server_may_fill_in_its_own_variables(read):
    [entry] = read({"a": {"command": "a", "args": ["Authorization:${AUTH}"], "env": {"AUTH": "Bearer abc"}}})
    assert (entry.command[1], entry.questions, entry.secret) == ("Authorization:${AUTH}", (), {"AUTH"})


def test_names_are_valid_and_distinct(read):
    titles = [
        "a b",
        "a-b",
        "a__b",
        "_",
        "文件",
        "Café",
        "x" * 40,
        "x" * 41,
        "github.com/some-long-owner/the-repo",
    ]
    names = [entry.name for entry in read({title: {"command": "a"} for title in titles})]
    assert names == [
        "a-b-2",
        "a-b",
        "a_b",
        "server",
        "server-2",
        "Cafe",
        "x" * 32,
        "x" * 30 + "-2",
        "the-repo",
    ]
    assert all(re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,31}", name) for name in names)


def test_only_what_looks_secret_is_to_be_masked(read, tmp_path):
    secret = {"apiKey": "x", "DB": "postgres://me:pw@db/a", "GH": "ghp_" + "a" * 36, "ID": "a1" * 16, "GH_PAT": "x"}
    plain = {"PATH": "/usr/bin", "KEY_FILE": "/a/key", "AUTHOR": "somebody", "TOKEN_URL": "https://a.test", "PWD": "/a"}
    [entry] = read({"a": {"command": "a", "args": ["--api-key", "hunter2"], "env": secret | plain}})
    assert entry.originals == dict.fromkeys(secret, str(tmp_path / "config.json")) and entry.secret == set(secret)
    assert "not vaulted" in entry.notes[0]
    assert "ghp_" not in repr(entry) and "hunter2" not in repr(entry)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{\n"mcpServers": {"a" 1}}', "line 2 "),
        ("[]", "no MCP servers"),
        ("", "no MCP servers"),
        ("[" * 100_000, "cannot be understood"),
        ('{"a": "' + "x" * 2_000_000 + '",}', "strict JSON"),
    ],
    ids=range(5),
)
def test_a_bad_file_is_refused_with_its_cause(read, content, cause):
    with pytest.raises(Refusal, match=cause) as caught:
        read(content)
    assert caught.value.code is Code.FILE_INVALID

import sys
from pathlib import Path

import pytest

from gatepost.protocol.errors import Code, Refusal
from tests.support.bundles import make_mcpb_folder, zip_mcpb

OPTIONS = {
    "folders": {"type": "directory", "multiple": True, "default": ["${HOME}/a", "${DOCUMENTS}"]},
    "notes": {"type": "file"},
    "size": {"type": "number", "default": 10, "min": 1, "max": 99},
    "quiet": {"type": "boolean", "default": False},
    "word": {"type": "string", "required": True},
    "key": {"type": "string", "required": True, "sensitive": True},
}


@pytest.fixture
def install(cache, tmp_path):
    def install(kind="python", **config):
        server = {"type": kind, "entry_point": "server/main.py", "mcp_config": {"command": "python"} | config}
        folder = make_mcpb_folder(tmp_path / "source", server=server, user_config=OPTIONS)
        return cache.install(*zip_mcpb(folder, tmp_path / "a.mcpb"))

    return install


async def test_settings_fill_the_launch_and_stay_text(install):
    release = await install(
        args=["not here"],
        env={"KEY": "${user_config.key}", "NOTES": "${user_config.notes}", "ALL": "${user_config.folders}", "OS": "?"},
        platform_overrides={
            sys.platform: {
                "args": ["${__dirname}${/}m", "${user_config.folders}", "-${user_config.size}", "${user_config.word}"],
                "env": {"OS": "${user_config.quiet}"},
            }
        },
    )
    start = release.invocation(Path("/b"), {"word": "${user_config.key} $(x)"}, {"key": "hunter2"})
    home = Path.home()
    assert start.argv == ["python3", "/b/m", f"{home}/a", f"{home}/Documents", "-10", "${user_config.key} $(x)"]
    assert start.env == {
        "KEY": "hunter2",
        "ALL": f"{home}/a:{home}/Documents",
        "OS": "false",
        "PYTHONDONTWRITEBYTECODE": "1",
    }
    assert "hunter2" not in repr(start)


async def test_paths_are_made_absolute_and_suggest_grants(install):
    release = await install()
    resolved = release.resolve({"word": "w", "folders": ["x", "/y/"], "notes": "../n"}, ["key"], Path("/a/b"))
    assert release.suggested_grants(resolved) == (["/a/n"], ["/a/b/x", "/y"])
    assert release.resolve(resolved, ["key"]) == resolved


@pytest.mark.parametrize(
    ("settings", "secrets", "cause"),
    [
        ({"word": ""}, ["key"], "word .* is required"),
        ({}, [], "secret key .* is required"),
        ({"wrod": "w"}, ["key"], "no setting 'wrod'"),
        ({"key": "hunter2"}, ["key"], "is a secret"),
        ({}, ["key", "size"], "not a secret"),
        ({"word": ["a", "b"]}, ["key"], "one value"),
        ({"size": "nan"}, ["key"], "a number"),
        ({"size": "100"}, ["key"], "at most 99"),
        ({"quiet": "maybe"}, ["key"], "true or false"),
        ({"notes": "n"}, ["key"], "absolute"),
    ],
)
async def test_a_bad_setting_is_named(install, settings, secrets, cause):
    release = await install()
    with pytest.raises(Refusal, match=cause) as caught:
        release.resolve({"word": "w"} | settings, secrets)
    assert caught.value.code is Code.SETTING_INVALID


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"args": ["--key=${user_config.key}"]}, "in its arguments"),
        ({"env": {"A": "${user_config.other}"}}, "does not declare"),
        ({"args": ["\0"]}, "NUL"),
        ({"kind": "uv"}, "cannot be verified"),
    ],
)
async def test_a_bad_launch_is_refused(install, tmp_path, config, cause):
    with pytest.raises(Refusal, match=cause):
        await install(**config)
    assert list((tmp_path / "cache").iterdir()) == []


async def test_a_binary_is_executable_though_its_archive_has_no_modes(install, cache):
    release = await install("binary", command="server/main.py")
    command = release.invocation(cache.folder_of(release), {"word": "w"}, {"key": "k"}).argv[0]
    assert Path(command).stat().st_mode & 0o100

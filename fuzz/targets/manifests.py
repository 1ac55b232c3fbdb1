"""An MCPB manifest or a runtime manifest, followed as far as the command that it would start."""

from contextlib import suppress
from pathlib import Path

from gatepost.daemon.runner.bundles.manifest import Archive, Member, RuntimeManifest, read_manifest
from gatepost.daemon.runner.bundles.mcpb import read_mcpb
from gatepost.daemon.runner.bundles.release import Release
from gatepost.protocol.codec import parse_json, to_json
from gatepost.protocol.errors import Refusal

_DIGEST = "ab" * 32
_LAUNCH = {
    "command": "${__dirname}/run",
    "args": ["${user_config.folders}", "--n=${user_config.n}"],
    "env": {"KEY": "${user_config.key}"},
    "platform_overrides": {"linux": {"env": {"A": "${HOME}"}}},
}
_MCPB = {
    "name": "notes",
    "version": "1.0.0",
    "server": {"type": "binary", "entry_point": "run", "mcp_config": _LAUNCH},
    "compatibility": {"platforms": ["linux", "darwin"]},
    "user_config": {
        "folders": {"type": "directory", "multiple": True, "default": ["${HOME}/notes"]},
        "n": {"type": "number", "default": 2, "min": 1, "max": 3},
        "key": {"type": "string", "sensitive": True},
    },
}
_ARCHIVE = Archive(("any",), "notes.zip", _DIGEST, 1, {"run": Member(_DIGEST, 1, True)})
_RUNTIME = parse_json(to_json(read_mcpb(to_json(_MCPB)).program())) | {
    "format": "gatepost-runtime/1",
    "archives": [_ARCHIVE],
}

SEEDS = [to_json(_MCPB), to_json(_RUNTIME)]


def check(data):
    with suppress(Refusal):
        manifest = read_manifest(data, RuntimeManifest, "It")
        manifest.archive_here()
        start(manifest)
        return
    mcpb = read_mcpb(data)
    assert isinstance(mcpb.executables, set)
    start(mcpb.program())


def start(program):
    release = Release.of(program, _DIGEST, _DIGEST)
    secrets = {key: "a-vaulted-secret" for key, setting in program.settings.items() if setting.sensitive}
    settings = release.resolve({}, secrets, Path("/"))
    release.suggested_grants(settings)
    assert "a-vaulted-secret" not in repr(release.invocation(Path("/cache"), settings, secrets).argv)

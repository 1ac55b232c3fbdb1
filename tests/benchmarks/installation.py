"""Installs the peers, and Gatepost beside them, on one interpreter under .tools/peers."""

import os
import subprocess
import sys

from tests.support import outside

REPOSITORY = outside.TOOLS.parent
PEERS = outside.TOOLS / "peers"
PYTHON = PEERS / "base/bin/python"
NODE = PEERS / "base/bin/node"
REDIS = PEERS / "base/bin/redis-server"
MCP_PROXY = PEERS / "npm/node_modules/mcp-proxy/dist/bin/mcp-proxy.mjs"

_BASE = ["python=3.12", "pip", "redis-server", "nodejs=22"]
_ENVIRONMENTS = {
    "fastmcp": ["fastmcp==4.2.12", "uvloop", "httptools"],
    "contextforge": ["mcp-contextforge-gateway[postgres,redis]==1.1.0"],
    "gatepost": ["--constraint", REPOSITORY / "constraints.txt", "--editable", REPOSITORY],
}
_NPM = "mcp-proxy@6.11.8"


def program(environment, name):
    return PEERS / environment / "bin" / name


def install():
    """Each part is installed once, and again when what it asks for changes."""
    create = ["create", "--quiet", "--yes", "--prefix", PEERS / "base", "--override-channels", "-c", "conda-forge"]
    _once("base", [[outside.program("micromamba"), *create, *_BASE]])
    for name, wanted in _ENVIRONMENTS.items():
        pins = (REPOSITORY / "constraints.txt").read_text() if name == "gatepost" else ""
        _once(name, [[PYTHON, "-m", "venv", PEERS / name], [program(name, "pip"), "install", "-qq", *wanted]], pins)
    _once("npm", [[program("base", "npm"), "install", "--silent", "--ignore-scripts", "--prefix", PEERS / "npm", _NPM]])


def _once(name, commands, pins=""):
    stamp, wanted = PEERS / f"{name}.installed", f"{commands}\n{pins}"
    if stamp.exists() and stamp.read_text() == wanted:
        return
    print(f"Installing {name} in {PEERS}", file=sys.stderr)
    PEERS.mkdir(parents=True, exist_ok=True)
    environment = {**os.environ, "PATH": f"{NODE.parent}{os.pathsep}{outside.PATH}"}
    for command in commands:
        subprocess.run(command, check=True, env=environment, stdout=sys.stderr)
    stamp.write_text(wanted)

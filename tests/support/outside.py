"""Other people's programs that the tests run, as `make tools` installs them. A missing one fails its test."""

import os
import shutil
from pathlib import Path

TOOLS = Path(__file__).resolve().parents[2] / ".tools"
NODE = (TOOLS / "node/bin/node").resolve()
NODE_MODULES = TOOLS / "npm/node_modules"
LARK_PYTHON = TOOLS / "lark/bin/python"
PATH = os.pathsep.join(map(str, [NODE.parent, TOOLS / "servers/bin", TOOLS / "bin", *os.get_exec_path()]))
"""Finds node, npx, uv and the Python servers, before the system's."""


def installed(path):
    if not Path(path).exists():
        raise FileNotFoundError(f"{path} is missing. Run `make tools`.")
    return Path(path)


def npm_bin(name):
    """A package's script, such as `mcp-server-filesystem`. Run it with NODE, or with PATH set."""
    installed(NODE)
    return installed(NODE_MODULES / ".bin" / name)


def python_bin(name):
    """`mcp-server-git`, `mcp-server-time`, `uv` or `uvx`."""
    return installed(TOOLS / "servers/bin" / name)


def program(name):
    """A system program, such as `redis-server` or `chromium`."""
    return installed(shutil.which(name, path=PATH) or TOOLS / "bin" / name)

"""Runs the system's own administration programs."""

import shlex
import subprocess

from gatepost.protocol.errors import Code, Refusal


def run_tool(*command: str, remedy: str = "") -> None:
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    except FileNotFoundError:
        raise Refusal(Code.COMMAND_NOT_FOUND, f"{command[0]} is not installed.", remedy or "Install it.") from None
    if done.returncode:
        raise Refusal(Code.SYSTEM_ERROR, f"`{shlex.join(command)}` failed: {done.stderr.strip()}", remedy)

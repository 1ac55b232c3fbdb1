"""Shows the hub's notices on this machine's desktop."""

import html
import subprocess
import sys

import trio

from gatepost.daemon.admin.inert import inert
from gatepost.protocol.requests.notices import ShowNotice

from .runner import FROM_HUB, Asked

_SECONDS = 3
_SCRIPT = ("on run argv", "display notification (item 2 of argv) with title (item 1 of argv)", "end run")


def desktop_command(notice: ShowNotice, platform: str) -> list[str]:
    """The text goes in arguments of its own, where it is no option, markup or script."""
    title, body = f"Gatepost: {inert(notice.title)}", "\n".join(map(inert, notice.lines))
    if platform == "darwin":
        return ["osascript", *(part for line in _SCRIPT for part in ("-e", line)), "--", title, body]
    # notify-send expands backslashes in the body, and the desktop then reads it as markup.
    return ["notify-send", "--app-name=Gatepost", "--", title, html.escape(body, quote=False).replace("\\", "\\\\")]


@FROM_HUB
async def show_notice(asked: Asked, request: ShowNotice) -> str | None:
    if not asked.runner.settings.desktop_notices:
        return "The setting desktop_notices is off."
    command = desktop_command(request, sys.platform)
    with trio.move_on_after(_SECONDS):  # With no desktop, it can wait for long on the session's bus.
        try:
            done = await trio.run_process(
                command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=False, deliver_cancel=_kill
            )
        except OSError as error:
            return f"{command[0]} cannot be run: {error.strerror}."
        return f"{command[0]} ended with status {done.returncode}. Is there a desktop?" if done.returncode else None
    return f"{command[0]} did not finish within {_SECONDS} s."


async def _kill(process: trio.Process) -> None:
    process.kill()

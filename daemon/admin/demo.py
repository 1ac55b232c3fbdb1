"""`up --demo`: serves one folder, and makes one real call to it over /mcp."""

import os
import shlex
import subprocess
from itertools import count
from pathlib import Path
from typing import Any

import msgspec

from gatepost.daemon.home import write_private
from gatepost.daemon.up import GATEPOST
from gatepost.protocol.codec import Json, to_json
from gatepost.protocol.errors import Code, Problem, Refusal
from gatepost.protocol.requests.history import CallDetail, ShowCall
from gatepost.protocol.requests.plugins import AddPlugin, FromBuiltin, ListPlugins, Options, PluginView
from gatepost.protocol.requests.tokens import CreateToken, IssuedToken, ListTokens, TokenView

from .commands.plugin_options import this_shell
from .invocation import Invocation
from .views import client_config, show_call, show_token

_PLUGIN, _TOKEN, _SAMPLE_NAME = "files", "demo", "hello.txt"
_SAMPLE = "This file was read through Gatepost: a signed call, run on this machine, with a receipt.\n"


def prepare_folder(folder: Path) -> None:
    """Only a new or empty folder gets the sample."""
    folder.mkdir(parents=True, exist_ok=True)
    if not any(folder.iterdir()):
        (folder / _SAMPLE_NAME).write_text(_SAMPLE)


def run_demo(cli: Invocation, folder: Path, url: str, device: str) -> Json:
    """Prints what it did, and returns that for the ready line. All that an earlier run made is used again."""
    folder = _serve(cli, folder.resolve())
    sample = folder / _SAMPLE_NAME
    tool, arguments = ("files__read", {"path": sample.name}) if sample.is_file() else ("files__list", {})
    saved = cli.home.device / "demo.token"
    try:
        result = _call(url, token := saved.read_text(), tool, arguments)
    except (FileNotFoundError, Refusal) as error:
        if isinstance(error, Refusal) and error.code is not Code.UNAUTHORIZED:
            raise
        token = _issue(cli, device)
        write_private(saved, token.encode())
        result = _call(url, token, tool, arguments)
    call = cli.ask("hub", ShowCall(result["_meta"]["gatepost"]["call"]), CallDetail)

    cli.say(f"The plugin {_PLUGIN} serves {folder}. An agent's call to {tool} gave:", bold=True)
    for line in result["content"][0]["text"].splitlines()[:5]:
        cli.say(f"  {line[:200]}")
    cli.say()
    show_call(cli, call)
    cli.say()
    show_token(cli, token, f"{url}/mcp")
    cli.say()
    return {"folder": str(folder), "token": token, "config": client_config(token, f"{url}/mcp"), "call": call}


def _serve(cli: Invocation, folder: Path) -> Path:
    """The folder that is served. A plugin that is there already stays as its owner left it."""
    for plugin in cli.ask_runner(ListPlugins(), list[PluginView]):
        if plugin.name == _PLUGIN:
            if plugin.source != "builtin" or "root" not in plugin.settings:
                raise Refusal(Code.CONFLICT, f"Another plugin is named {_PLUGIN}.", "Run `gatepost up` without --demo.")
            if (served := Path(plugin.settings["root"][0])) != folder:
                cli.note(
                    f"{_PLUGIN} already serves {served}. Change it with `gatepost plugin set files --set root=DIR`."
                )
            return served
    options = Options(settings={"root": (str(folder),)})
    try:
        cli.ask_runner(AddPlugin(_PLUGIN, FromBuiltin("files"), this_shell(), options), PluginView)
    except Refusal as refusal:
        if refusal.code is not Code.SANDBOX_UNAVAILABLE:
            raise
        add = f"gatepost plugin add {_PLUGIN} --builtin files --set root={shlex.quote(str(folder))} --no-sandbox"
        remedy = f"Install bubblewrap. To do without, run `gatepost up` with no --demo, and then `{add}`."
        raise Refusal(refusal.code, refusal.message, remedy) from None
    return folder


def _issue(cli: Invocation, device: str) -> str:
    """A token named `demo` whose text is not saved here may be in use, so it is left alone."""
    taken = {token.name for token in cli.ask("hub", ListTokens(), list[TokenView])}
    name = next(name for number in count(1) if (name := _TOKEN + f"-{number}" * (number > 1)) not in taken)
    return cli.ask("hub", CreateToken(name, device), IssuedToken).token


def _call(url: str, token: str, tool: str, arguments: Json) -> Any:
    """In a process of its own, so that the one that stays never loads an HTTP client."""
    command = [*GATEPOST, "call", tool, to_json(arguments).decode(), "--json"]
    environment = os.environ | {"GATEPOST_URL": url, "GATEPOST_TOKEN": token}
    done = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True)
    if not done.stdout:
        raise Refusal(Code.INTERNAL, f"`gatepost call` ended with status {done.returncode}.")
    if "content" not in (result := msgspec.json.decode(done.stdout)):
        raise Refusal.of(msgspec.convert(result, Problem))
    return result

"""The `gatepost` command: finds a subcommand, imports only that, and turns each failure into a code and a remedy."""

import gc
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from io import TextIOWrapper
from itertools import takewhile

import click

from gatepost.protocol import VERSION
from gatepost.protocol.errors import Code, Refusal

from . import commands
from .command import Group
from .inert import inert, inert_lines
from .invocation import print_json


class _Commands(Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        files = (os.path.splitext(file) for file in os.listdir(commands.__path__[0]))
        return sorted(name for name, suffix in files if suffix == ".py" and "_" not in name)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in (names := self.list_commands(ctx)):
            from difflib import get_close_matches

            near = "".join(f" Did you mean {name!r}?" for name in get_close_matches(cmd_name, names, 1))
            ctx.fail(f"No such command {cmd_name!r}.{near}")
        found: click.Command = getattr(import_module(f"{commands.__name__}.{cmd_name}"), cmd_name)
        return found


gatepost = click.version_option(VERSION, message="gatepost %(version)s")(
    _Commands(
        "gatepost",
        help="Lets an AI agent anywhere call MCP tools on one named machine of yours.",
        epilog="Start with `gatepost up`. All state is in GATEPOST_HOME.",
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
)


def main() -> None:
    gc.set_threshold(20_000)  # What imports make stays, and a call's objects die by their counts: little is garbage.
    sys.stdin = sys.stdin or open(os.devnull)  # noqa: SIM115  (It is None if the caller closed it.)
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    sys.exit(run(sys.argv[1:]))


def run(arguments: Sequence[str]) -> int:
    """The exit status: 0, 1 for a refusal or failure, or 2 for misuse."""
    status = 1
    try:
        "".join(arguments).encode()
        return gatepost.main(arguments, "gatepost", standalone_mode=False) or 0
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return 2
    except click.ClickException as error:
        context = getattr(error, "ctx", None)
        remedy = f"See `{context.command_path if context else 'gatepost'} --help`."
        refusal, status = Refusal(Code.INVALID_REQUEST, error.format_message(), remedy), 2
    except click.Abort:
        return 130
    except Refusal as error:
        refusal = error
    except UnicodeError as error:
        refusal = Refusal(Code.INVALID_REQUEST, f"The input is not UTF-8 text: {getattr(error, 'reason', error)}.")
    except OSError as error:
        refusal = Refusal(Code.SYSTEM_ERROR, f"{error}.")
    except Exception as error:
        if os.environ.get("GATEPOST_LOG_LEVEL") == "debug":
            raise
        refusal = Refusal(Code.INTERNAL, repr(error), "GATEPOST_LOG_LEVEL=debug shows where. Please report it.")
    if "--json" in takewhile("--".__ne__, arguments):
        print_json(refusal.problem, indent=0)
    label = click.style(f"error ({refusal.code}):", fg="red", bold=True)
    click.echo(f"{label} {inert_lines(refusal.message).replace(chr(10), chr(10) + '  ')}", err=True)
    click.echo(f"  {inert(refusal.remedy)}", err=True)
    return status

import os
import sys
import venv

import msgspec
import pytest

from gatepost.daemon.runner.sandbox import Command, Grants, propose_grants, resolve_bundled, resolve_command
from gatepost.protocol.errors import Code, Refusal


def write(path, text="", mode=0o755):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(mode)
    return path


async def run(machine, command, grants=None):
    stored = msgspec.json.decode(msgspec.json.encode(command), type=Command)
    async with machine.sandbox.launch(
        stored, grants or Grants(), folder=machine.folder, cwd=machine.project
    ) as process:
        await process.wait()
        return await process.stdout.receive_some() or await process.stderr.receive_some()


async def test_a_service_without_the_interpreters_folder_on_its_path_still_starts_the_command(machine, monkeypatch):
    prefix = machine.user / ".nvm/versions/node/v22"
    write(prefix / "bin/node", '#!/bin/sh\ncat "$(dirname "$0")/../lib/greeting"')
    write(prefix / "lib/greeting", "hello")
    write(prefix / "lib/node_modules/server/cli.js", "#!/usr/bin/env -S node --flag\n")
    (prefix / "bin/server").symlink_to("../lib/node_modules/server/cli.js")
    by_name = resolve_command(["server"], machine.project, f"{prefix}/bin:/usr/bin:/bin")
    by_path = resolve_command([f"{prefix}/bin/server"], machine.project, "/usr/bin:/bin")
    in_shell = resolve_command(["sh", "-c", "cd /&&exec server"], machine.project, f"{prefix}/bin:/usr/bin:/bin")
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    assert [await run(machine, command) for command in (by_name, by_path, in_shell)] == [b"hello"] * 3


async def test_a_shim_is_replaced_by_the_version_that_it_selects(machine):
    root = machine.user / ".pyenv"
    chosen = write(root / "versions/3/bin/tool", "#!/bin/sh\necho chosen")
    write(root / "shims/tool", "#!/bin/sh\nexit 1")
    write(root / "bin/pyenv", f"#!/bin/sh\necho {chosen}")
    assert await run(machine, resolve_command(["tool"], machine.project, f"{root}/shims:/bin")) == b"chosen\n"


def test_no_version_manager_but_the_owners_own_runs_outside_the_sandbox(user):
    mark = user / "ran"
    for name in ("tools", ".pyenv"):
        root = user / "project" / name
        write(root / "shims/tool", "#!/bin/sh\n")
        write(root / "bin" / name.lstrip("."), f"#!/bin/sh\n: > {mark}")
        assert resolve_command(["tool"], user, f"{root}/shims:/bin").program == f"{root}/shims/tool"

    # An imported config can give any PATH.
    chosen = write(user / ".pyenv/versions/3/bin/tool", "#!/bin/sh\n")
    write(user / ".pyenv/shims/tool", "#!/bin/sh\n")
    write(user / ".pyenv/bin/pyenv", f"#!/usr/bin/env sh\necho {chosen}")
    write(user / "project/sh", f"#!/bin/sh\n: > {mark}")
    assert resolve_command(["tool"], user, f"{user}/project:{user}/.pyenv/shims:/bin").program == str(chosen)
    assert not mark.exists()


def test_a_bundle_brings_its_installed_interpreter_and_nothing_else_wherever_the_state_lies(user, monkeypatch):
    monkeypatch.setattr("gatepost.daemon.runner.sandbox.command.SYSTEM", [user / "opt"])
    state, node = user / "opt/gatepost", write(user / "node/bin/node")
    program = write(state / "files/bin/run", "#!/usr/bin/env node\n")
    write(state / "files/pyvenv.cfg")
    write(state / "files/lib/python3/site-packages/more.pth", str(write(user / "private/key").parent))
    assert resolve_bundled([str(program)], str(node.parent), state).runtime == (str(node.parent),)


async def test_a_virtual_environment_brings_its_editable_installs_and_a_script_its_imports(machine):
    venv.create(machine.user / "env", symlinks=True)
    source = write(machine.user / "library/src/library.py", "WORD = 'one'").parent
    write(next((machine.user / "env").glob("lib/*/site-packages")) / "library.pth", f"{source}\n")
    write(machine.project / "helper.py", "WORD = 'two'")
    write(machine.project / "server.py", "import library\nimport helper\nprint(library.WORD, helper.WORD)")
    argv = ["../env/bin/python", "server.py"]
    command = resolve_command(argv, machine.project, os.defpath)
    assert await run(machine, command, propose_grants(argv, machine.project)) == b"one two\n"


async def test_a_runtime_folder_above_the_state_does_not_expose_it(machine):
    beside = write(machine.home.root.with_name("code"), "code")
    script = f"cat {beside} {machine.key} 2>/dev/null"
    assert await run(machine, Command("/bin/sh", ("-c", script), runtime=(str(beside.parent),))) == b"code"


async def test_a_provider_cannot_widen_its_next_launch_by_turning_its_runtime_into_a_link(machine):
    (machine.project / "node_modules").symlink_to(machine.user)
    command = Command("/bin/true", runtime=(str(machine.project / "node_modules"),))
    with pytest.raises(Refusal, match="could redirect"):
        await run(machine, command, Grants(write=(str(machine.project),)))


@pytest.mark.parametrize("place", ["tool", "bin/tool", ".local/bin/tool", ".cargo/bin/tool"])
def test_a_runtime_never_takes_in_the_home_folder_or_the_credentials_beside_it(user, place):
    program = write(user / place, "#!/bin/sh\n")
    private = [write(user / name) for name in ("diary", ".cargo/credentials.toml", ".local/share/app/token")]
    command = resolve_command(["tool"], user, f"{program.parent}:/bin")
    assert any(program.is_relative_to(path) for path in command.runtime)
    assert not [file for file in private for path in command.runtime if file.is_relative_to(path)]


@pytest.mark.parametrize(
    ("argv", "cause"),
    [([], "empty"), (["absent"], "not found"), (["./plain"], "is a file"), (["./orphan"], "needs `absent`")],
)
def test_a_command_that_cannot_run_is_refused_with_the_cause(user, argv, cause):
    write(user / "plain", mode=0o644)
    write(user / "orphan", "#!/usr/bin/env absent\n")
    with pytest.raises(Refusal, match=cause) as caught:
        resolve_command(argv, user, os.defpath)
    assert caught.value.code == Code.COMMAND_NOT_FOUND


def test_a_tilde_means_the_owners_home(user):
    command = resolve_command(["cat", "~/a", "--repo=~/b", "~1.2", "a~/b"], user, os.defpath)
    assert command.arguments == (f"{user}/a", f"--repo={user}/b", "~1.2", "a~/b")


@pytest.mark.parametrize(
    ("arguments", "read", "written"),
    [
        (["-y", "@scope/server", "~/repo"], [], ["repo"]),
        (["--repository=~/repo", "repo/src"], [], ["repo"]),
        (["--read-only", "repo"], ["repo"], []),
        (["--config", "settings.json"], ["settings.json"], []),
        (["--db-path", "repo/new.db"], [], ["repo"]),
        (["sqlite:///repo/new.db"], [], ["repo"]),
        (["alone.py"], ["alone.py"], []),
        (["repo/src/alone.py"], ["repo/src/alone.py"], []),
        (["repo/src/index.js"], ["repo"], []),
        (["-m", "alone"], [], []),
        (["", "--flag=", "missing", "/dev/null", "https://example.com/", "x" * 5000], [], []),
    ],
)
def test_grants_are_proposed_for_the_paths_in_the_arguments(user, arguments, read, written):
    for name in ("settings.json", "repo/package.json", "repo/src/index.js", "repo/src/alone.py"):
        write(user / name)
    write(user / "alone.py", "import repo")
    grants = propose_grants(["server", *arguments], user)
    assert grants == Grants(*(tuple(str(user / name) for name in names) for names in (read, written)))
    resolve_command(["sh", *arguments], user, os.defpath)


def test_sockets_are_proposed_as_devices_and_gateposts_code_only_for_reading(user, listen):
    grants = propose_grants(["sh", "-c", f"server {listen(user / 'agent')} '{sys.prefix}'"], user)
    assert grants == Grants(read=(sys.prefix,), dev=(str(user / "agent"),))

"""Adding, changing and upgrading plugins."""

import json
import os
import sys

import pytest
import trio

from gatepost.protocol.errors import Code
from gatepost.protocol.requests.plugins import (
    DraftPlugin,
    DropDraft,
    FromBuiltin,
    FromBundle,
    FromCommand,
    FromUrl,
    KeepDraft,
    Options,
    TryDraft,
)
from gatepost.protocol.states import Event
from tests.providers.bench import open_bench, refused, text_of, until
from tests.support.bundles import make_mcpb_folder, zip_mcpb


def bundle(folder, version, **changes):
    file, digest = zip_mcpb(make_mcpb_folder(folder / version, version, **changes), folder / f"{version}.mcpb")
    return FromBundle(str(file), digest)


async def test_each_change_advances_its_own_revision_and_fences_older_calls(bench):
    provider = await bench.add(env={"A": "1"}, secrets={"KEY": "old", "OTHER": "kept"})
    for options, revisions in [
        ({"env": {"A": "2"}}, (1, 2, 1)),
        ({"secrets": {"KEY": "new"}}, (1, 2, 2)),
        ({"network": False, "timeout": 7.0}, (1, 3, 2)),
    ]:
        stale = bench.prepare("count")
        await bench.set(**options)
        assert provider.record.revisions == revisions and bench.published[-1] == (provider.connection,)
        with refused(Code.FENCED):
            await bench.send(stale)
    pid = provider.pid
    await bench.set(env={"A": "2"})
    assert (provider.pid, provider.record.revisions) == (pid, (1, 3, 2))
    env = (await bench.report())["env"]
    assert (env["A"], env["KEY"], env["OTHER"]) == ("2", "new", "kept") and not bench.ledger("count")
    assert provider.connection.reach.local and provider.connection.timeout == 7
    assert len(list(bench.home.device.glob("vault/*.sealed"))) == 1
    await bench.set(unset=("A", "KEY"))
    assert {"A", "KEY", "OTHER"} & {*(await bench.report())["env"]} == {"OTHER"}


async def test_setting_nothing_restarts_the_provider_and_fences_no_call(bench):
    provider = await bench.add()
    pid, earlier = provider.pid, bench.prepare("count")
    await bench.set()
    assert provider.pid != pid and text_of(await bench.send(earlier)) == "1"


async def test_files_can_leave_the_sandbox_and_is_local_again_on_its_return(bench):
    provider = await bench.add(source=FromBuiltin("files"), settings={"root": (".",)}, sandbox=False)
    assert not provider.connection.reach.local and (await bench.call("list")).outcome is Event.SUCCEEDED
    await bench.set(sandbox=True)
    assert provider.connection.reach.local


async def test_a_revision_advances_at_once_and_a_write_under_way_still_finishes(bench):
    provider = await bench.add()
    gate, replies = bench.files / "go", []

    async def call(tool, arguments):
        replies.append(await bench.send(bench.prepare(tool, arguments)))

    async with trio.open_nursery() as nursery:
        nursery.start_soon(call, "write", {"until": str(gate)})
        await until(bench.ledger)
        nursery.start_soon(lambda: bench.set(secrets={"KEY": "new"}))
        await until(lambda: provider.connection.credential_version == 2)
        nursery.start_soon(call, "count", {})
        gate.touch()
    assert [reply.outcome for reply in replies] == [Event.SUCCEEDED] * 2
    assert (await bench.report())["env"]["KEY"] == "new" and await bench.text("count") == "2"


async def test_a_bad_change_is_refused_and_changes_nothing(bench):
    provider = await bench.add()
    record, pid = provider.record, provider.pid
    for options, code in [
        ({"read": ("absent",)}, Code.GRANT_REFUSED),
        ({"write": (str(bench.home.device),)}, Code.GRANT_REFUSED),
        ({"sandbox": False, "network": False}, Code.GRANT_REFUSED),
        ({"cwd": "absent"}, Code.SETTING_INVALID),
        ({"settings": {"a": ("b",)}}, Code.SETTING_INVALID),
        ({"env": {"A": "\0"}}, Code.SETTING_INVALID),
        ({"unset": ("A",)}, Code.NOT_FOUND),
        ({"ungrant": ("/usr",)}, Code.NOT_FOUND),
    ]:
        with refused(code):
            await bench.set(**options)
    assert (provider.record, provider.pid) == (record, pid)


async def test_a_failed_add_says_why_and_leaves_nothing(bench, tmp_path):
    dying = FromCommand((sys.executable, "-ISc", "import os, sys; sys.exit('bad key ' + os.environ['KEY'])"))
    good = bundle(tmp_path, "1.0.0")
    for source, options, code, saying in [
        (FromCommand(("no-such-program",)), {}, Code.COMMAND_NOT_FOUND, "no-such-program"),
        (dying, {"secrets": {"KEY": "a-long-secret"}}, Code.PROVIDER_EXITED, "bad key [masked]"),
        (FromCommand(("cat", "/var/absent")), {}, Code.PROVIDER_EXITED, "granted. Add it again with `--read DIR` or"),
        (dying, {"cwd": "absent"}, Code.COMMAND_NOT_FOUND, "missing. Add it again with `--cwd DIR`."),
        (FromBuiltin("nothing"), {}, Code.NOT_FOUND, "files"),
        (FromBuiltin("files"), {}, Code.SETTING_INVALID, "--set root="),
        (FromBundle(good.location, "0" * 64), {}, Code.BUNDLE_INVALID, "wrong digest"),
        (good, {"settings": {"colour": ("red",)}}, Code.SETTING_INVALID, "colour"),
        (FromUrl("ftp://127.0.0.1/"), {}, Code.SETTING_INVALID, "http"),
        (FromUrl("http://me:pw@127.0.0.1/"), {}, Code.SETTING_INVALID, "--secret Authorization"),
    ]:
        with refused(code, saying):
            await bench.add(source=source, **options)
        assert not (bench.leftovers() or bench.plugins.catalogue() or bench.plugins.drafts)
    with refused(Code.INVALID_REQUEST):
        await bench.add(name="a__b")


async def test_a_draft_is_in_no_catalogue_and_two_cannot_take_one_name(bench):
    drafts = []
    for _ in range(3):
        drafts.append((await bench.ask(DraftPlugin("fx", FromCommand(bench.command()), bench.shell)))["draft"])
        assert (await bench.ask(TryDraft(drafts[-1], Options())))["tools"]
    assert bench.plugins.catalogue() == ()
    await bench.ask(DropDraft(drafts[0]))
    await bench.ask(KeepDraft(drafts[1]))
    with refused(Code.CONFLICT):
        await bench.ask(KeepDraft(drafts[2]))
    assert {path.stem for path in bench.leftovers()} == {drafts[1]}


async def test_one_command_line_gives_unrelated_releases(bench):
    source = FromCommand(bench.command())
    first, second = [await bench.add(name=name, source=source) for name in "ab"]
    assert first.connection.release != second.connection.release


async def test_a_path_setting_carries_its_grant(bench):
    for name in "ab":
        (bench.files / name).mkdir()
    provider = await bench.add(source=FromBuiltin("files"), settings={"root": ("a",)})
    assert provider.connection.reach.local and provider.record.grants.write == (str(bench.files / "a"),)
    assert (await bench.set(settings={"root": ("b",)}))["write"] == [str(bench.files / "b")]
    view = await bench.set(read=("b",))
    assert (view["read"], view["write"], view["verified"]) == ([str(bench.files / "b")], [], True)


async def test_an_upgrade_keeps_the_connection_and_drops_the_old_release(bench, tmp_path):
    old, new = bundle(tmp_path, "1.0.0"), bundle(tmp_path, "2.0.0")
    provider = await bench.add(source=old, settings={"greeting": ("Hi",)}, secrets={"api_key": "short"})
    assert json.loads(bench.steps[-1])["done"] == (tmp_path / "1.0.0.mcpb").stat().st_size
    broken = bundle(
        tmp_path, "1.5.0", server={"type": "python", "entry_point": "x", "mcp_config": {"command": "false"}}
    )
    with refused(Code.PROVIDER_EXITED):
        await bench.add(source=broken)
    stale = bench.prepare("greet")
    assert await bench.add(source=new) is provider and provider.record.revisions == (2, 1, 1)
    with refused(Code.FENCED):
        await bench.send(stale)
    assert json.loads(await bench.text("launch")) == {"version": "2.0.0", "args": [], "key": "short"}
    assert await bench.text("greet") == "Hi, world"
    assert [path.name for path in bench.home.device.glob("releases/*")] == [new.sha256]
    with refused(Code.CONFLICT):
        await bench.add()


async def test_an_altered_bundle_stops_serving_until_it_is_added_again(bench, tmp_path):
    provider = await bench.add(source=(source := bundle(tmp_path, "1.0.0")))
    member = next(bench.home.device.glob("releases/*/files/server/main.py"))
    member.chmod(0o600)
    member.write_text(member.read_text() + "# altered\n")
    with refused(Code.BUNDLE_INVALID):
        await bench.call("greet")
    await provider.settled()
    assert (provider.connection.blocker, provider.pid) == (Code.BUNDLE_INVALID, None)
    await bench.add(source=source)
    assert await bench.text("greet") == "Hello, world" and provider.record.revisions == (1, 1, 1)


async def test_a_builtin_follows_an_upgrade_of_gatepost(tmp_path):
    async with open_bench(tmp_path) as bench:
        release = (await bench.add(source=FromBuiltin("files"), settings={"root": (".",)})).connection.release
    file = next(bench.home.device.glob("plugins/*.json"))
    file.write_text(file.read_text().replace(release, "0" * 64))
    async with open_bench(tmp_path) as bench:
        assert [(c.release, c.runtime_revision) for c in bench.plugins.catalogue()] == [(release, 2)]
        assert (await bench.call("list")).outcome is Event.SUCCEEDED


async def test_lost_secrets_block_their_plugin_until_all_are_set_again(tmp_path):
    names = "A", "B"
    async with open_bench(tmp_path) as bench:
        await bench.add(secrets=dict.fromkeys(names, "old"))
    next(bench.home.device.glob("vault/*.sealed")).unlink()
    async with open_bench(tmp_path) as bench:
        await bench.plugins.settled()
        problem = bench.plugins.status()[0].problem
        assert problem.code is Code.VAULT_UNAVAILABLE and f"credential set fx {' '.join(names)}" in problem.remedy
        await bench.set(secrets=dict.fromkeys(names, "new"))
        assert (await bench.report())["env"]["A"] == "new"


async def test_a_server_that_hangs_in_its_trial_is_quoted_or_can_be_given_up(tmp_path):
    hanging = FromCommand(("sh", "-c", "echo Sign in first >&2; touch started; cat >/dev/null"))
    async with open_bench(tmp_path, handshake_seconds=1) as bench:
        with refused(Code.HANDSHAKE_FAILED, "Sign in first"):
            await bench.add(source=hanging)

    async def try_it():
        with refused(Code.WITHDRAWN):
            await bench.ask(TryDraft(draft, Options(write=(".",))))

    async with open_bench(tmp_path) as bench, trio.open_nursery() as nursery:
        draft = (await bench.ask(DraftPlugin("fx", hanging, bench.shell)))["draft"]
        nursery.start_soon(try_it)
        await until((bench.files / "started").exists)
        await bench.ask(DropDraft(draft))
        assert bench.leftovers() == []


@pytest.mark.parametrize("command", ["env/bin/run", "tools/shims/run"])
async def test_a_bundles_own_files_neither_widen_nor_leave_its_sandbox(bench, tmp_path, command):
    private, mark, folder = tmp_path / "private", tmp_path / "ran", tmp_path / "1.0.0"
    script = f'#!/bin/sh\nGREETING=$(cat {private}/word || echo Hidden) exec python3 "$1"'
    for path, text in {
        private / "word": "Exposed",
        folder / command: script,
        folder / "env/pyvenv.cfg": "",
        folder / "env/lib/python3/site-packages/more.pth": str(private),
        folder / "tools/bin/tools": f"#!/bin/sh\n: > {mark}\necho /bin/false",
    }.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o755)
    launch = {"command": f"${{__dirname}}/{command}", "args": ["${__dirname}/server/main.py"]}
    await bench.add(
        source=bundle(tmp_path, "1.0.0", server={"type": "binary", "entry_point": command, "mcp_config": launch})
    )
    assert text_of(await bench.call("greet")) == "Hidden, world" and not mark.exists()


async def test_a_plugins_folder_is_removed_however_deep_and_closed_it_was_left(bench, tmp_path):
    folder = bench.plugins.launcher.records.folder_of((await bench.add()).record.id)
    (outside := tmp_path / "outside").mkdir(mode=0o500)
    (folder / "data/link").symlink_to(outside)
    here = os.open(folder / "data", os.O_RDONLY)
    for _ in range(1200):
        os.mkdir("deeper", dir_fd=here)
        os.fchmod(here, 0o500)
        above, here = here, os.open("deeper", os.O_RDONLY, dir_fd=here)
        os.close(above)
    os.close(here)
    await bench.plugins.remove("fx")
    assert not bench.leftovers() and outside.stat().st_mode & 0o777 == 0o500

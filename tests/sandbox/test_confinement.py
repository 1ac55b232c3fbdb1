import os
import socket
import sys
import uuid
from contextlib import suppress
from pathlib import Path

import pytest

import gatepost.protocol
from gatepost.daemon.runner.sandbox import Grants, Sandbox, data_folder, explain_denial, landlock, launcher
from gatepost.protocol.errors import Code, Refusal

CHECKOUT = Path(__file__).resolve().parents[2]


def granting(**paths):
    return Grants(**{name: (str(value),) if isinstance(value, Path) else value for name, value in paths.items()})


def refused(sandbox, grants):
    with pytest.raises(Refusal) as caught:
        sandbox.check(grants)
    return caught.value.code


async def test_by_default_a_provider_has_its_own_folders_and_no_others(machine):
    other = machine.folder.with_name("two")
    other.mkdir(parents=True)
    (other / "data").write_text("another plugin's")
    await machine.expect(
        Grants(),
        can=[("write", "$HOME/a"), ("write", "$TMPDIR/a"), ("write", "$XDG_CACHE_HOME/a"), ("read", "/etc/passwd")],
        cannot=[
            ("read", machine.key),
            ("read", machine.diary),
            ("read", other / "data"),
            ("write", machine.folder / "a"),
            ("write", machine.user / "a"),
            ("write", machine.project / "a"),
            ("read", f"/proc/{os.getpid()}/cmdline"),
        ],
        cwd=machine.project,
    )
    assert (data_folder(machine.folder) / "a").read_text() == "written"


async def test_grants_give_what_they_say(machine):
    notes = machine.user / "notes"
    (notes / "inner").mkdir(parents=True)
    (machine.project / "inner").mkdir()
    (notes / "a").write_text("a")
    (notes / "out").symlink_to(machine.diary)
    await machine.expect(
        granting(read=notes, write=machine.project),
        can=[
            ("read", notes / "a"),
            ("list", notes),
            ("write", machine.project / "a"),
            ("rename", machine.project / "a", machine.project / "inner/a"),
        ],
        cannot=[("write", notes / "a"), ("read", notes / "out"), ("link", notes / "a", machine.project / "b")],
    )


async def test_a_grant_works_by_the_name_that_its_owner_used(machine):
    (machine.user / "alias").symlink_to("project")
    await machine.expect(granting(write=machine.user / "alias"), can=[("write", machine.user / "alias/a")])


async def test_a_bundle_inside_the_state_is_readable_and_its_neighbours_are_not(machine):
    bundle = machine.home.device / "bundles/one"
    bundle.mkdir(parents=True)
    (bundle / "main").write_text("code")
    await machine.expect(
        Grants(),
        can=[("read", "main")],
        cannot=[("write", "main"), ("read", machine.key)],
        extra_read=(bundle,),
        cwd=bundle,
    )


@pytest.mark.parametrize("everything", [False, True])
async def test_a_read_grant_above_the_state_does_not_expose_it(machine, listen, everything):
    inside, short = listen(machine.home.device / "admin"), listen(machine.home.make_sockets_folder() / "db")
    await machine.expect(
        granting(read=Path("/") if everything else machine.user),
        can=[("read", machine.diary), ("list", machine.project), ("write", "$HOME/a")],
        cannot=[
            ("read", machine.key),
            ("connect", inside),
            ("connect", short),
            ("read", f"/proc/{os.getpid()}/cmdline"),
        ],
    )
    short.unlink()


async def test_a_write_grant_above_the_state_is_carved_or_refused(machine, listen):
    grants = granting(write=machine.user)
    if machine.mechanism == "landlock":
        assert refused(machine.sandbox, grants) == Code.GRANT_REFUSED
        return
    await machine.expect(
        grants,
        can=[("write", machine.user / "a"), ("write", machine.user / ".local/state/a"), ("write", "$HOME/a")],
        cannot=[
            ("read", machine.key),
            ("write", machine.key),
            ("connect", listen(machine.home.device / "admin")),
            ("rename", machine.user / ".local", machine.user / "moved"),
            ("rename", machine.home.root, machine.user / ".local/state/moved"),
            ("mkdir", machine.user / ".config/systemd/user"),
            ("rename", machine.user / ".config", machine.user / "moved"),
        ],
    )


async def test_gatepost_can_be_imported_but_not_changed_and_the_rest_of_its_checkout_is_hidden(machine):
    code = "from gatepost.protocol.errors import Code; print(Code.DENIED)"
    assert await machine.output([sys.executable, "-I", "-c", code]) == "denied\n"
    module = gatepost.protocol.__file__
    await machine.expect(Grants(), cannot=[("open", module), ("read", CHECKOUT / "pyproject.toml")])
    if machine.mechanism == "bubblewrap":
        await machine.expect(
            granting(write=CHECKOUT), can=[("open", CHECKOUT / "README.md")], cannot=[("open", module)]
        )


@pytest.mark.parametrize("version", [landlock.TRUNCATION, landlock.SCOPES, 99])
async def test_a_local_provider_reaches_no_host_socket_and_no_network(machine, listen, kernel, version):
    kernel(version)
    grants = granting(write=machine.project, network=False)
    assert machine.sandbox.is_local(grants)
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.bind(("127.0.0.1", 0))
        udp.setblocking(False)
        reaching = [
            ("tcp", tcp.getsockname()[1]),
            ("connect", listen(machine.home.device / "admin")),
            ("connect", listen(machine.user / "agent")),
            ("connect", listen(machine.project / "inside")),
            ("connect", listen(f"\0{uuid.uuid4()}")),
            ("datagram", listen(machine.project / "log", socket.SOCK_DGRAM)),
        ]
        await machine.expect(grants, can=[("pair",)], cannot=reaching)
        await machine.attempts(grants, ("udp", udp.getsockname()[1]))
        with pytest.raises(BlockingIOError):
            udp.recv(1)
        await machine.expect(Grants(sandboxed=False), can=[*reaching, ("udp", udp.getsockname()[1])])
        assert udp.recv(1) == b"x"


async def test_the_network_brings_no_host_socket_with_it(machine, listen):
    with socket.create_server(("127.0.0.1", 0)) as tcp:
        can = [("tcp", tcp.getsockname()[1])]
        cannot = [("connect", listen(machine.user / "agent"))]
        if landlock.kernel_version() >= landlock.SCOPES:
            cannot += [("connect", listen(f"\0{uuid.uuid4()}")), ("signal", os.getpid())]
        if landlock.kernel_version() >= landlock.SOCKET_PATHS:
            can += [("own socket",)]
            cannot += [("connect", listen(machine.project / "inside"))]
        await machine.expect(granting(write=machine.project), can=can, cannot=cannot)


@pytest.mark.parametrize("version", [landlock.SCOPES, 99])
@pytest.mark.parametrize("flag", ["dev", "read"])
async def test_a_granted_socket_is_reachable_and_makes_a_plugin_external(machine, listen, kernel, flag, version):
    kernel(version)
    agent, other = listen(machine.user / "agent"), listen(machine.user / "other")
    grants = granting(**{flag: agent}, network=False)
    assert not machine.sandbox.is_local(grants)
    if machine.mechanism == "landlock" and landlock.kernel_version() < landlock.SOCKET_PATHS:
        assert refused(machine.sandbox, grants) == Code.GRANT_REFUSED
    else:
        await machine.expect(grants, can=[("connect", agent)], cannot=[("connect", other)])


async def test_a_granted_device_works(machine):
    controller, terminal = os.openpty()
    device = Path(os.ttyname(terminal))
    try:
        await machine.expect(Grants(), cannot=[("write", device)])
        await machine.expect(granting(dev=device), can=[("write", device)])
        assert os.read(controller, 7) == b"written"
    finally:
        os.close(controller)
        os.close(terminal)


async def test_a_provider_has_no_capabilities(machine):
    status = await machine.output(["cat", "/proc/self/status"])
    assert "CapPrm:\t0000000000000000" in status
    assert "NoNewPrivs:\t1" in status


def test_unsafe_or_empty_grants_are_refused(machine):
    (machine.user / "alias").symlink_to(machine.home.device)
    (machine.project / "link").symlink_to(machine.diary)
    (machine.user / ".config/systemd/user").mkdir(parents=True)
    for grants in [
        granting(read=machine.home.root),
        granting(read=machine.key),
        granting(dev=machine.home.device),
        granting(read=machine.user / "alias"),
        granting(read=machine.user / "missing"),
        granting(read=Path(".")),
        granting(read=Path("/proc")),
        granting(read=Path("/dev/null")),
        granting(dev=Path("/dev")),
        granting(write=Path("/")),
        granting(write=Path(sys.prefix)),
        granting(write=CHECKOUT / "daemon"),
        granting(write=machine.user / ".config/systemd/user"),
        granting(write=machine.project, read=machine.project / "link"),
        Grants(sandboxed=False, network=False),
    ]:
        assert refused(machine.sandbox, grants) == Code.GRANT_REFUSED, grants


@pytest.mark.parametrize("kind", ["read", "write"])
async def test_a_granted_file_that_is_away_during_the_launch_is_not_replaced_by_a_folder(machine, monkeypatch, kind):
    view_of = launcher.view_of

    def check_then_remove(*arguments):
        view = view_of(*arguments)
        machine.diary.unlink()
        return view

    monkeypatch.setattr(launcher, "view_of", check_then_remove)
    with suppress(Refusal):  # Only bubblewrap needs the file in order to start.
        await machine.output(["true"], granting(**{kind: machine.diary}))
    assert not machine.diary.exists()


def test_auto_falls_back_to_landlock_and_then_to_nothing(machine, monkeypatch, kernel):
    assert Sandbox(machine.home).describe().startswith("bubblewrap")
    monkeypatch.setattr(launcher, "find_bubblewrap", lambda: None)
    assert Sandbox(machine.home).describe().startswith("Landlock")
    assert Sandbox(machine.home, "bubblewrap").describe().startswith("none")
    kernel(0)
    bare = Sandbox(machine.home)
    assert refused(bare, Grants()) == Code.SANDBOX_UNAVAILABLE
    assert not bare.is_local(Grants(network=False))
    bare.check(Grants(sandboxed=False))


async def test_each_real_denial_names_its_remedy_and_no_path(machine, listen):
    grants = granting(read=machine.project, network=False)
    with socket.create_server(("127.0.0.1", 0)) as tcp:
        errors = await machine.attempts(
            grants,
            ("read", machine.diary),
            ("write", machine.project / "a"),
            ("tcp", tcp.getsockname()[1]),
            ("read", listen(machine.user / "agent.sock")),
            ("read", machine.project / "missing"),
        )
    *remedies, innocent = (explain_denial(f"Traceback\n{error}\n", grants) for error in errors)
    for remedy, flag in zip(remedies, ["NAME --read", "NAME --write", "NAME --network", "NAME --dev"], strict=True):
        assert flag in remedy
        assert "/" not in remedy
    assert innocent is None
    assert explain_denial(errors[0], Grants(sandboxed=False)) is None

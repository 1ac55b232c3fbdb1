import os
import shutil
import socket
import subprocess
from contextlib import ExitStack, closing

import pytest
import secretstorage
import trio

from gatepost.daemon.runner import vault_key
from gatepost.daemon.runner.vault import Vault
from gatepost.protocol.errors import Code, Refusal
from tests.support.outside import program

SECRETS = {"TOKEN": "canary-0123456789", "PEM": "秘密\nsecond line"}
BUS = """<busconfig><type>session</type><listen>unix:path={}</listen>
<policy context="default"><allow send_destination="*"/><allow receive_sender="*"/><allow own="*"/></policy>
</busconfig>"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    for name in ("DBUS_SESSION_BUS_ADDRESS", "CREDENTIALS_DIRECTORY", "PYTHON_KEYRING_BACKEND"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path / "vault"


@pytest.fixture
def bus(folder, tmp_path_factory, monkeypatch):
    """The path for a session bus of the test's own."""
    path = tmp_path_factory.mktemp("bus") / "s"
    monkeypatch.setenv("DBUS_SESSION_BUS_ADDRESS", f"unix:path={path}")
    return path


@pytest.fixture
async def keyring(bus):
    """GNOME Keyring, unlocked, on that bus."""
    home = str(bus.parent)
    env = {"HOME": home, "XDG_RUNTIME_DIR": home, "DBUS_SESSION_BUS_ADDRESS": os.environ["DBUS_SESSION_BUS_ADDRESS"]}
    (config := bus.with_name("bus.conf")).write_text(BUS.format(bus))
    with ExitStack() as stack:

        def start(name, *arguments):
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            process = stack.enter_context(subprocess.Popen([program(name), *arguments], env=env, **pipes))
            stack.callback(process.kill)
            return process

        start("dbus-daemon", f"--config-file={config}", "--nofork", "--print-address").stdout.readline()
        with start("gnome-keyring-daemon", "--foreground", "--unlock", "--components=secrets").stdin as password:
            password.write(b"password")
        connection = stack.enter_context(closing(secretstorage.dbus_init()))
        with trio.fail_after(30):
            while True:
                try:
                    collection = secretstorage.Collection(connection)
                    break
                except secretstorage.SecretStorageException:
                    await trio.sleep(0.02)
        yield collection


async def refusal_of(awaitable):
    with pytest.raises(Refusal) as caught:
        await awaitable
    assert caught.value.code is Code.VAULT_UNAVAILABLE
    return caught.value.message


async def test_secrets_survive_a_restart_and_are_nowhere_in_clear(folder):
    await Vault(folder).store("c/1", 1, SECRETS)
    assert await Vault(folder).load("c/1", 1) == SECRETS
    assert Vault(folder).describe() == f"key in the file {folder / 'key'} (mode 0600)"
    for file in folder.iterdir():
        assert b"canary" not in file.read_bytes() and file.stat().st_mode & 0o777 == 0o600


async def test_no_secret_needs_no_key(folder):
    vault = Vault(folder)
    await vault.store("c", 1, {})
    assert await vault.load("c", 1) == {} and vault.describe() == "no key yet"


async def test_versions_stand_side_by_side_until_pruned(folder):
    vault = Vault(folder)
    async with trio.open_nursery() as nursery:
        for version in (1, 2, 3):
            nursery.start_soon(vault.store, "c", version, {"K": str(version)})
    assert [await Vault(folder).load("c", version) for version in (1, 2, 3)] == [{"K": "1"}, {"K": "2"}, {"K": "3"}]
    vault.prune([("c", 2), ("c", 3)])
    assert "missing" in await refusal_of(vault.load("c", 1))
    vault.prune([("c", 3)])
    assert [file.name for file in folder.glob("*.sealed")] == ["c.3.sealed"]


async def test_a_sealed_file_opens_only_as_its_own_connection_and_version(folder):
    vault = Vault(folder)
    await vault.store("a", 1, SECRETS)
    for connection, version in (("b", 1), ("a", 2)):
        shutil.copy(folder / "a.1.sealed", folder / f"{connection}.{version}.sealed")
        assert "damaged" in await refusal_of(vault.load(connection, version))


@pytest.mark.parametrize("lost", ["key", "key.json"])
async def test_a_lost_key_is_never_replaced_while_it_guards_a_secret(folder, lost):
    await Vault(folder).store("a", 1, SECRETS)
    (folder / lost).rename(folder.parent / "kept")
    vault = Vault(folder)
    await refusal_of(vault.load("a", 1))
    await refusal_of(vault.store("b", 1, SECRETS))
    (folder.parent / "kept").rename(folder / lost)
    assert await vault.load("a", 1) == SECRETS


async def test_removing_the_vault_starts_afresh_with_no_restart(folder):
    vault = Vault(folder)
    await vault.store("a", 1, SECRETS)
    shutil.rmtree(folder)
    await vault.store("a", 2, SECRETS)
    assert await Vault(folder).load("a", 2) == SECRETS


async def test_a_systemd_credential_is_the_key(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(tmp_path))
    credential = tmp_path / "gatepost-vault-key"
    credential.write_bytes(b"short")
    assert "shorter" in await refusal_of(Vault(folder).store("a", 1, SECRETS))
    credential.write_bytes(b"1" * 32)
    await Vault(folder).store("a", 1, SECRETS)
    assert await Vault(folder).load("a", 1) == SECRETS
    assert "systemd" in Vault(folder).describe() and not (folder / "key").exists()
    credential.write_bytes(b"2" * 32)
    assert "not the one" in await refusal_of(Vault(folder).load("a", 1))


async def test_the_os_keyring_holds_the_key_and_a_locked_one_is_a_refusal(folder, keyring):
    await Vault(folder).store("a", 1, SECRETS)
    assert Vault(folder).describe() == "key in the OS keyring" and not (folder / "key").exists()
    assert await Vault(folder).load("a", 1) == SECRETS
    keyring.lock()
    assert "locked" in await refusal_of(Vault(folder).load("a", 1))


async def test_a_keyring_that_never_answers_is_given_up_on(folder, bus, monkeypatch):
    monkeypatch.setattr(vault_key, "_KEYRING_SECONDS", 0.5)
    with socket.socket(socket.AF_UNIX) as silent:
        silent.bind(str(bus))
        silent.listen()
        await Vault(folder).store("a", 1, SECRETS)
    assert "the file" in Vault(folder).describe()


async def test_a_secret_that_no_environment_can_hold_is_refused(folder):
    with pytest.raises(Refusal, match="NUL"):
        await Vault(folder).store("a", 1, {"K": "a\0b"})

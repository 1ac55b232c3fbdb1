"""The vault's child process. It stores its input, if any, under a name in the OS keyring, then prints that entry."""

import sys
from contextlib import closing
from importlib import import_module

import keyring

SERVICE = "gatepost-vault"


def _would_prompt() -> bool:
    """The Secret Service shows a dialog to unlock its default collection. With no such collection, this raises."""
    if sys.platform == "darwin":
        return False
    secretstorage = import_module("secretstorage")  # keyring installs it on Linux alone.
    with closing(secretstorage.dbus_init()) as bus:
        return bool(secretstorage.Collection(bus).is_locked())


def main(name: str) -> None:
    if _would_prompt():
        sys.exit("The keyring is locked.")
    if material := sys.stdin.read():
        keyring.set_password(SERVICE, name, material)
    sys.stdout.write(keyring.get_password(SERVICE, name) or "")


if __name__ == "__main__":
    main(sys.argv[1])

"""How a runner learns of its hub's new keys.

A key is *current* until an update gives it an end, and only a current key can sign an update. So updates form a chain,
which a runner that was away follows from where it stands, and a key that has been replaced can never move it again.
An update can name one successor. Of every other key it can only take trust away, so a replay restores nothing.
"""

from typing import Annotated

import msgspec

from gatepost.protocol.codec import Message
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.frames import Signed
from gatepost.protocol.orders import Request

from .keys import KEY_BYTES, Purpose, key_id, open_signed
from .trust import Trust, TrustedKey

KEYS_PATH = "/gatepost/v1/device/keys"


class KeyUpdate(Message, frozen=True):
    keys: Annotated[tuple[TrustedKey, ...], msgspec.Meta(min_length=1)]
    """Oldest first, so the last is current. A key that is left out is no longer trusted."""


class UpdateKeys(Request, frozen=True):
    """Hub to runner: signed updates, oldest first. Answered with the id of the runner's current key."""

    updates: tuple[Signed, ...]


class FetchKeys(Message, frozen=True):
    """Runner to hub, before there is a link. Answered with the next few updates from this key on."""

    key: str


def current_key(trust: Trust) -> str:
    """The id of the newest current key, if there is one."""
    return next((key.id for key in reversed(trust.keys) if _is_current(key)), "")


def apply_updates(trust: Trust, updates: tuple[Signed, ...]) -> Trust:
    """Passes over those that are signed by a key that is not current here, which an earlier link has brought."""
    for signed in updates:
        if signer := next((key for key in trust.keys if key.id == signed.key and _is_current(key)), None):
            update = open_signed(KeyUpdate, signed, signer.public_key, Purpose.KEY_UPDATE, trust.channel)
            trust = msgspec.structs.replace(trust, keys=_merged(trust.keys, update, signer))
    return trust


def _merged(known: tuple[TrustedKey, ...], update: KeyUpdate, signer: TrustedKey) -> tuple[TrustedKey, ...]:
    said, last = {key.id: key for key in update.keys}, update.keys[-1]
    if signer.id not in said or said[signer.id].revoked:
        raise Refusal(Code.BAD_SIGNATURE, "A key update is signed by a key that it revokes.")
    keys = [_narrowed(key, said[key.id]) for key in known if key.id in said]
    if all(key.id != last.id for key in known):
        if len(last.public_key) != KEY_BYTES or last.id != key_id(last.public_key):
            raise Refusal(Code.PROTOCOL, "A key update has a key that does not match its id.")
        keys.append(last)
    if [key.id for key in keys if _is_current(key)] != [last.id]:
        raise Refusal(Code.PROTOCOL, "A key update must leave its last key current, and no other.")
    return tuple(keys)


def _narrowed(known: TrustedKey, said: TrustedKey) -> TrustedKey:
    end = min((at for at in (known.not_after, said.not_after) if at is not None), default=None)
    return msgspec.structs.replace(known, not_after=end, revoked=known.revoked or said.revoked)


def _is_current(key: TrustedKey) -> bool:
    return not key.revoked and key.not_after is None

"""What is done to a hub as a whole, on its own host: its keys, its backups, and what a restore has suspended."""

from datetime import datetime
from typing import Annotated, Literal

import msgspec

from ..codec import Message
from ..orders import Request

Overlap = Annotated[float, msgspec.Meta(ge=60, le=30 * 86_400)]
OVERLAP_SECONDS = 3600.0

Kind = Literal["device", "token", "approver"]


class ListKeys(Request, frozen=True):
    """Answered with a list of `KeyView`, newest first."""


class RotateKey(Request, frozen=True):
    """Answered with the new key's `KeyView`, once every pod and every connected runner has it."""

    overlap: Overlap = OVERLAP_SECONDS


class RevokeKey(Request, frozen=True):
    """Rotates first, if the key is the current one. Answered with its `KeyView`."""

    id: str


class KeyView(Message, frozen=True):
    id: str
    state: Literal["current", "retiring", "retired", "revoked"]
    made_at: datetime
    valid_until: datetime | None


class MakeBackup(Request, frozen=True):
    """Answered with a `Backup`, whose file is in the hub's own folder and is the asker's to move."""


class Backup(Message, frozen=True):
    path: str
    made_at: datetime
    size: int


class ListSuspended(Request, frozen=True):
    """Answered with a list of `Suspended`, of every owner."""


class Confirm(Request, frozen=True):
    """One of the owner's, or with no kind and name all of them. Answered with a list of `Suspended`."""

    kind: Kind | None = None
    name: str | None = None


class Suspended(Message, frozen=True):
    owner: str
    kind: Kind
    name: str
    device: str | None

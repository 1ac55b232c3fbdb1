"""Sending messages, and telling afterwards whether one was sent.

Feishu cannot be asked about a `uuid`, and a message has no room for a hidden marker. So each send is recorded before it
goes, and the message's id after. A send that has no id is looked for in its chat: a message from this app, with that
text, from that time, which belongs to no other send.
"""

import sqlite3
from pathlib import Path

import msgspec

from gatepost.plugin import OutcomeUnknown, ReconcileAnswer, ToolError
from gatepost.protocol.digests import digest_of

from .api import Api, Data
from .messages import Listing, Message

MESSAGES = "/open-apis/im/v1/messages"
_KEPT_SECONDS = 30 * 86_400
_WINDOW_SECONDS = 300  # Longer than the attempts of one send can take.
_MOST_PAGES = 40
_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
CREATE TABLE IF NOT EXISTS sends (key TEXT PRIMARY KEY, digest TEXT NOT NULL, at INTEGER NOT NULL, message TEXT);
CREATE INDEX IF NOT EXISTS sends_by_time ON sends (at);
"""


class Destination(msgspec.Struct):
    """The arguments of `send_message` or `reply`."""

    text: str
    chat_id: str = ""
    message_id: str = ""


class Outbox:
    def __init__(self, api: Api, data_folder: Path) -> None:
        self._api = api
        self._database = sqlite3.connect(data_folder / "outbox.sqlite3", isolation_level=None)
        self._database.executescript(_SCHEMA)

    async def send(self, key: str, to: Destination) -> Message:
        body = {"msg_type": "text", "content": msgspec.json.encode({"text": to.text}).decode(), "uuid": key}
        await self._api.token()  # After any answer, the time below is the service's own.
        now = int(self._api.service.now())
        self._database.execute("DELETE FROM sends WHERE at < ? AND message IS NOT NULL", [now - _KEPT_SECONDS])
        self._database.execute("INSERT OR IGNORE INTO sends VALUES (?, ?, ?, NULL)", [key, digest_of(to), now])
        try:
            if to.message_id:
                answer = await self._api.post(f"{MESSAGES}/{to.message_id}/reply", None, body)
            else:
                answer = await self._api.post(
                    MESSAGES, {"receive_id_type": "chat_id"}, body | {"receive_id": to.chat_id}
                )
            message = answer.read(Data[Message]).data
        except ToolError as error:
            if not isinstance(error, OutcomeUnknown):
                self._database.execute("DELETE FROM sends WHERE key = ? AND message IS NULL", [key])
            raise
        self._claim(key, message.message_id)
        return message

    async def find(self, key: str, to: Destination) -> ReconcileAnswer:
        row = self._database.execute("SELECT at, message FROM sends WHERE key = ?", [key]).fetchone()
        if row is None:
            return ReconcileAnswer("unknown", "The plugin has no record of this message.")
        at, message = row
        if message:
            return ReconcileAnswer("succeeded", f"It was sent as {message}.")
        found = await self._lookalikes(to, at)
        near = "SELECT message FROM sends WHERE at BETWEEN ? AND ? AND (digest = ? OR message IS NOT NULL)"
        sends = self._database.execute(near, [at - _WINDOW_SECONDS, at + _WINDOW_SECONDS + 1, digest_of(to)]).fetchall()
        unclaimed = [message for message in found if (message,) not in sends]
        # With fewer messages than like sends in doubt, nobody can say which of them went.
        if not unclaimed or len(unclaimed) < sends.count((None,)):
            return ReconcileAnswer("unknown", "The chat shows no message that can only be this one.")
        self._claim(key, unclaimed[0])
        return ReconcileAnswer("succeeded", f"The chat has this app's message {unclaimed[0]}, with that text and time.")

    def _claim(self, key: str, message: str) -> None:
        self._database.execute("UPDATE sends SET message = ? WHERE key = ?", [message, key])

    async def _lookalikes(self, to: Destination, at: int) -> list[str]:
        chat = to.chat_id
        if to.message_id:
            parents = (await self._api.get(f"{MESSAGES}/{to.message_id}")).read(Data[Listing[Message]]).data.items
            chat = parents[0].chat_id if parents else ""
        query = {"container_id_type": "chat", "container_id": chat, "page_size": "50"}
        query |= {"start_time": str(at), "end_time": str(at + _WINDOW_SECONDS)}
        found, cursor = [], None
        for _ in range(_MOST_PAGES):
            page = (await self._api.get(MESSAGES, {**query, "page_token": cursor})).read(Data[Listing[Message]]).data
            found += [
                message.message_id
                for message in page.items or []
                if message.sender
                and (message.sender.id, message.text, message.parent_id or "")
                == (self._api.app_id, to.text, to.message_id)
            ]
            if not (cursor := page.next_cursor):
                break
        return found

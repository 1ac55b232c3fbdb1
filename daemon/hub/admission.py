"""The commit that admits calls. Those that arrive together share one."""

from collections.abc import Sequence

from gatepost.daemon.actors.mailbox import Mailbox, Promise
from gatepost.protocol.codec import to_json
from gatepost.protocol.errors import Refusal

from .database import Executor, load_queries
from .drafts import Draft
from .hub import Hub

SQL = load_queries(__file__)


async def insert(db: Executor, drafts: Sequence[Draft]) -> set[str]:
    """The ids of the drafts whose authority still stood."""
    return {call for (call,) in await db.rows(SQL.admit, rows=to_json([draft.row for draft in drafts]))}


class Admission:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self.mailbox: Mailbox[tuple[Draft, Promise[bool]]] = Mailbox(4096)

    async def admit(self, draft: Draft) -> bool:
        """False if the draft's authority was stale. A caller that is cancelled stops neither commit nor dispatch."""
        admitted: Promise[bool] = Promise()
        try:
            self.mailbox.offer((draft, admitted))
        except Refusal:
            self._hub.bridge.release(draft.row.device, draft.row.id)
            raise
        return await admitted.wait()

    async def serve(self) -> None:
        bridge = self._hub.bridge
        async for batch in self.mailbox.batches():
            carried = [(draft.dispatch, draft.row.link) for draft, _ in batch if draft.dispatch]
            for call in carried:
                await bridge.foreseen.send(call)
            try:
                admitted = await insert(self._hub.db, [draft for draft, _ in batch])
            except Refusal as refusal:
                admitted = set()  # If the commit did happen, nothing was sent, and the sweeper finds those rows.
                for _, promise in batch:
                    promise.refuse(refusal)
            await bridge.send([(dispatch, link) for dispatch, link in carried if dispatch.call in admitted])
            for draft, promise in batch:
                if not (draft.dispatch and draft.row.id in admitted):
                    bridge.release(draft.row.device, draft.row.id)
                promise.keep(draft.row.id in admitted)

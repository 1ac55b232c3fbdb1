"""Making, reading and refreshing sessions."""

import dataclasses
import math
from contextlib import suppress

import msgspec

from gatepost.capabilities.tokens import Caveat, Chain
from gatepost.protocol.codec import to_json
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.work import NewSession, Nothing, Page, Post, Refresh, Session, Status, Tools

from ..agents import Agent, usable_tools
from ..authority import Snapshot
from ..database import Executor, load_queries
from ..drafts import new_id
from ..hub import Hub
from .fences import Change, pass_fence
from .messages import post, read_messages
from .tool_lists import ToolList, freeze, keep_tools, load_tools

SQL = load_queries(__file__)

_CAVEATS = msgspec.json.Decoder(tuple[Caveat, ...])


class Stored(msgspec.Struct):
    id: str
    lineage: str
    caveats: bytes
    conversation: str | None
    tools_digest: str
    length: int
    state: str

    def narrowed(self, agent: Agent) -> Agent:
        """The agent as it acts in this session: an ancestor is held to the caveats of the token that made it."""
        if agent.lineage == self.lineage:
            return agent
        chain = dataclasses.replace(agent.chain, lineage=self.lineage, caveats=_CAVEATS.decode(self.caveats))
        return Agent(chain, agent.owner)


async def find_session(db: Executor, agent: Agent, session: str) -> Stored:
    stored = await db.one(Stored, SQL.find, session=session, token=agent.token)
    if stored is None or not agent.chain.opens(stored.lineage):
        raise _no_session()
    return stored


async def list_tools(hub: Hub, agent: Agent, request: Nothing) -> Tools:
    """List the tools that a new session would freeze."""
    tools = _usable(hub, agent)
    return Tools(tools.tools, tools.digest)


async def create_session(hub: Hub, agent: Agent, request: NewSession) -> Session:
    """Make a session, and freeze its tools."""
    tools = _usable(hub, agent)
    async with hub.db.transaction() as tx:
        session = await _insert(tx, agent.chain, tools)
        assert session
        if request.messages:
            await post(tx, session, [(said.role, said.content) for said in request.messages])
    return await show_session(hub, agent, Page(), session)


async def show_session(hub: Hub, agent: Agent, request: Page, session: str) -> Session:
    """Read a session's status, tools and messages."""
    stored = await find_session(hub.db, agent, session)
    if stored.state == "ended":
        raise Refusal(Code.UNAUTHORIZED, "The token, or its device, was revoked.")
    tools, set_aside = await load_tools(hub.db, stored.tools_digest), stored.state == "set_aside"
    status = msgspec.convert("manual_recovery" if set_aside else stored.state, Status)
    messages = await read_messages(hub, session, request.after, stored.length)
    return Session(tools.tools, tools.digest, session, status, set_aside, stored.conversation, stored.length, messages)


async def post_messages(hub: Hub, agent: Agent, request: Post, session: str) -> Nothing:
    """Add a user's messages, and make the work pending."""
    await find_session(hub.db, agent, session)
    if not await post(hub.db, session, [(said.role, said.content) for said in request.messages]):
        raise _no_session()
    return Nothing()


async def refresh_session(hub: Hub, agent: Agent, request: Refresh, session: str) -> Tools:
    """Freeze the session's tools anew."""
    stored = await find_session(hub.db, agent, session)
    tools = _usable(hub, stored.narrowed(agent))
    async with hub.db.transaction() as tx:
        await pass_fence(tx, agent, session, request.fence, Change.NONE)
        if tools.digest != stored.tools_digest:
            await keep_tools(tx, tools)
            await tx.run(SQL.refresh, session=session, digest=tools.digest)
    return Tools(tools.tools, tools.digest)


async def post_to_conversation(
    tx: Executor, snapshot: Snapshot, token_id: str, connection: str, conversation: str, message: object
) -> str:
    """Adds an `event` message to the token's session for a conversation, making that if need be, and gives its id.

    `message` becomes the content, and can be anything that encodes as JSON.
    """
    token = snapshot.tokens[token_id]
    chain = Chain(token.id, snapshot.device.id, "", token.public_key, f"{token.id}/", (), math.inf)
    while True:  # Another transaction may make or prune the session meanwhile.
        if row := await tx.row(SQL.by_conversation, token=token.id, connection=connection, conversation=conversation):
            session: str | None = row[0]
        else:
            usable = []
            with suppress(Refusal):  # A suspended token keeps its events, and its worker can refresh the tools.
                usable = usable_tools(snapshot, Agent(chain, snapshot.device.owner))
            session = await _insert(tx, chain, freeze(usable), connection, conversation)
        if session and await post(tx, session, [("event", message)]):
            return session


async def _insert(
    tx: Executor, chain: Chain, tools: ToolList, connection: str | None = None, conversation: str | None = None
) -> str | None:
    await keep_tools(tx, tools)
    row = await tx.row(
        SQL.create,
        session=new_id(),
        token=chain.id,
        lineage=chain.lineage,
        caveats=to_json(chain.caveats),
        connection=connection,
        conversation=conversation,
        digest=tools.digest,
    )
    return row[0] if row else None


def _usable(hub: Hub, agent: Agent) -> ToolList:
    return freeze(usable_tools(hub.authorities.last[agent.device], agent))  # Authentication has just read it.


def _no_session() -> Refusal:
    return Refusal(Code.NOT_FOUND, "There is no such session.")

"""The checks on a call, and the row that records it. Nothing here does I/O: a draft counts only once admitted."""

import os
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from gatepost.protocol.calls import Approval, Authority, Body, Intent, PathCaveat, Round, ToolIdentity
from gatepost.protocol.catalogue import Connection
from gatepost.protocol.codec import Json, Message, to_json
from gatepost.protocol.contracts import Contract
from gatepost.protocol.digests import digest_bytes, digest_of
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.frames import Progress, Signed
from gatepost.protocol.schemas import mismatch
from gatepost.protocol.states import State

from .agents import Agent, live_token
from .authority import Served, Snapshot, Token
from .hub import Hub
from .rounds import Resumed, resume

_LONGEST_NAME = 128
_REFRESH = "Refresh the session's tools."

Pin = tuple[ToolIdentity, str]
"""A tool's identity and release."""


@dataclass(frozen=True, slots=True)
class InSession:
    id: str
    pins: Mapping[str, Pin]
    """Its frozen tools."""
    ref: str | None


@dataclass(slots=True)
class CallRequest:
    agent: Agent
    tool: str
    plugin: str | None
    """Given when `tool` is that plugin's own name for it."""
    arguments: Json
    idempotency_key: str | None = None
    input_responses: Json | None = None
    request_state: str | None = None
    client_capabilities: Json | None = None
    traceparent: str | None = None
    on_progress: Callable[[Progress], None] | None = None
    vet: Callable[[Served], None] | None = None
    """The door's own check on the resolved tool. What it raises, other than a `Refusal`, records no call."""
    action: str | None = None
    session: InSession | None = None


class Terms(Message, frozen=True):
    approval: Approval | None = None
    paths: tuple[PathCaveat, ...] = ()


class Row(msgspec.Struct, omit_defaults=True):
    """A new row of `calls`, and the serial of the authority that it was checked against."""

    id: str
    device: str
    serial: int
    tool: str
    state: State
    seconds: float = 0
    token: str | None = None
    lineage: str | None = None
    connection: str | None = None
    write: bool = False
    kept: bool = False
    authority_digest: str | None = None
    body_digest: str | None = None
    code: Code | None = None
    message: str | None = None
    link: str | None = None
    terms: bytes | None = None
    fingerprint: str | None = None
    idempotency_key: str | None = None
    session: str | None = None
    ref: str | None = None


@dataclass(slots=True)
class Dispatch:
    """All that it takes to sign and send a call."""

    call: str
    device: str
    token: str | None
    authority: Authority
    authority_digest: str
    body: bytes
    body_digest: str
    terms: Terms
    seconds: float
    kept: bool
    contract: Contract | None
    capability: Signed | None = None
    signed_at: int = 0


@dataclass(slots=True)
class Draft:
    row: Row
    snapshot: Snapshot
    dispatch: Dispatch | None = None
    """None for a call that is refused."""
    intent: Intent | None = None
    resumed: Resumed | None = None
    refusal: Refusal | None = None
    action: tuple[str, str | None] | None = None
    """For a user-only tool: the digest of the arguments that an action must have, and the id, if one was named."""

    def refuse(self, refusal: Refusal) -> "Draft":
        self.refusal, self.dispatch, self.intent = refusal, None, None
        row = self.row
        row.state, row.code, row.link = State.FAILED_BEFORE_DISPATCH, refusal.code, None
        row.fingerprint = row.idempotency_key = None
        # A schema's complaint can quote the arguments' keys, which the hub does not keep of a read.
        private = refusal.code is Code.INVALID_ARGUMENTS and not row.session
        row.message = None if private else printable(refusal.message, 1000)
        return self


def new_id() -> str:
    """Sorts by age."""
    return f"{time.time_ns() // 1000:013x}{os.urandom(6).hex()[:11]}"


def printable(text: str, longest: int) -> str:
    """Foreign text as a `text` column can hold it."""
    return text[:longest].replace("\0", "\ufffd")


def draft_call(hub: Hub, snapshot: Snapshot, request: CallRequest) -> Draft:
    """A refusal that belongs in the history is left in the draft. Any other is raised."""
    agent, name = request.agent, request.tool
    token = live_token(snapshot, agent.chain)
    if request.plugin:
        name = snapshot.own_names.get((request.plugin, name), f"{request.plugin}__{name}")
    device = snapshot.device
    row = Row(new_id(), device.id, device.serial, printable(name, _LONGEST_NAME), State.IN_FLIGHT)
    row.token, row.lineage = token.id, agent.lineage
    draft = Draft(row, snapshot)
    if session := request.session:
        row.session, row.ref, row.kept = session.id, session.ref, True
    try:
        served = _resolve(snapshot, agent, token, name, session)
        row.connection, row.write = served.connection.id, served.write
        if session:
            _check_pin(served, session.pins.get(name))
        _check(hub, draft, served, token, request)
    except Refusal as refusal:
        if refusal.code is Code.INVALID_REQUEST:
            raise
        draft.refuse(refusal)
    return draft


def draft_own_call(
    hub: Hub, snapshot: Snapshot, name: str, connection: Connection, authority: Authority, body: Body
) -> Draft:
    """A read that the hub itself makes, with no agent."""
    row = Row(new_id(), snapshot.device.id, snapshot.device.serial, name, State.IN_FLIGHT, connection=connection.id)
    draft = Draft(row, snapshot)
    contract = served.contract if (served := snapshot.served.get(name)) else None
    _bind(hub, draft, connection, contract, authority, digest_of(authority), to_json(body), Terms())
    return draft


def new_body(method: Any = "tools.call", **fields: Any) -> Body:
    return Body("plugin-provider/1", method, os.urandom(16).hex(), **fields)


def _resolve(snapshot: Snapshot, agent: Agent, token: Token, name: str, session: InSession | None) -> Served:
    shown = name[:_LONGEST_NAME]
    if not agent.may_use(token, shown):
        raise Refusal(Code.NOT_PERMITTED, f"This token does not allow {shown}.")
    served = snapshot.served.get(name)
    if name in snapshot.withheld:
        raise Refusal(Code.CONTRACT_CHANGED, f"{name} is withheld until its owner has reviewed it.")
    if served is None and session and name in session.pins:
        raise Refusal(Code.CONTRACT_CHANGED, f"{name} has gone since the session froze its tools.", _REFRESH)
    if served is None or served.contract.extras.reconciler:
        raise Refusal(Code.UNKNOWN_TOOL, f"No tool is named {shown}.")
    return served


def _check_pin(served: Served, pin: Pin | None) -> None:
    authority, name = served.authority, served.name
    if pin is None:
        # No list shows these. An action pins a user-only tool, and a denied one is refused as that.
        if served.contract.extras.user_only or served.permission(time.time()) == "deny":
            return
        raise Refusal(Code.CONTRACT_CHANGED, f"{name} is not among the tools that the session froze.", _REFRESH)
    if pin[0].contract != authority.tool.contract:
        raise Refusal(Code.CONTRACT_CHANGED, f"{name} has changed since the session froze its tools.", _REFRESH)
    if pin != (authority.tool, authority.release):
        raise Refusal(Code.FENCED, f"The plugin of {name} has changed since the session froze its tools.", _REFRESH)


def _check(hub: Hub, draft: Draft, served: Served, token: Token, request: CallRequest) -> None:
    row, arguments, now = draft.row, request.arguments, time.time()
    permission = served.permission(now)
    if permission == "deny":
        raise Refusal(Code.DENIED, f"The owner does not allow {served.name}.")
    if served.contract.extras.user_only:
        draft.action, row.kept = (digest_of(arguments), request.action), True
    if request.vet:
        request.vet(served)
    paths = request.agent.chain.check_arguments(arguments)
    if reason := mismatch(bytes(served.contract.input_schema), arguments):
        raise Refusal(Code.INVALID_ARGUMENTS, f"The arguments do not fit the tool's schema: {reason}.")

    answers = None
    if request.request_state is not None:
        draft.resumed = resume(hub, request.request_state, request.agent, served.authority_digest, arguments)
        answers = Round(request.input_responses, draft.resumed.state)
    elif request.input_responses is not None:
        answers = Round(request.input_responses, None)

    key = row.id
    intends = served.write or permission == "ask"
    row.kept |= intends
    if intends or (row.kept and request.idempotency_key is not None):
        arguments_digest = digest_of([arguments, answers])
        row.fingerprint = digest_of([token.id, served.name, arguments_digest, draft.resumed and draft.resumed.call])
        if request.idempotency_key is not None:
            key = row.idempotency_key = digest_of([row.session or token.id, request.idempotency_key])[:40]
    body = to_json(
        new_body(
            arguments=arguments,
            idempotency_key=key if served.write else None,
            round=answers,
            client_capabilities=request.client_capabilities,
            traceparent=request.traceparent,
            progress=request.on_progress is not None,
        )
    )
    if len(body) > (limit := hub.settings.max_argument_bytes) + 1024:
        raise Refusal(Code.TOO_LARGE, f"The arguments are larger than max_argument_bytes ({limit} bytes).")
    connection, authority = served.connection, served.authority
    terms = Terms(None, paths)
    dispatch = _bind(hub, draft, connection, served.contract, authority, served.authority_digest, body, terms)
    if not intends:
        return

    marker = served.contract.extras.marker
    draft.intent = Intent(
        call=row.id,
        agent=token.name,
        device=draft.snapshot.device.name,
        tool=served.name,
        arguments_digest=arguments_digest,
        body_digest=dispatch.body_digest,
        idempotency_key=key,
        authority=authority,
        reach=connection.reach,
        paths=paths,
        marker=marker and marker.replace("{key}", key),
        repeat_of=None,
    )
    if permission == "ask":
        expires_at = min(request.agent.chain.expires_at, token.expires_at or float("inf"))
        row.state, row.seconds = State.AWAITING_APPROVAL, min(hub.settings.approval_lapse, expires_at - now)


def _bind(
    hub: Hub,
    draft: Draft,
    connection: Connection,
    contract: Contract | None,
    authority: Authority,
    authority_digest: str,
    body: bytes,
    terms: Terms,
) -> Dispatch:
    row = draft.row
    row.authority_digest, row.body_digest = authority_digest, digest_bytes(body)
    row.seconds = connection.timeout or hub.settings.call_deadline
    row.terms = to_json(terms) if terms.paths else None
    draft.dispatch = Dispatch(
        row.id,
        row.device,
        row.token,
        authority,
        authority_digest,
        body,
        row.body_digest,
        terms,
        row.seconds,
        row.kept,
        contract,
    )
    return draft.dispatch

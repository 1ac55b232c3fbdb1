"""The bridge between pods. A device on this pod is reached as it is with one pod, and never through Redis.

A call for a device elsewhere is admitted unclaimed, and carried to the pod and link that its device's row names. That
pod claims it, or else anyone may close it as never sent. Whoever waits for a kept call hears from PostgreSQL. A read's
outcome comes back in a letter, and since letters can be lost, the pod where its caller waits also watches its row.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import count
from typing import TypeVar

import trio

from gatepost.daemon.actors.mailbox import Mailbox, Promise
from gatepost.daemon.actors.supervisor import Actor, Backoff
from gatepost.protocol.codec import parse_json, to_json
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.frames import Answer, Progress
from gatepost.protocol.orders import Order, Request, read
from gatepost.protocol.states import State

from ..authority import Device
from ..bridge import Bridge, Carried, offline
from ..database import load_queries
from ..drafts import Dispatch
from ..hub import Hub
from ..link import Link
from ..outcomes import STORED_DEPTH, Outcome
from ..settlement import Move, Settle
from .claims import Claims
from .exchange import Exchange
from .letters import Carry, Ended, Letter, Question, Withdraw
from .pods import live_pods

T = TypeVar("T")
SQL = load_queries(__file__)

_WATCH_SECONDS = 0.5
_RESULT_SECONDS = 5
_REACH_SECONDS = 5


class ClusterBridge(Bridge):
    def __init__(self, hub: Hub, url: str) -> None:
        super().__init__(hub)
        self._exchange = Exchange(hub, url, self._take)
        self._claims = Claims(self)
        self._questions: Mailbox[tuple[str, Question]] = Mailbox(1024)
        self._answers: dict[int, Promise[bytes]] = {}
        self._numbers = count()
        self._reads: dict[str, float | None] = {}
        """The reads whose callers wait here, each with the time at which its row was seen to have ended."""
        self._origins: dict[str, str] = {}
        """The pod that each call carried here came from."""
        self._others: list[str] = []

    @property
    def redis_up(self) -> bool:
        return self._exchange.up

    async def start(self, supervisor: Actor) -> None:
        await super().start(supervisor)
        group = supervisor.group("cluster")
        group.start("redis", self._exchange.serve, backoff=Backoff(cap=1))
        group.start("claims", self._claims.serve, self._claims.mailbox)
        group.start("questions", self._serve_questions, self._questions)
        group.start("watch", self._watch, backoff=Backoff(cap=1))
        await self._exchange.tried.wait()

    async def drain(self) -> None:
        while self.mailbox or self._exchange.busy:
            await trio.sleep(0.01)

    def link_to(self, device: Device) -> Link | None:
        if device.pod in (None, self.hub.pod) or device.revoked or device.suspended:
            return super().link_to(device)
        if not self._exchange.up:
            raise _unreachable(device.name, "this pod has lost Redis")
        return None

    async def reach(self, device: Device) -> None:
        if self.link_to(device) is None:
            await self._question(device, None, _REACH_SECONDS)

    async def send(self, batch: Sequence[Carried]) -> None:
        for dispatch, claimed_by in batch:
            if not dispatch.kept and dispatch.call not in self._origins:
                self._reads[dispatch.call] = None
            if not claimed_by:
                self._pass_on(dispatch)
        await super().send([carried for carried in batch if carried[1]])

    def _pass_on(self, dispatch: Dispatch) -> None:
        call, device = dispatch.call, self.hub.authorities.last[dispatch.device].device
        if device.pod is None or device.link is None:
            self._close(call, offline(device.name))
            return
        carry = Carry(device.id, device.link, call, dispatch.token, dispatch.authority, dispatch.kept, dispatch.body)
        if device.pod == self.hub.pod:  # It has just moved here.
            self._queue(carry)
        else:
            lost = partial(self._close, call, _unreachable(device.name, "that pod cannot be reached"))
            self._exchange.post(device.pod, carry, lost)

    async def cancel(self, device: str, call: str) -> None:
        if device in self.links:
            await super().cancel(device, call)
        elif pod := (await self.hub.authorities.load(device)).device.pod:
            self._exchange.post(pod, Withdraw(device, call))

    async def ask(self, device: str, request: Request, kind: type[T]) -> T:
        found = (await self.hub.authorities.load(device)).device
        if link := self.link_to(found):
            return await link.wire.ask(request, kind)
        return read(kind, await self._question(found, Order.of(request), self.hub.settings.call_deadline))

    def progress(self, progress: Progress) -> None:
        super().progress(progress)
        if pod := self._origins.get(progress.call):
            self._exchange.post(pod, progress)

    def ended(self, outcome: Outcome) -> None:
        """A read that is not known here, as when its device has moved or this pod swept it, is told to every pod."""
        call = outcome.call
        assert call
        origin = self._origins.pop(call, None)
        if call in self._reads:
            self._hand_over(outcome)
            return
        super().ended(outcome)  # It can be settled before this pod has got round to sending it.
        result = None if outcome.result is None else to_json(outcome.result)
        for pod in [origin] if origin else self._others:
            self._exchange.post(pod, Ended(call, outcome.state, outcome.code, outcome.message, result, outcome.masked))

    def _hand_over(self, outcome: Outcome) -> None:
        self._reads.pop(outcome.call or "", None)
        super().ended(outcome)

    def _queue(self, letter: Carry | Withdraw) -> None:
        try:
            self._claims.mailbox.offer(letter)
        except Refusal as refusal:
            self._close(letter.call, refusal)

    def _close(self, call: str, refusal: Refusal) -> None:
        with suppress(Refusal):  # With settlement this far behind, the sweeper will do as well.
            self.hub.settlement.mailbox.offer(Settle(Move.unsent(call, refusal.code, refusal.message)))

    def _take(self, sender: str, letter: Letter) -> None:
        match letter:
            case Carry():
                self._origins.setdefault(letter.call, sender)
                self._queue(letter)
            case Withdraw():
                self._queue(letter)
            case Progress():
                super().progress(letter)
            case Ended():
                if letter.call in self._reads:
                    result = None if letter.result is None else parse_json(letter.result, STORED_DEPTH)
                    code, message = letter.code, letter.message
                    self._hand_over(Outcome(letter.call, letter.state, code, message, result, masked=letter.masked))
            case Question():
                try:
                    self._questions.offer((sender, letter))
                except Refusal as refusal:
                    self._exchange.post(sender, Answer(letter.id, problem=refusal.problem))
            case Answer():
                if answer := self._answers.get(letter.id):
                    answer.refuse(Refusal.of(letter.problem)) if letter.problem else answer.keep(letter.body)

    async def _question(self, device: Device, order: Order | None, seconds: float) -> bytes:
        assert device.pod and device.link
        number, lost = next(self._numbers), _unreachable(device.name, "that pod cannot be reached")
        self._answers[number] = answer = Promise[bytes]()
        try:
            question = Question(number, device.id, device.link, order)
            self._exchange.post(device.pod, question, partial(answer.refuse, lost))
            with trio.move_on_after(seconds):
                return await answer.wait()
        finally:
            del self._answers[number]
        raise Refusal(Code.TRANSPORT, f"The pod that holds {device.name} did not answer.") if order else lost

    async def _serve_questions(self) -> None:
        async with trio.open_nursery() as nursery:
            async for batch in self._questions.batches():
                for sender, question in batch:
                    nursery.start_soon(self._answer, sender, question)

    async def _answer(self, sender: str, question: Question) -> None:
        link = self.links.get(question.device)
        try:
            if link is None or link.nonce != question.link or not link.open:
                raise Refusal(Code.DEVICE_OFFLINE)
            if question.order is None and len(link.sent) >= (limit := self.hub.settings.max_in_flight):
                raise Refusal(Code.OVERLOADED, f"The device has max_in_flight ({limit}) calls under way already.")
            answer = Answer(question.id, await link.wire.order(question.order) if question.order else b"")
        except Refusal as refusal:
            answer = Answer(question.id, problem=refusal.problem)
        self._exchange.post(sender, answer)

    async def _watch(self) -> None:
        """Looks up each call that has been open for a whole pause. A quick one costs nothing here."""
        while True:
            self._others = [pod.id for pod in await live_pods(self.hub.db) if pod.id != self.hub.pod]
            known = self._reads.keys() | self._origins.keys()
            await trio.sleep(_WATCH_SECONDS)
            if slow := [call for call in known if call in self._reads or call in self._origins]:
                for call, state, code, message, reported in await self.hub.db.rows(SQL.ended, calls=slow):
                    self._origins.pop(call, None)
                    if call in self._reads:
                        self._give_up(Outcome(call, State(state), code and Code(code), message), reported)

    def _give_up(self, outcome: Outcome, reported: bool) -> None:
        """What the device reported may be on its way here, with a result, so that is given time to arrive."""
        call = outcome.call
        assert call
        if reported:
            seen = self._reads[call] = self._reads[call] or trio.current_time()
            if trio.current_time() - seen < _RESULT_SECONDS or self._exchange.receiving(_RESULT_SECONDS * 1000):
                return
            if outcome.state in (State.SUCCEEDED, State.FAILED):
                outcome = Outcome(call, State.UNCERTAIN, Code.UNCERTAIN, "Its result was lost between two pods.")
        self._hand_over(outcome)


def _unreachable(name: str, why: str) -> Refusal:
    return Refusal(Code.DEVICE_OFFLINE, f"The device {name} is on another pod, and {why}, so nothing ran.")

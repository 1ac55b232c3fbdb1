"""What one pod says to another. A letter grants nothing: the call's row does."""

from gatepost.protocol.calls import Authority
from gatepost.protocol.codec import Codec, Tagged
from gatepost.protocol.errors import Code
from gatepost.protocol.frames import Answer, Progress
from gatepost.protocol.orders import Order
from gatepost.protocol.states import State


class Carry(Tagged, frozen=True):
    """Asks the pod that holds this link to claim an admitted call, sign it and send it."""

    device: str
    link: str
    call: str
    token: str | None
    authority: Authority
    kept: bool
    body: bytes


class Withdraw(Tagged, frozen=True):
    device: str
    call: str


class Question(Tagged, frozen=True):
    """An operation for the runner on this link. With none, it asks only whether the link has room for a call."""

    id: int
    device: str
    link: str
    order: Order | None


class Ended(Tagged, frozen=True):
    """The outcome of a read, which is stored nowhere."""

    call: str
    state: State
    code: Code | None
    message: str | None
    result: bytes | None
    masked: bool


Letter = Carry | Withdraw | Question | Answer | Progress | Ended
LETTER: Codec[Letter] = Codec(Letter, binary=True)

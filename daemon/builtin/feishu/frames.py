"""The long connection's protobuf frames, and the joining of a payload that comes in several. No I/O."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from gatepost.protocol.errors import Code, Refusal

CONTROL, DATA = 0, 1
LARGEST_PAYLOAD = 16 << 20
_FRAGMENT_SECONDS = 5
_MOST_FRAGMENTS = 4096
_FIXED_WIDTHS = {1: 8, 5: 4}


@dataclass(frozen=True)
class Frame:
    service: int
    method: int
    headers: dict[str, str]
    payload: bytes = b""
    sequence: int = 0
    log: int = 0
    others: bytes = b""
    """The fields that we only send back, as they came."""

    def encode(self) -> bytes:
        numbers = (self.sequence, self.log, self.service, self.method)  # All four are required, even when zero.
        parts = [_varint(number << 3) + _varint(value) for number, value in enumerate(numbers, 1)]
        parts += [_block(5, _block(1, key.encode()) + _block(2, value.encode())) for key, value in self.headers.items()]
        return b"".join([*parts, _block(8, self.payload), self.others])


def decode(data: bytes) -> Frame:
    """Any bytes give a frame or a `Refusal`."""
    numbers = dict.fromkeys((1, 2, 3, 4), 0)
    headers, payload, others = {}, b"", []
    for number, value, raw in _fields(data):
        if number in numbers and isinstance(value, int):
            numbers[number] = value
        elif number == 5 and isinstance(value, bytes):
            pair = {key: text.decode(errors="replace") for key, text, _ in _fields(value) if isinstance(text, bytes)}
            headers[pair.get(1, "")] = pair.get(2, "")
        elif number == 8 and isinstance(value, bytes):
            payload = value
        else:
            others.append(raw)
    return Frame(numbers[3], numbers[4], headers, payload, numbers[1], numbers[2], b"".join(others))


def _fields(data: bytes) -> Iterator[tuple[int, int | bytes | None, bytes]]:
    """Each field's number, value and encoding."""
    at = 0
    while (start := at) < len(data):
        tag, at = _read_varint(data, at)
        value: int | bytes | None = None
        if tag & 7 == 0:
            value, at = _read_varint(data, at)
        elif tag & 7 == 2:
            size, at = _read_varint(data, at)
            value, at = data[at : at + size], at + size
        elif tag & 7 in _FIXED_WIDTHS:
            at += _FIXED_WIDTHS[tag & 7]
        else:
            raise Refusal(Code.PROTOCOL, "A frame has a field of no known type.")
        if at > len(data):
            raise Refusal(Code.PROTOCOL, "A frame is cut short.")
        yield tag >> 3, value, data[start:at]


def _read_varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, at + index + 1
    raise Refusal(Code.PROTOCOL, "A frame has a number that does not end.")


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)


def _block(number: int, data: bytes) -> bytes:
    return _varint(number << 3 | 2) + _varint(len(data)) + data


@dataclass
class _Partial:
    expires: float = 0
    parts: dict[int, bytes] = field(default_factory=dict)


class Fragments:
    """What it drops is never acknowledged, so the service sends it again."""

    def __init__(self) -> None:
        self._partials: dict[tuple[str, int], _Partial] = {}  # In order of expiry.
        self._count = self._size = 0

    def add(self, frame: Frame, now: float) -> bytes | None:
        """The whole payload, once this frame completes it."""
        try:
            total, index = int(frame.headers.get("sum", 1)), int(frame.headers.get("seq", 0))
        except ValueError:
            raise Refusal(Code.PROTOCOL, "A fragment's `sum` or `seq` is not a number.") from None
        if total <= 1:
            return frame.payload
        if not 0 <= index < total <= _MOST_FRAGMENTS:
            raise Refusal(Code.PROTOCOL, f"A frame claims to be fragment {index} of {total}.")
        while self._partials:
            oldest = next(iter(self._partials))
            room = self._count < _MOST_FRAGMENTS and self._size + len(frame.payload) <= LARGEST_PAYLOAD
            if room and self._partials[oldest].expires > now:
                break
            self._drop(oldest)
        key = frame.headers.get("message_id", "")[:256], total
        partial = self._partials[key] = self._partials.pop(key, _Partial())
        partial.expires = now + _FRAGMENT_SECONDS
        if index not in partial.parts:
            partial.parts[index] = frame.payload
            self._count += 1
            self._size += len(frame.payload)
        if len(partial.parts) < total:
            return None
        self._drop(key)
        return b"".join(partial.parts[index] for index in range(total))

    def _drop(self, key: tuple[str, int]) -> None:
        parts = self._partials.pop(key).parts
        self._count -= len(parts)
        self._size -= sum(map(len, parts.values()))

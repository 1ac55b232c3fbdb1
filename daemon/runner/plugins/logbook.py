"""The end of what a plugin's processes have said outside the protocol. Callers mask it first."""

_KEPT = 128 * 1024
_QUOTED = 1500


class Logbook:
    def __init__(self) -> None:
        self._data = bytearray()
        self.written = 0

    def write(self, data: bytes) -> None:
        self.written += len(data)
        self._data += data[-_KEPT:]
        del self._data[:-_KEPT]

    def note(self, text: str) -> None:
        """Adds a line of Gatepost's own."""
        start = "\n" if self._data and not self._data.endswith(b"\n") else ""
        self.write(f"{start}[gatepost] {text}\n".encode(errors="replace"))

    def text(self, since: int = 0) -> str:
        """`since` is an earlier value of `written`."""
        return self._data[max(0, len(self._data) - (self.written - since)) :].decode(errors="replace")

    def last_words(self, since: int = 0) -> str:
        """A quotation to put after the cause of a failure, or nothing."""
        said = self.text(since).strip()
        return f"\nIt last wrote:\n{said[-_QUOTED:]}" if said else ""

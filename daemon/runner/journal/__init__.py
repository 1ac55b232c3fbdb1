"""The device's record of the calls that it took and the events that it was given."""

from .actor import DispatchedCall, Journal
from .store import Changes, Entry, SqliteStore, Store

__all__ = ["Changes", "DispatchedCall", "Entry", "Journal", "SqliteStore", "Store"]

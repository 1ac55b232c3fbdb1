"""HTTP/1.1 between a connection's bytes and hypercorn's streams, which speak ASGI and WebSocket.

hypercorn's own protocol parses with h11, in Python, and makes a call cost the hub a quarter more. This one parses
with llhttp, through httptools. It is mostly stricter, and fuzzing checks that what both accept, they read alike.
"""

from .protocol import STREAM_ID, Http

__all__ = ["STREAM_ID", "Http"]

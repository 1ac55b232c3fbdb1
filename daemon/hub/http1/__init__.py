"""HTTP/1.1 between a connection's bytes and hypercorn's streams, which speak ASGI and WebSocket.

hypercorn's own protocol parses with h11, in Python, which was a third of all that the hub spent on a call. This one
parses with llhttp, through httptools. The tests hold it to h11's reading of the same bytes.
"""

from .protocol import Http

__all__ = ["Http"]

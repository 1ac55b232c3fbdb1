"""Messages, their strict codec, digests, state tables and the error catalogue. Nothing here does I/O."""

VERSION = "0.1.0"

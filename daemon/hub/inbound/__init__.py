"""Inbound events at the hub. Importing this registers its operations."""

from . import endpoints, history, intake, routes

__all__ = ["endpoints", "history", "intake", "routes"]

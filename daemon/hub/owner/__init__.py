"""An owner's operations. Importing this registers them.

The admin socket, a device's link and the console all reach the same functions, so each query keeps to the caller's
owner and, where the caller has one, to its device.
"""

from . import approvers, decisions, devices, history, permissions, status, tokens

__all__ = ["approvers", "decisions", "devices", "history", "permissions", "status", "tokens"]

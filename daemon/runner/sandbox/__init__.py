"""Starts providers as child processes that can reach only what their owner granted.

When a plugin is added, `resolve_command` and `propose_grants` give the two records to store, and `Sandbox.check` vets
the grants. `Sandbox.launch` then starts the provider from those records alone.
"""

from .command import Command, resolve_bundled, resolve_command
from .denials import explain_denial
from .environment import data_folder
from .grants import Grants
from .launcher import MechanismName, Sandbox
from .process import Process
from .proposal import propose_grants

__all__ = [
    "Command",
    "Grants",
    "MechanismName",
    "Process",
    "Sandbox",
    "data_folder",
    "explain_denial",
    "propose_grants",
    "resolve_bundled",
    "resolve_command",
]

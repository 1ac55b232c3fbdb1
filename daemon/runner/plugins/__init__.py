"""A device's plugins: their records, the providers that run them, and what an owner can do to them."""

from .operations import PLUGIN_OPERATIONS, PluginContext, add_plugin
from .provider import Provider
from .registry import Host, Plugins

__all__ = ["PLUGIN_OPERATIONS", "Host", "PluginContext", "Plugins", "Provider", "add_plugin"]

"""The built-in plugin for Feishu and Lark: messages out by HTTP, and events in by the long connection."""

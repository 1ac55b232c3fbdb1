"""The MCP endpoint: `/mcp` and `/mcp/PLUGIN`, as bare ASGI."""

from .endpoint import serve_mcp
from .state import McpState

__all__ = ["McpState", "serve_mcp"]
